#include "tests/unit/config/schema_generator.hpp"

#include <cctype>

#include "config/fields.hpp"
#include "tests/unit/config/support.hpp"

namespace nvmeofd::config {
namespace {

/// Matches what parse_keyword() takes for one of `words`.
std::string keyword_pattern(const Output& words) {
    std::string choices;
    for (const Output& word : words) {
        if (word.is_null()) continue;
        if (!choices.empty()) choices += '|';
        for (const char letter : word.get<std::string>()) {
            if (std::isalpha(letter)) {
                choices += fmt::format("[{}{}]", letter, static_cast<char>(std::toupper(letter)));
            } else if (letter == '-' || letter == '_') {
                choices += "[-_ ]";
            } else {
                choices += letter;
            }
        }
    }
    return fmt::format("^ *({}) *$", choices);
}

/// Zero and the empty string are how a member says that its key is absent.
bool is_real_default(const Output& value) {
    return value.is_primitive() && !contains(Output::parse(R"([null, 0, "0", ""])"), value);
}

/// Turns what FieldTable::schema() gives into plain JSON Schema.
Output published(const Output& raw) {
    const unsigned flags = raw.value("flags", 0U);
    Output out = Output::object();
    for (const auto& [name, value] : raw.get_ref<const Output::object_t&>()) {
        if (name == "description") {
            std::string text = value.get<std::string>();
            if (flags & needs_restart) text += " A change needs a restart.";
            if (!text.empty()) out[name] = text;
        } else if (name == "default") {
            if (!(flags & required) && is_real_default(value)) out[name] = value;
        } else if (name == "enum") {
            out["anyOf"].push_back(Output::object({{"enum", value}}));
            out["anyOf"].push_back(Output::object({{"type", "string"}, {"pattern", keyword_pattern(value)}}));
        } else if (name == "properties") {
            for (const auto& property : value.items())
                out[name][property.key()] = published(property.value());
        } else if (name != "flags") {
            out[name] = value.is_object() ? published(value) : value;
        }
    }
    return out;
}

/// Moves the schema of a list's items into "$defs", ahead of the rules that schema_base.json has for it.
void define_items(Output& schema, const std::string& list, const std::string& name) {
    Output& items = schema.at(Output::json_pointer(list + "/items"));
    Output definition = std::exchange(items, Output::object({{"$ref", "#/$defs/" + name}}));
    definition.update(schema["$defs"].value(name, Output::object()));
    schema["$defs"].erase(name);
    schema["$defs"][name] = definition;
}

/// Each member on a line of its own, or all on one line if `indent` is absent.
std::string layout(const Output& value, std::optional<size_t> indent, size_t column) {
    constexpr size_t line_width = 110;
    if (value.is_primitive()) return value.dump();
    if (indent) {
        std::string line = layout(value, std::nullopt, 0);
        if (column + line.size() < line_width) return line;
    }
    const std::optional<size_t> inner = indent ? std::optional(*indent + 2) : std::nullopt;
    const auto new_line = [](std::optional<size_t> width) {
        return width ? '\n' + std::string(*width, ' ') : "";
    };
    std::string text;
    for (const auto& member : value.items()) {
        const std::string label = value.is_object() ? Output(member.key()).dump() + ": " : "";
        if (!text.empty()) text += indent ? "," : ", ";
        text += new_line(inner);
        text += label;
        text += layout(member.value(), inner, inner.value_or(0) + label.size());
    }
    text += new_line(indent);
    return value.is_object() ? '{' + text + '}' : '[' + text + ']';
}

}  // namespace

std::string generate_schema() {
    Output schema = Output::parse(read_source(project_root / "tests/unit/config/schema_base.json").text,
                                  nullptr, true, /*ignore_comments=*/true);
    const Output definitions = schema["$defs"];
    schema.erase("$defs");
    schema.update(published(config_table.schema()));
    schema["$defs"] = definitions;
    for (const Field<Namespace>& field : namespace_table.fields) {
        if (field.has(rbd_only)) schema["$defs"]["rbd_key"]["enum"].push_back(field.key);
        if (field.has(nvme_only)) schema["$defs"]["nvme_key"]["enum"].push_back(field.key);
    }
    define_items(schema, "/properties/listeners", "listener");
    define_items(schema, "/properties/subsystems", "subsystem");
    define_items(schema, "/$defs/subsystem/properties/hosts", "host");
    define_items(schema, "/$defs/subsystem/properties/namespaces", "namespace");
    return layout(schema, 0, 0) + '\n';
}

}  // namespace nvmeofd::config
