#include "config/node.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <set>

#include "config/spelling.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

/// A line is often copied for a key that takes the same kind of value, and not renamed.
std::string repeated_key_message(const Node& object, std::string_view key) {
    using Pair = std::pair<std::string_view, std::string_view>;
    for (const auto& [first, second] :
         {Pair{"uuid", "nguid"}, Pair{"dhchap_key", "dhchap_ctrl_key"}, Pair{"min", "max"}}) {
        const std::string_view other = key == first ? second : first;
        if ((key == first || key == second) && !object[other]) {
            return fmt::format("repeated key; give it once, or did you mean \"{}\"?", other);
        }
    }
    return "repeated key; give it once";
}

}  // namespace

std::string unknown_key_message(std::string_view key, const std::vector<std::string_view>& known) {
    const std::string_view likely = likely_meant(key, known);
    if (!likely.empty()) return fmt::format("unknown key; did you mean \"{}\"?", likely);
    return fmt::format("unknown key; expected one of {}", fmt::join(known, ", "));
}

void add_problem(std::vector<Problem>& problems, Origin where, std::string message) {
    if (problems.size() < max_problems) {
        problems.push_back({std::move(where), std::move(message)});
    } else if (problems.size() == max_problems) {
        problems.push_back(
            {{where.file},
             fmt::format("further messages are left out; only the first {} are shown", max_problems)});
    }
}

std::optional<uint64_t> whole_number(std::string_view text) {
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
    return value;
}

void Node::fail(std::string message) const {
    add_problem(report_->errors, origin_, std::move(message));
}

void Node::warn(std::string message) const {
    add_problem(report_->warnings, origin_, std::move(message));
}

void Node::fail_expecting(std::string_view expectation) const {
    std::string_view found;
    if (is(Json::Kind::null)) found = " (found null)";
    if (is(Json::Kind::array)) found = " (found a list)";
    if (is(Json::Kind::object)) found = " (found an object)";
    fail(fmt::format("{}{}", expectation, found));
}

Node Node::member(const Json* value, std::string_view key) const {
    const std::string path =
        fmt::format("{}{}{}", origin_.path, origin_.path.empty() ? "" : ".", shown_name(key));
    return {value, {origin_.file, path}, *report_};
}

Node Node::operator[](std::string_view key) const {
    return member(is(Json::Kind::object) ? find_by(value_->children, &Json::key, key) : nullptr, key);
}

Node Node::required(std::string_view key) const {
    Node found = (*this)[key];
    if (!found) fail(fmt::format("\"{}\" is missing", key));
    return found;
}

bool Node::is_object() const {
    if (value_ && !is(Json::Kind::object)) fail_expecting("expected an object, in { }");
    return is(Json::Kind::object);
}

bool Node::is_object_of(const std::vector<std::string_view>& keys) const {
    std::set<std::string_view> seen;
    for (const Node& entry : members()) {
        if (report_->errors.size() > max_problems) break;
        if (!contains(keys, entry.key())) {
            entry.fail(unknown_key_message(entry.key(), keys));
        } else if (!seen.insert(entry.key()).second) {
            entry.fail(repeated_key_message(*this, entry.key()));
        }
    }
    return is(Json::Kind::object);
}

std::vector<Node> Node::members() const {
    std::vector<Node> nodes;
    if (!is_object()) return nodes;
    for (const Json& child : value_->children) nodes.push_back(member(&child, child.key));
    return nodes;
}

std::vector<Node> Node::items() const {
    std::vector<Node> nodes;
    if (!is(Json::Kind::array)) {
        if (value_) fail_expecting("expected a list, in [ ]");
        return nodes;
    }
    if (value_->children.size() > max_entries) {
        fail(fmt::format("expected at most {} entries", max_entries));
        return nodes;
    }
    for (const Json& child : value_->children) {
        const std::string label = child.key.empty() ? std::to_string(nodes.size()) : child.key;
        nodes.emplace_back(&child, Origin{origin_.file, fmt::format("{}[{}]", origin_.path, label)},
                           *report_);
    }
    return nodes;
}

std::optional<std::string> Node::text(size_t max_bytes) const {
    return parsed([&](std::string_view given) {
        if (resembles_key(given)) throw Error("this looks like a secret key, which does not belong here");
        if (!is(Json::Kind::string) || given.empty() || given.size() > max_bytes ||
            printable(given) != given) {
            throw Error(
                fmt::format("expected a string of 1 to {} bytes without control characters", max_bytes));
        }
        return std::string(given);
    });
}

std::optional<uint64_t> Node::integer(uint64_t min, uint64_t max) const {
    return parsed([&](std::string_view given) {
        const auto value = whole_number(trimmed(given));
        if (!value || *value < min || *value > max) {
            throw Error(fmt::format("expected a whole number from {} to {}", min, max));
        }
        return *value;
    });
}

std::optional<bool> Node::boolean() const {
    const std::string word = folded(raw());
    if (word == "true" || word == "false") return word == "true";
    if (value_) fail_expecting("expected true or false");
    return std::nullopt;
}

}  // namespace nvmeofd::config
