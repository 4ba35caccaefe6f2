#pragma once

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <set>

#include "core/text.hpp"
#include "daemon/control/refusal.hpp"

namespace nvmeofd::protocol {

using Json = nlohmann::json;

[[noreturn]] void bad_request(const std::string& message);

/// Turns an Error from `parse` into a Refusal that names the argument.
template <class Parse>
auto parse_argument(const std::string& name, const std::string& text, Parse parse) {
    try {
        return parse(text);
    } catch (const Error& error) {
        bad_request(fmt::format("{}: {}", quote(name), error.what()));
    }
}

/// The members of a request. Each getter throws a Refusal for a value of the wrong kind, and never
/// repeats it, as it may be a key. A null counts as absent.
class Arguments {
public:
    static Arguments parse(std::string_view line);

    std::optional<std::string> text(const std::string& name);

    /// The only getter that accepts a string that resembles a key.
    std::optional<std::string> secret(const std::string& name);

    std::string required_text(const std::string& name);
    std::optional<uint64_t> number(const std::string& name, uint64_t least, uint64_t most);
    std::optional<bool> flag(const std::string& name);
    std::vector<std::string> texts(const std::string& name);
    std::vector<Arguments> objects(const std::string& name);

    /// A number of bytes, or a string such as "10GiB".
    std::optional<uint64_t> size(const std::string& name);

    /// Refuses members that no getter has asked for.
    void finish() const;

private:
    explicit Arguments(Json object) : object_(std::move(object)) {}

    const Json* find(const std::string& name, bool (Json::*is_kind)() const noexcept, std::string_view kind);

    Json object_;
    std::set<std::string> asked_;
};

}  // namespace nvmeofd::protocol
