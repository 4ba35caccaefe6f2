#pragma once

#include <functional>
#include <nlohmann/json.hpp>

#include "config/node.hpp"
#include "config/serialize.hpp"

namespace nvmeofd::config {

using Output = nlohmann::ordered_json;

template <class Value>
Output write_plain(const Value& value, Secrets) {
    return value;
}

/// How one kind of value is read, described in the JSON Schema, and written.
template <class Value>
struct Format {
    /// Reports a wrong value to the node. If it returns nothing, the member keeps its default.
    std::function<std::optional<Value>(const Node&)> read;
    Output schema;
    std::function<Output(const Value&, Secrets)> write = write_plain<Value>;

    /// A copy with one more JSON Schema keyword. It does not change what `read` accepts.
    Format with(const char* name, const Output& value) const {
        Format copy = *this;
        copy.schema[name] = value;
        return copy;
    }
};

enum FieldFlag : unsigned {
    required = 1 << 0,
    always_written = 1 << 1,  ///< other keys are left out when they have their default
    in_drop_in = 1 << 2,      ///< other top-level keys belong in the main file
    rbd_only = 1 << 3,        ///< other types of namespace refuse the key
    read_by_check = 1 << 4,   ///< the table's check reads it, because its limits depend on another key
    needs_restart = 1 << 5,   ///< for keys at the top level, in "pollers" and in "rdma"
    disk_location = 1 << 6,   ///< any change repoints the namespace, which is destructive
    disk_identity = 1 << 7,   ///< a change from one given value to another repoints the namespace
    own_diff = 1 << 8,        ///< config/diff.cpp compares it with code of its own
    nvme_only = 1 << 9,       ///< as rbd_only
};

/// One key of the JSON object that stands for an `Owner`.
template <class Owner>
struct Field {
    template <class Member, class Value>
    Field(std::string_view name, Member member, const Format<Value>& format, std::string_view help = {},
          unsigned field_flags = 0)
        : key(name), description(help), flags(field_flags), schema(format.schema) {
        assign = [member, read_value = format.read](const Node& node, Owner& owner) {
            if (auto value = read_value(node)) std::invoke(member, owner) = std::move(*value);
        };
        write = [member, write_value = format.write](const Owner& owner, Secrets secrets) {
            const std::optional<Value> value = std::invoke(member, owner);
            return value ? write_value(*value, secrets) : Output();
        };
        equal = [member](const Owner& one, const Owner& other) {
            return std::invoke(member, one) == std::invoke(member, other);
        };
    }

    /// A key that describes the file and has no member.
    Field(std::string_view name, Output value_schema, std::string_view help)
        : key(name), description(help), flags(in_drop_in), schema(std::move(value_schema)) {}

    bool has(unsigned any_of_flags) const { return flags & any_of_flags; }

    void read(const Node& entry, Owner& owner) const {
        if (const Node node = has(required) ? entry.required(key) : entry[key]) assign(node, owner);
    }

    std::string_view key;
    std::string_view description;
    unsigned flags;
    Output schema;
    std::function<void(const Node&, Owner&)> assign = [](const Node&, Owner&) {};
    std::function<Output(const Owner&, Secrets)> write = [](const Owner&, Secrets) { return Output(); };
    std::function<bool(const Owner&, const Owner&)> equal = [](const Owner&, const Owner&) { return true; };
};

template <class Owner>
struct FieldTable {
    /// The keys that come first. The rest follow in the table's order, so a new key needs no mention.
    using Order = std::vector<std::string_view>;

    std::vector<Field<Owner>> fields;

    /// Runs after the keys are read, for the rules that relate them to each other.
    void (*check)(const Node& entry, Owner&) = nullptr;
    Order write_order;
    Order diff_order;
    Owner defaults{};

    template <class Predicate>
    std::vector<const Field<Owner>*> select(const Order& order, Predicate wanted) const {
        std::vector<const Field<Owner>*> found;
        for (const std::string_view key : order) found.push_back(find_by(fields, &Field<Owner>::key, key));
        for (const Field<Owner>& field : fields) {
            if (!contains(order, field.key)) found.push_back(&field);
        }
        std::erase_if(found, [&](const Field<Owner>* field) { return !wanted(*field); });
        return found;
    }

    /// Whether `entry` is an object. Reports its unknown and repeated keys.
    bool check_keys(const Node& entry) const {
        return entry.is_object_of(collect<std::string_view>(fields, &Field<Owner>::key));
    }

    Owner read(const Node& entry) const {
        Owner owner = defaults;
        if constexpr (requires { owner.origin; }) owner.origin = entry.origin();
        if (!check_keys(entry)) return owner;
        for (const Field<Owner>& field : fields) {
            if (!field.has(read_by_check | rbd_only | nvme_only)) field.read(entry, owner);
        }
        if (check) check(entry, owner);
        return owner;
    }

    Output write(const Owner& owner, Secrets secrets) const {
        const auto is_written = [&](const Field<Owner>& field) {
            return field.has(required | always_written) || !field.equal(owner, defaults);
        };
        Output out = Output::object();
        for (const Field<Owner>* field : select(write_order, is_written))
            out[std::string(field->key)] = field->write(owner, secrets);
        return out;
    }

    /// The input of tests/unit/config/schema_generator.cpp, which turns "flags" into plain JSON Schema.
    Output schema() const {
        Output out{{"type", "object"}, {"additionalProperties", false}};
        for (const Field<Owner>& field : fields) {
            if (field.has(required)) out["required"].push_back(field.key);
            Output property{{"description", field.description}, {"flags", field.flags}};
            property.update(field.schema);
            property["default"] = field.write(defaults, Secrets::redact);
            out["properties"][std::string(field.key)] = std::move(property);
        }
        return out;
    }
};

}  // namespace nvmeofd::config
