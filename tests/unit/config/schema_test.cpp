#include <nlohmann/json.hpp>

#include "config/serialize.hpp"
#include "tests/unit/config/support.hpp"

namespace nvmeofd::config {
namespace {

using Tree = nlohmann::json;

Tree tree_of(const std::filesystem::path& file) {
    return Tree::parse(read_source(project_root / file).text, nullptr, true, /*ignore_comments=*/true);
}

Loaded parse_changed(const Tree& change) {
    Tree document = tree_of("tests/unit/config/samples/format-1.json");
    const Tree::json_pointer at(change["at"].get<std::string>());
    if (change.contains("value")) {
        document[at] = change["value"];
    } else {
        document[at.parent_pointer()].erase(at.back());
    }
    return parse({"main.json", document.dump()});
}

TEST(Schema, TheParserGivesEachCaseItsVerdict) {
    for (const Tree& change : tree_of("tests/unit/config/cases.json")) {
        SCOPED_TRACE(change.dump());
        const Loaded loaded = parse_changed(change);
        if (change.contains("error")) {
            EXPECT_TRUE(mentions(loaded.errors, change["error"].get<std::string>()));
        } else {
            EXPECT_EQ(loaded.error_text(), "");
            EXPECT_EQ(valid(serialize(loaded.config, Secrets::reveal)), loaded.config);
        }
    }
}

TEST(Schema, HasTheParsersKeysAndTheManualHasThemAll) {
    const Tree schema = tree_of("config/config.schema.json");
    const std::string manual = read_source(project_root / "docs/configuration.md").text;
    const std::map<std::string, std::string> schema_of{
        {"", ""},
        {"/listeners/0", "/$defs/listener"},
        {"/referrals/0", "/properties/referrals/items"},
        {"/subsystems/0", "/$defs/subsystem"},
        {"/subsystems/0/controller_ids", "/$defs/subsystem/properties/controller_ids"},
        {"/subsystems/0/hosts/0", "/$defs/host"},
        {"/subsystems/0/namespaces/0", "/$defs/namespace"},
        {"/subsystems/0/namespaces/0/hosts/0", "/$defs/namespace/properties/hosts/items"},
        {"/subsystems/0/namespaces/1/qos", "/$defs/namespace/properties/qos"},
        {"/pollers", "/properties/pollers"},
        {"/rdma", "/properties/rdma"},
        {"/metrics", "/properties/metrics"}};
    for (const auto& [object, definition] : schema_of) {
        // An unknown key that is like no other makes the parser list those that it knows.
        const Loaded loaded = parse_changed({{"at", object + "/zzzzzzzz"}, {"value", 1}});
        ASSERT_EQ(loaded.errors.size(), 1U) << object;
        Words expected;
        for (const auto& property : schema.at(Tree::json_pointer(definition + "/properties")).items()) {
            expected.insert(property.key() + ",");
            EXPECT_NE(manual.find(property.key() + "`"), std::string::npos) << property.key();
        }
        EXPECT_EQ(words_of(replaced(loaded.errors[0].message, "unknown key; expected one of", "") + ","),
                  expected);
    }
}

TEST(Examples, LoadWithoutAWarning) {
    size_t count = 0;
    for (const auto& example : std::filesystem::directory_iterator(project_root / "config/examples")) {
        if (example.is_directory()) continue;
        const Loaded loaded = load(example.path());
        EXPECT_EQ(loaded.error_text() + lines(loaded.warnings), "");
        ++count;
    }
    EXPECT_GE(count, 3U);
}

TEST(Examples, InTheManualLoad) {
    const std::string manual = read_source(project_root / "docs/configuration.md").text;
    constexpr std::string_view fence = "```jsonc\n";
    size_t count = 0;
    for (size_t start = manual.find(fence); start != std::string::npos; start = manual.find(fence, start)) {
        start += fence.size();
        valid(manual.substr(start, manual.find("```", start) - start));
        ++count;
    }
    EXPECT_GE(count, 3U);
}

}  // namespace
}  // namespace nvmeofd::config
