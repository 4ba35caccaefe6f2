// These tests walk the field tables, so a new key needs no case here. A new format needs a sample value.
#include "config/fields.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "config/diff.hpp"
#include "tests/unit/config/schema_generator.hpp"
#include "tests/unit/config/support.hpp"

namespace nvmeofd::config {
namespace {

using Pointer = Output::json_pointer;

struct TableKey {
    std::vector<std::string> path;  ///< "*" stands for any item of a list
    Output schema;

    unsigned flags() const { return schema.at("flags"); }
    std::string name() const { return fmt::format("{}", fmt::join(path, "/")); }
    bool has_keys() const { return schema.value("items", schema).contains("properties"); }
};

void collect_keys(const Output& schema, std::vector<std::string> path, std::vector<TableKey>& keys) {
    if (schema.contains("items")) {
        path.emplace_back("*");
        collect_keys(schema["items"], path, keys);
    } else if (schema.contains("properties")) {
        for (const auto& property : schema["properties"].items()) {
            path.push_back(property.key());
            keys.push_back({path, property.value()});
            collect_keys(property.value(), path, keys);
            path.pop_back();
        }
    }
}

std::vector<TableKey> all_keys() {
    std::vector<TableKey> keys;
    collect_keys(config_table.schema(), {}, keys);
    return keys;
}

/// Values to try for a key. Not each has to be valid in each place.
Output sample_values(const Output& schema) {
    static const Output by_definition = Output::parse(R"({
        "boolean": [true, false], "size": ["48GiB"], "bandwidth": ["3MiB"], "block_size": [512, 4096],
        "address": ["198.51.100.7"], "nqn": ["nqn.2026-12.io.example:sample"], "path": ["/srv/sample"],
        "ceph_name": ["sample"], "ceph_user": ["sample"], "key": [{"credential": "sample"}],
        "folder": ["/srv/sample"], "pool_name": ["sample"], "plain_name": ["sample"], "lvm_name": ["sample"],
        "volume_name": ["files/sample"], "tls_key": [{"credential": "sample"}], "pci_address": ["0000:17:00.0"],
        "uuid": ["00112233445566778899aabbccddeeff"], "eui64": ["0011223344556677"]})");
    if (schema.contains("enum")) return schema["enum"];
    if (schema.contains("maximum"))
        return Output::array({schema["maximum"], schema["minimum"], schema["minimum"].get<uint64_t>() + 1});
    if (schema.contains("$ref"))
        return by_definition.at(replaced(schema["$ref"].get<std::string>(), "#/$defs/", ""));
    if (schema.contains("items"))
        return Output::array({Output::array({sample_values(schema["items"]).front()}), Output::array()});
    if (schema.contains("propertyNames"))
        return Output::array({Output::object({{"7", sample_values(schema["additionalProperties"]).back()}})});
    return Output::array({"sample"});
}

/// Every place in `document` where the key is or could be.
std::vector<Pointer> places_of(const TableKey& key, const Output& document) {
    std::vector<Pointer> places(1);
    for (const std::string& step : key.path) {
        for (const Pointer& place : std::exchange(places, {})) {
            if (step != "*") {
                places.push_back(place / step);
            } else if (document.contains(place)) {
                for (size_t index = 0; index < document[place].size(); ++index)
                    places.push_back(place / index);
            }
        }
    }
    return places;
}

/// Pairs of valid configurations that differ in nothing but the key, from the first place that gives any.
std::vector<std::pair<Config, Config>> edits_of(const TableKey& key) {
    std::vector<std::pair<Config, Config>> edits;
    for (const char* const file :
         {"tests/unit/config/samples/format-1.json", "config/examples/ceph-gateways.json",
          "tests/unit/config/samples/tcp.json", "config/examples/userspace-driver.json",
          "tests/unit/config/samples/pools.json"}) {
        const std::string text = read_source(project_root / file).text;
        const Output document = Output::parse(text, nullptr, true, /*ignore_comments=*/true);
        const Config before = valid(text);
        for (const Pointer& place : places_of(key, document)) {
            for (const Output& value : sample_values(key.schema)) {
                Output edited = document;
                edited[place] = value;
                const Loaded after = parse({"main.json", edited.dump()});
                if (after.ok() && after.config != before) edits.emplace_back(before, after.config);
            }
            if (!edits.empty()) return edits;
        }
    }
    return edits;
}

void expect_diff_follows_flags(const TableKey& key, const std::vector<Change>& changes) {
    using Kind = Change::Kind;
    // A change that is described by keys must name this one, or an object that holds it.
    const auto accounts_for_key = [&](const Change& change) {
        constexpr std::array by_keys{Kind::listener_changed, Kind::subsystem_changed, Kind::host_changed,
                                     Kind::namespace_changed, Kind::setting_changed};
        return !contains(by_keys, change.kind) || std::ranges::any_of(key.path, [&](const std::string& step) {
            return change.description.find(step) != std::string::npos;
        });
    };
    EXPECT_TRUE(std::ranges::any_of(changes, accounts_for_key));
    EXPECT_EQ(std::ranges::any_of(changes, &Change::needs_restart), (key.flags() & needs_restart) != 0);

    // A new NQN or NSID removes the old entry.
    const bool moves_disk = key.flags() & (disk_location | disk_identity);
    if (key.flags() & disk_location) {
        EXPECT_TRUE(std::ranges::any_of(changes, &Change::is_destructive));
    } else if (!moves_disk && !(key.flags() & required)) {
        EXPECT_FALSE(std::ranges::any_of(changes, &Change::is_destructive));
    }
}

TEST(Fields, EachKeyIsReadWrittenAndDiffed) {
    for (const TableKey& key : all_keys()) {
        if (key.has_keys() || key.name() == "$schema" || key.name() == "version") continue;
        // Each type needs other keys, so it cannot change alone: see pools_test.cpp.
        if (key.name() == "pools/*/type") continue;
        SCOPED_TRACE(key.name());
        const auto edits = edits_of(key);
        EXPECT_FALSE(edits.empty()) << "no sample value is valid and changes the configuration";
        for (const auto& [before, after] : edits) {
            EXPECT_EQ(valid(serialize(after, Secrets::reveal)), after);
            expect_diff_follows_flags(key, diff(before, after));
        }
    }
}

TEST(Fields, TheManualHasEachKey) {
    const std::string manual = read_source(project_root / "docs/configuration.md").text;
    for (const TableKey& key : all_keys()) {
        const std::string ending = key.path.back() + '`';
        EXPECT_TRUE(manual.find('`' + ending) != std::string::npos ||
                    manual.find('.' + ending) != std::string::npos)
            << "docs/configuration.md lacks " << key.name();
    }
}

TEST(Fields, TheCommittedSchemaIsTheGeneratedOne) {
    const std::filesystem::path committed = project_root / "config/config.schema.json";
    const std::string generated = generate_schema();
    if (generated == read_source(committed).text) return;
    const std::filesystem::path fresh =
        std::filesystem::canonical("/proc/self/exe").replace_filename(committed.filename());
    std::ofstream(fresh) << generated;
    FAIL() << "The schema is out of date. To update it: cp " << fresh << ' ' << committed;
}

}  // namespace
}  // namespace nvmeofd::config
