#pragma once

#include <fmt/format.h>

#include "config/field_table.hpp"
#include "config/read.hpp"
#include "config/spelling.hpp"
#include "config/volume_name.hpp"

/// The formats that the entries in config/fields.cpp choose from.
namespace nvmeofd::config::as {

inline constexpr size_t max_ceph_name_bytes = 255;
inline constexpr unsigned max_cpu = 1023;

/// Refers to a definition in tests/unit/config/schema_base.json.
inline Output definition(const std::string& name) {
    return {{"$ref", "#/$defs/" + name}};
}

template <class Value>
auto parsed_by(Value (*parse)(std::string_view)) {
    return [parse](const Node& node) { return node.parsed(parse); };
}

template <class Owner>
Format<Owner> object(const FieldTable<Owner>& table) {
    return {[&table](const Node& entry) { return table.read(entry); }, table.schema(),
            [&table](const Owner& owner, Secrets secrets) { return table.write(owner, secrets); }};
}

/// If there is a `label`, a repeated item is an error that uses it. An item with an empty label is exempt.
template <class Item>
Format<std::vector<Item>> list(const Format<Item>& item, std::string (*label)(const Item&) = nullptr) {
    const auto read = [read_item = item.read, label](const Node& node) {
        std::vector<Item> values;
        for (const Node& entry : node.items()) {
            std::optional<Item> value = read_item(entry);
            if (!value) continue;
            if (label && contains(values, *value) && !label(*value).empty())
                entry.fail(label(*value) + " is listed twice");
            values.push_back(std::move(*value));
        }
        return values;
    };
    const auto write = [write_item = item.write](const std::vector<Item>& values, Secrets secrets) {
        Output out = Output::array();
        for (const Item& value : values) out.push_back(write_item(value, secrets));
        return out;
    };
    return {read, {{"type", "array"}, {"maxItems", max_entries}, {"items", item.schema}}, write};
}

/// The enumeration needs a keywords_of() in config/values.hpp.
template <class Enum>
Format<Enum> one_of() {
    return {&Node::keyword<Enum>, {{"enum", keywords_of(Enum{}).words}}, [](Enum value, Secrets) {
                return Output(keyword(value));
            }};
}

inline Format<uint64_t> integer(uint64_t min, uint64_t max) {
    const auto read = [min, max](const Node& node) { return node.integer(min, max); };
    return Format<uint64_t>{read, definition("whole_number")}.with("minimum", min).with("maximum", max);
}

inline Output write_size(uint64_t bytes, Secrets) {
    return size_text(bytes);
}

inline Format<uint64_t> size(uint64_t least = 0) {
    const auto read = [least](const Node& node) { return at_least(node, node.parsed(parse_size), least); };
    return Format<uint64_t>{read, definition("size"), write_size}.with("minimum", least);
}

inline Format<std::string> text(size_t max_bytes) {
    return {[max_bytes](const Node& node) { return node.text(max_bytes).value_or(""); },
            {{"type", "string"}, {"minLength", 1}, {"maxLength", max_bytes}}};
}

inline Format<std::string> ascii(size_t max_bytes) {
    return {[max_bytes](const Node& node) { return read_ascii(node, max_bytes); },
            {{"type", "string"}, {"pattern", fmt::format("^[ -~]{{1,{}}}$", max_bytes)}}};
}

template <class Identifier, class Print>
Format<Identifier> identifier(const std::string& name, Identifier (*parse)(std::string_view), Print print) {
    const auto read = [parse](const Node& node) -> std::optional<Identifier> {
        const auto value = node.parsed(parse);
        if (value != Identifier{}) return value;
        node.fail("all zeroes is no identifier; leave the key out");
        return std::nullopt;
    };
    return {read, definition(name), [print](const Identifier& value, Secrets) { return print(value); }};
}

/// A wrong port reads as 0. The default would cause false reports of a clash with another listener.
inline Format<uint64_t> port() {
    const auto read = [](const Node& node) { return node.integer(1, UINT16_MAX).value_or(0); };
    return {read, integer(1, UINT16_MAX).schema};
}

inline std::string read_ceph_name(const Node& node) {
    std::string name = node.text(max_ceph_name_bytes).value_or("");
    if (name.find_first_of("/@") != std::string::npos) {
        node.fail(R"(expected a name without "/" or "@"; "pool", "rados_namespace", "image" and "snapshot" )"
                  "are keys of their own");
    }
    return name;
}

inline std::string read_ceph_user(const Node& node) {
    std::string user = node.text(max_ceph_name_bytes).value_or("");
    if (user.starts_with("client.")) node.fail(R"(expected the name without "client.")");
    return user;
}

template <auth::Key (*parse)(std::string_view)>
std::optional<KeySource> read_key(const Node& node) {
    if (!node.is(Json::Kind::object)) return node.parsed(parse);
    node.is_object_of({"file", "credential"});
    if (static_cast<bool>(node["file"]) == static_cast<bool>(node["credential"])) {
        node.fail(R"(expected either "file" or "credential")");
        return std::nullopt;
    }
    if (node["file"]) return KeyFile{read_path(node["file"])};
    const std::string name = node["credential"].text(255).value_or("");
    if (name == "." || name == ".." || name.find('/') != std::string::npos) {
        node["credential"].fail("expected the name of a systemd credential, not a path");
    }
    return KeyCredential{name};
}

inline Output write_key(const KeySource& source, Secrets secrets) {
    if (const auto* const file = std::get_if<KeyFile>(&source)) return {{"file", file->path}};
    if (const auto* const named = std::get_if<KeyCredential>(&source)) return {{"credential", named->name}};
    return secrets == Secrets::reveal ? std::get<auth::Key>(source).reveal() : "(redacted)";
}

/// A name that `parse` accepts. text() keeps a misplaced key out of the messages.
template <class Parse>
Format<std::string> name(const std::string& kind, Parse parse) {
    return {[parse](const Node& node) { return node.text() ? node.parsed(parse) : std::nullopt; },
            definition(kind)};
}

/// JSON's null also names the null group.
inline Format<auth::Group> dhchap_group() {
    Format<auth::Group> format = one_of<auth::Group>();
    format.read = [](const Node& node) {
        return node.is(Json::Kind::null) ? auth::Group::null : node.keyword<auth::Group>();
    };
    format.schema["enum"].push_back(nullptr);
    return format;
}

inline std::map<uint32_t, AnaState> read_ana(const Node& object) {
    std::map<uint32_t, AnaState> states;
    for (const Node& entry : object.members()) {
        const uint64_t group = whole_number(entry.key()).value_or(0);
        const AnaState state = entry.keyword<AnaState>().value_or(AnaState::optimized);
        if (group < 1 || group > spec::max_ana_group) {
            entry.fail(fmt::format("expected the key to be an ANA group from 1 to {}", spec::max_ana_group));
        } else if (!states.emplace(group, state).second) {
            entry.fail("repeated group; give it once");
        }
    }
    return states;
}

inline Output write_ana(const std::map<uint32_t, AnaState>& states, Secrets) {
    Output out = Output::object();
    for (const auto& [group, state] : states) out[std::to_string(group)] = keyword(state);
    return out;
}

inline Format<std::map<uint32_t, AnaState>> ana_states() {
    return {read_ana,
            {{"type", "object"},
             {"propertyNames", definition("ana_group_name")},
             {"additionalProperties", one_of<AnaState>().schema}},
            write_ana};
}

inline Format<std::vector<unsigned>> cpus() {
    const Format<uint64_t> number = integer(0, max_cpu);
    const auto label = [](const unsigned& cpu) { return fmt::format("CPU {}", cpu); };
    return list<unsigned>({number.read, number.schema}, label)
        .with("maxItems", max_cpu + 1)
        .with("uniqueItems", true);
}

inline const Format<bool> boolean{&Node::boolean, definition("boolean")};
inline const Format<uint64_t> bandwidth{parsed_by(parse_bandwidth), definition("bandwidth"), write_size};
inline const Format<uint32_t> block_size{read_block_size, definition("block_size")};
inline const Format<std::string> address{parsed_by(parse_address), definition("address")};
inline const Format<std::string> pci_address{parsed_by(parse_pci_address), definition("pci_address")};
inline const Format<std::string> nqn{read_nqn, definition("nqn")};
inline const Format<std::string> path{read_path, definition("path")};
inline const Format<std::string> folder{read_folder, definition("folder")};
inline const Format<std::string> ceph_name{read_ceph_name, definition("ceph_name")};
inline const Format<std::string> ceph_user{read_ceph_user, definition("ceph_user")};
inline const Format<std::string> pool_name = name("pool_name", parse_pool_name);
inline const Format<std::string> plain_name = name("plain_name", parse_plain_name);
inline const Format<std::string> lvm_name = name("lvm_name", parse_lvm_name);
inline const Format<std::string> volume_name =
    name("volume_name", [](std::string_view given) { return VolumeName::parse_volume(given).text(); });
inline const Format<Uuid> uuid = identifier("uuid", parse_uuid, uuid_text);
inline const Format<Nguid> nguid = identifier("uuid", parse_uuid, hex_text);
inline const Format<Eui64> eui64 = identifier("eui64", parse_eui64, hex_text);
inline const Format<KeySource> dhchap_key{read_key<auth::Key::parse>, definition("key"), write_key};
inline const Format<KeySource> tls_key{read_key<auth::Key::parse_tls>, definition("tls_key"), write_key};

}  // namespace nvmeofd::config::as
