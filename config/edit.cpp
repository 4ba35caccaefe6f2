// An entry is written as JSON, patched, and read back. So every key of a field table can be set, under the
// rules of a file.
#include "config/edit.hpp"

#include <boost/algorithm/string/split.hpp>
#include <set>

#include "config/fields.hpp"
#include "config/spelling.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

std::vector<std::string> split_at(const std::string& text, char separator) {
    std::vector<std::string> parts;
    boost::split(parts, text, [separator](char letter) { return letter == separator; });
    return parts;
}

/// Everything but JSON becomes a string, which the readers of numbers and booleans take too.
Output value_from(const std::string& text, const Output& schema) {
    const std::string type = schema.value("type", "");
    if (type != "string" && trimmed(text).starts_with(type == "array" ? '[' : '{')) {
        parse_json(text);  // for its limits and its messages
        return Output::parse(text, nullptr, true, /*ignore_comments=*/true);
    }
    if (type != "array") return text;
    Output list = Output::array();
    const Output required = schema.at("items").value("required", Output::array());
    for (const std::string& item : split_at(text, ',')) {
        // An object is named by its one required key.
        const Output name = trimmed(item);
        list.push_back(required.empty() ? name : Output::object({{required[0], name}}));
    }
    return list;
}

/// A misspelt key must be an error also when it is cleared, which the reader would never see.
Output schema_of(const std::string& key, const Output& parent) {
    if (!parent.contains("properties")) return Output::object();
    const Output& known = parent.at("properties");
    if (known.contains(key)) return known.at(key);
    std::vector<std::string_view> names;
    for (const auto& [name, schema] : known.get_ref<const Output::object_t&>()) names.push_back(name);
    throw Error(unknown_key_message(key, names));
}

void patch(Output& object, const Output& schema, std::span<const std::string> keys, const Setting& setting) {
    const std::string& key = keys.front();
    const Output inner = schema_of(key, schema);
    if (keys.size() == 1 && setting.value) {
        object[key] = value_from(*setting.value, inner);
    } else if (keys.size() == 1) {
        object.erase(key);
    } else {
        const bool was_object = object.contains(key) && object[key].is_object();
        if (inner.contains("type") && inner.at("type") != "object")
            throw Error(quote(key) + " has no keys of its own");
        Output member = was_object ? object[key] : Output::object();
        patch(member, inner, keys.subspan(1), setting);
        if (was_object || setting.value) object[key] = std::move(member);
    }
}

/// `written` is what a file holds for `entry`.
template <class Owner>
std::vector<std::string> patch_entry(const FieldTable<Owner>& table, Owner& entry, const Owner& written,
                                     const Settings& settings) {
    constexpr size_t deepest_key = 2;
    const Output schema = table.schema();
    Output object = table.write(written, Secrets::reveal);
    Loaded report;
    std::set<std::string> seen;
    for (const Setting& setting : settings) {
        try {
            const std::vector<std::string> keys = split_at(folded(setting.key), '.');
            if (!seen.insert(folded(setting.key)).second) throw Error("repeated key; give it once");
            if (keys.size() > deepest_key) throw Error("expected KEY or KEY.KEY");
            patch(object, schema, keys, setting);
        } catch (const Error& error) {
            add_problem(report.errors, {.path = std::string(shown_name(setting.key))}, error.what());
        }
    }
    const Json json = parse_json(object.dump());
    Owner changed = report.ok() ? table.read(Node(&json, {}, report)) : entry;
    changed.origin = entry.origin;
    if (report.ok()) entry = std::move(changed);
    return texts_of(report.errors);
}

}  // namespace

std::vector<std::string> apply_settings(Listener& entry, const Settings& settings) {
    Listener written = entry;
    if (written.name == written.endpoint.text()) written.name.clear();  // a default name follows the address
    return patch_entry(listener_table, entry, written, settings);
}

std::vector<std::string> apply_settings(Host& entry, const Settings& settings) {
    return patch_entry(host_table, entry, entry, settings);
}

std::vector<std::string> apply_settings(Namespace& entry, const Settings& settings) {
    return patch_entry(namespace_table, entry, entry, settings);
}

std::vector<std::string> apply_settings(Subsystem& entry, const Settings& settings) {
    for (const Setting& setting : settings) {
        const std::string key = folded(setting.key);
        if (key == "hosts") return {"hosts: change them with `nvmeofctl allow`, `deny` and `set host`"};
        if (key == "namespaces")
            return {"namespaces: change them with `nvmeofctl export`, `unexport` and `set disk`"};
    }
    return patch_entry(subsystem_table, entry, entry, settings);
}

}  // namespace nvmeofd::config
