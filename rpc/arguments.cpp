#include "rpc/arguments.hpp"

#include "config/spelling.hpp"
#include "config/values.hpp"

namespace nvmeofd::rpc {
namespace {

constexpr int deepest_request = 8;
constexpr size_t longest_list = 4096;

/// Any argument except a key may appear in a message or in the log.
void check_is_no_key(const std::string& name, const std::string& text) {
    if (config::resembles_key(text))
        bad_request(quote(name) + " looks like a secret key, which does not belong there");
}

}  // namespace

void bad_request(const std::string& message) {
    throw Refusal(Refusal::Kind::bad_request, message);
}

Arguments Arguments::parse(std::string_view line) {
    // The parser's cost for each object grows with the array that it is in, so their number is limited too.
    const auto within_limits = [objects = size_t{0}](int depth, Json::parse_event_t event, Json&) mutable {
        if (depth > deepest_request) bad_request("the request is nested too deeply");
        if (event == Json::parse_event_t::object_end && ++objects > longest_list) {
            bad_request("the request holds too many objects");
        }
        return true;
    };
    Json request = Json::parse(line, within_limits, false);
    if (!request.is_object()) bad_request("a request is one JSON object on one line");
    Arguments arguments(std::move(request));
    if (arguments.number("version", 0, UINT32_MAX).value_or(protocol_version) != protocol_version)
        bad_request(fmt::format("this daemon speaks version {} of the control protocol", protocol_version));
    return arguments;
}

const Json* Arguments::find(const std::string& name, bool (Json::*is_kind)() const noexcept,
                            std::string_view kind) {
    asked_.insert(name);
    const auto member = object_.find(name);
    if (member == object_.end() || member->is_null()) return nullptr;
    if (!((*member).*is_kind)()) bad_request(fmt::format("{} has to be {}", quote(name), kind));
    if (member->size() > longest_list)
        bad_request(fmt::format("{} has more than {} entries", quote(name), longest_list));
    return &*member;
}

std::optional<std::string> Arguments::text(const std::string& name) {
    std::optional<std::string> string = secret(name);
    if (string) check_is_no_key(name, *string);
    return string;
}

std::optional<std::string> Arguments::secret(const std::string& name) {
    const Json* value = find(name, &Json::is_string, "a string");
    if (!value) return std::nullopt;
    auto string = value->get<std::string>();
    if (string.empty() || string.find('\0') != std::string::npos)
        bad_request(quote(name) + " is empty, or holds a NUL");
    return string;
}

std::string Arguments::required_text(const std::string& name) {
    std::optional<std::string> value = text(name);
    if (!value) bad_request(quote(name) + " is required");
    return *value;
}

std::optional<uint64_t> Arguments::number(const std::string& name, uint64_t least, uint64_t most) {
    const std::string kind = fmt::format("a whole number from {} to {}", least, most);
    const Json* value = find(name, &Json::is_number_unsigned, kind);
    if (!value) return std::nullopt;
    const auto whole = value->get<uint64_t>();
    if (whole < least || whole > most) bad_request(fmt::format("{} has to be {}", quote(name), kind));
    return whole;
}

std::optional<bool> Arguments::flag(const std::string& name) {
    const Json* value = find(name, &Json::is_boolean, "true or false");
    return value ? std::optional(value->get<bool>()) : std::nullopt;
}

std::vector<std::string> Arguments::texts(const std::string& name) {
    std::vector<std::string> strings;
    if (const Json* list = find(name, &Json::is_array, "a list")) {
        for (const Json& entry : *list) {
            if (!entry.is_string()) bad_request(quote(name) + " has to be a list of strings");
            check_is_no_key(name, strings.emplace_back(entry.get<std::string>()));
        }
    }
    return strings;
}

std::vector<Arguments> Arguments::objects(const std::string& name) {
    std::vector<Arguments> entries;
    if (const Json* list = find(name, &Json::is_array, "a list")) {
        for (const Json& entry : *list) {
            if (!entry.is_object()) bad_request(quote(name) + " has to be a list of objects");
            entries.push_back(Arguments(entry));
        }
    }
    return entries;
}

std::optional<uint64_t> Arguments::size(const std::string& name) {
    if (!object_.contains(name) || !object_[name].is_string()) return number(name, 1, INT64_MAX);
    return parse_argument(name, required_text(name), config::parse_size);
}

std::optional<uint32_t> Arguments::block_size() {
    const std::optional<uint32_t> bytes = number("block_size", 512, 4096);
    if (bytes.value_or(512) != 512 && bytes != 4096U) bad_request("\"block_size\" has to be 512 or 4096");
    return bytes;
}

config::Host Arguments::keys() {
    const auto key = [this](const std::string& name, auto parse_key) -> std::optional<config::KeySource> {
        const std::optional<std::string> given = secret(name);
        if (!given) return std::nullopt;
        return parse_argument(name, *given, parse_key);
    };
    return {.dhchap_key = key("dhchap_key", auth::Key::parse),
            .dhchap_ctrl_key = key("dhchap_ctrl_key", auth::Key::parse),
            .tls_key = key("tls_key", auth::Key::parse_tls),
            .tls_derivation = parsed("tls_derivation", config::parse_keyword<auth::Derivation>)};
}

void Arguments::finish() const {
    for (const auto& member : object_.items()) {
        if (!asked_.contains(member.key()))
            bad_request("unknown argument " + quote(config::shown_name(member.key())));
    }
}

}  // namespace nvmeofd::rpc
