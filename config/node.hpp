#pragma once

#include "config/json.hpp"
#include "config/load.hpp"
#include "config/values.hpp"
#include "core/error.hpp"

namespace nvmeofd::config {

/// A place in a JSON document, where there may be no value.
///
/// A reader gives nothing both for an absent value and for a wrong one, which it reports. Its caller
/// carries on with a default, so that one pass finds every mistake.
class Node {
public:
    Node(const Json* value, Origin origin, Loaded& report)
        : value_(value), origin_(std::move(origin)), report_(&report) {}

    explicit operator bool() const { return value_ != nullptr; }
    bool is(Json::Kind kind) const { return value_ && value_->kind == kind; }
    const Origin& origin() const { return origin_; }
    Node absent() const { return {nullptr, origin_, *report_}; }

    /// Its name in its object, and a scalar as it was written. Neither is checked or fit to print.
    std::string_view key() const { return value_ ? value_->key : std::string_view(); }
    std::string_view raw() const { return value_ ? value_->text : std::string_view(); }

    void fail(std::string message) const;
    void warn(std::string message) const;

    Node operator[](std::string_view key) const;
    Node required(std::string_view key) const;

    /// Whether it is an object. The second also reports repeated keys, and those not among `keys`.
    bool is_object() const;
    bool is_object_of(const std::vector<std::string_view>& keys) const;
    std::vector<Node> members() const;
    std::vector<Node> items() const;

    /// A string that is safe to repeat in a message: printable, and no key.
    std::optional<std::string> text(size_t max_bytes = 4095) const;

    /// These two may also be written as strings.
    std::optional<uint64_t> integer(uint64_t min, uint64_t max) const;
    std::optional<bool> boolean() const;

    /// A string or number through one of the parsers in values.hpp.
    template <class Parse>
    auto parsed(Parse parse) const -> std::optional<decltype(parse(std::string_view()))> {
        if (!value_) return std::nullopt;
        try {
            // Every parser rejects an empty string, with a message that says what it expects.
            return parse(is(Json::Kind::string) || is(Json::Kind::number) ? raw() : std::string_view());
        } catch (const Error& error) {
            fail_expecting(error.what());
            return std::nullopt;
        }
    }

    template <class Enum>
    std::optional<Enum> keyword() const {
        return parsed(parse_keyword<Enum>);
    }

private:
    Node member(const Json* value, std::string_view key) const;
    void fail_expecting(std::string_view expectation) const;

    const Json* value_;
    Origin origin_;
    Loaded* report_;
};

/// Appends to a list of at most max_problems, which then ends with a note that there are more.
void add_problem(std::vector<Problem>& problems, Origin where, std::string message);

std::string unknown_key_message(std::string_view key, const std::vector<std::string_view>& known);

/// A decimal number, if that is all that `text` holds.
std::optional<uint64_t> whole_number(std::string_view text);

}  // namespace nvmeofd::config
