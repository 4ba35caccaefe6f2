#pragma once

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <set>

#include "config/model.hpp"
#include "core/text.hpp"
#include "rpc/refusal.hpp"

namespace nvmeofd::rpc {

using Json = nlohmann::json;

inline constexpr uint64_t protocol_version = 1;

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
    /// It refuses a "version" other than protocol_version.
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

    /// Nothing if it is absent, or else what `parse` makes of the text.
    template <class Parse>
    auto parsed(const std::string& name, Parse parse) -> std::optional<decltype(parse(std::string()))> {
        const std::optional<std::string> given = text(name);
        if (!given) return std::nullopt;
        return parse_argument(name, *given, parse);
    }

    /// 512 or 4096.
    std::optional<uint32_t> block_size();

    /// A host without its NQN: "dhchap_key", "dhchap_ctrl_key", "tls_key" and "tls_derivation".
    config::Host keys();

    /// Refuses members that no getter has asked for.
    void finish() const;

private:
    explicit Arguments(Json object) : object_(std::move(object)) {}

    const Json* find(const std::string& name, bool (Json::*is_kind)() const noexcept, std::string_view kind);

    Json object_;
    std::set<std::string> asked_;
};

}  // namespace nvmeofd::rpc
