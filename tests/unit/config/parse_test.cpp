#include "config/json.hpp"
#include "config/serialize.hpp"
#include "tests/unit/config/support.hpp"

namespace nvmeofd::config {
namespace {

std::string errors_of(const std::string& text) {
    return parse({"f", text}).error_text();
}

TEST(Parse, AnEmptyObjectExportsNothing) {
    EXPECT_EQ(valid("{}"), Config{});
    EXPECT_EQ(valid(R"({"metrics": {}})").metrics, (Endpoint{"127.0.0.1", 9420}));
}

/// The sample stays as it is for ever: every later version must read it so.
TEST(Parse, Format1KeepsItsMeaning) {
    const std::string prefix = "nqn.2026-12.io.example:";
    const Subsystem subsystem{
        .nqn = prefix + "cluster",
        .serial = "CLUSTER0001",
        .model = "Example cluster disk",
        .hosts = {{prefix + "node1", KeyFile{"/etc/nvmeofd/keys/node1"},
                   KeyFile{"/etc/nvmeofd/keys/controller"}, auth::Hash::sha512, auth::Group::ffdhe3072},
                  {prefix + "backup", KeyCredential{"backup.key"}},
                  {prefix + "inline", auth::Key::parse(test::plain_key)}},
        .listeners = std::vector<std::string>{"fabric-a", "fabric-b"},
        .controller_ids = {1, 999},
        .max_io_queues = 32,
        .namespaces = {{.nsid = 1,
                        .path = "/dev/vg0/db",
                        .uuid = parse_uuid("2323de747c2747b4b575968361f5a007"),
                        .nguid = parse_uuid("3f1c7a520b6e4d198a446c2e9d70b5a1"),
                        .eui64 = parse_eui64("0a1b2c3d4e5f6071"),
                        .hosts = std::vector<NamespaceHost>{{prefix + "node1"}, {prefix + "backup", true}}},
                       {.nsid = 2,
                        .type = NamespaceType::file,
                        .path = "/srv/base.img",
                        .size = 20 * GiB,
                        .block_size = 4096,
                        .read_only = true,
                        .ana_group = 2,
                        .reservations = false,
                        .qos = {20000, 500 * MiB}},
                       {.nsid = 3, .type = NamespaceType::ram, .size = GiB},
                       {.nsid = 4,
                        .type = NamespaceType::null,
                        .size = 1024 * GiB,
                        .hosts = std::vector<NamespaceHost>{}}}};
    const Config expected{.listeners = {{"fabric-a", {"192.0.2.1"}, {{2, AnaState::non_optimized}}},
                                        {"fabric-b", {"2001:db8::1"}, {{1, AnaState::non_optimized}}}},
                          .referrals = {{"192.0.2.2"}},
                          .subsystems = {subsystem},
                          .pollers = {{2, 3}, 512 * MiB, 100},
                          .rdma = {Provider::verbs, 8192},
                          .metrics = Endpoint{"127.0.0.1", 9420},
                          .log_level = log::Level::warning};
    EXPECT_EQ(valid(sample("format-1.json").text), expected);
}

TEST(Parse, MaskingDecidesAccess) {
    const Config config = valid(sample("format-1.json").text);
    const auto& spaces = config.subsystems.at(0).namespaces;
    EXPECT_EQ(spaces.at(0).access("nqn.2026-12.io.example:node1"), Access::read_write);
    EXPECT_EQ(spaces.at(0).access("nqn.2026-12.io.example:backup"), Access::read_only);
    EXPECT_EQ(spaces.at(0).access("nqn.2026-12.io.example:inline"), Access::none);
    EXPECT_EQ(spaces.at(1).access("nqn.2026-12.io.example:inline"), Access::read_only);
    EXPECT_EQ(spaces.at(3).access("nqn.2026-12.io.example:node1"), Access::none);
    EXPECT_FALSE(config.subsystems[0].admits("nqn.2026-12.io.example:stranger"));
}

TEST(Parse, TakesCommentsBomAndCrlf) {
    const Config config = valid(
        "\xEF\xBB\xBF// one\r\n{ /* two */ \"listeners\": [{\"address\": \"::\", \"port\": \"1\"}] }\r\n// "
        "end");
    EXPECT_EQ(config.listeners.at(0).name, "[::]:1");
}

TEST(Parse, ReportsEveryMistakeOnceWithItsPath) {
    EXPECT_EQ(errors_of(R"({"listeners": [{"address": "nas"}], "subsystems": [{"nqn": "a", "nqn": "b",
        "listeners": ["nas:4420"], "namespaces": [{"nsid": 1, "type": "ram", "sise": 1},
        {"nsid": 1, "type": "block", "path": "/a", "uuid": 1, "uuid": 2}]}]})"),
              "f: listeners[0].address: expected a numeric IPv4 or IPv6 address, with no host name, prefix "
              "length or port\n"
              "f: subsystems[0].nqn: repeated key; give it once\n"
              "f: subsystems[0].namespaces[0].sise: unknown key; did you mean \"size\"?\n"
              "f: subsystems[0].namespaces[0]: \"size\" is missing; a ram namespace needs it\n"
              "f: subsystems[0].namespaces[1].uuid: repeated key; give it once, or did you mean \"nguid\"?\n"
              "f: subsystems[0].namespaces[1].uuid: expected 32 hexadecimal digits, with or without dashes\n"
              "f: subsystems[0].namespaces[1]: NSID 1 is already used at f: subsystems[0].namespaces[0]");
}

TEST(Parse, AWrongListenerNameIsNotBlamedOnItsUsers) {
    const std::string text = replaced(sample("format-1.json").text, R"("fabric-a")", "null");
    EXPECT_EQ(parse({"f", text}).errors.size(), 1U);
}

TEST(Parse, SyntaxErrorsHaveLineAndColumn) {
    EXPECT_EQ(errors_of("{\r\n  \"é\": [1,]}"),
              "f: line 2, column 11: expected no comma after the last entry");
    EXPECT_EQ(errors_of("\xEF\xBB\xBF# a\n{}"),
              "f: line 1, column 1: expected a comment to start with // or /*");
    EXPECT_EQ(errors_of("{\n"), "f: line 2, column 1: unexpected end of input; expected string literal");
    EXPECT_TRUE(errors_of(std::string("{}\0{}", 5)).starts_with("f: line 1, column 3: found a NUL"));
    EXPECT_TRUE(errors_of(" \n").starts_with("f: the file is empty"));
    EXPECT_NE(errors_of("{} {}"), "");
}

TEST(Parse, NamesWhatIsWrongWithABareWord) {
    const auto reason = [](const std::string& value) {
        const std::string message = errors_of(R"({"size": )" + value + "}");
        return message.substr(message.find(": ", message.find("column")) + 2);
    };
    for (const char* const word : {"True", "FALSE", "tRUE", "Null"}) {
        EXPECT_EQ(reason(word), "expected true, false and null in lower case") << word;
    }
    EXPECT_EQ(reason("0x1"), "expected a decimal number");
    for (const char* const size : {"1GiB", "1.5T", "10 GB", "2t"}) {
        EXPECT_EQ(reason(size), R"(expected a size with a unit to be in double quotes, as in "10GiB")")
            << size;
    }
    EXPECT_EQ(reason("ram"), "expected JSON here; keys and text go in straight double quotes");
}

TEST(Parse, ARepeatedKeyIsOnlyTakenForOneWithTheSameKindOfValue) {
    EXPECT_EQ(errors_of(R"({"subsystems": [{"nqn": "a", "namespaces": [
        {"nsid": 1, "nsid": 2, "type": "null", "size": 512}]}]})"),
              "f: subsystems[0].namespaces[0].nsid: repeated key; give it once");
}

TEST(Parse, SaysThatItLeavesOutMessagesAndNotSubsystems) {
    std::string text = R"({"listeners": [{"address": "::"}], "subsystems": [)";
    for (size_t index = 0; index <= max_problems; ++index) {
        text += fmt::format(R"({}{{"nqn": "nqn.2026-12.a:{}"}})", index ? "," : "", index);
    }
    const Loaded loaded = parse({"f", text + "]}"});
    EXPECT_EQ(loaded.config.subsystems.size(), max_problems + 1);
    EXPECT_EQ(loaded.warnings.back().text(),
              "f: further messages are left out; only the first 1000 are shown");
}

TEST(Parse, WarnsOfAnNqnThatNoHostWillMatch) {
    const auto warnings = [](const std::string& host) {
        const Loaded loaded = parse({"f", R"({"listeners": [{"address": "::"}], "subsystems": [
            {"nqn": "nqn.2026-12.a:s", "hosts": [{"nqn": ")" +
                                              host + R"("}]}]})"});
        EXPECT_EQ(loaded.error_text(), "");
        return loaded.warnings;
    };
    for (const char* const separator : {",", ", ", " ", ";"}) {
        EXPECT_TRUE(
            mentions(warnings(fmt::format("nqn.2026-12.a:1{}nqn.2026-12.a:2", separator)), "several NQNs"));
    }
    EXPECT_TRUE(mentions(warnings("nqn.2026-12.a:1,2"), "comma"));
    EXPECT_TRUE(mentions(warnings(R"(nqn.2026-12.a:1\u00a0)"), "character 16 is U+00A0"));
    EXPECT_TRUE(mentions(warnings(R"(nqn.2026-12.a:1\u200b)"), "U+200B"));
    EXPECT_TRUE(mentions(warnings(R"(\ufeffnqn.2026-12.a:1)"), "character 1 is U+FEFF"));
    EXPECT_TRUE(mentions(warnings(R"(nqn.2026\u201312.a:1)"), "U+2013"));
    EXPECT_EQ(lines(warnings(R"(nqn.2026-12.a:caf\u00e9)")), "");
}

TEST(Parse, Warns) {
    const Loaded loaded = parse({"f", R"({"subsystems": [{"nqn": "testnqn", "namespaces": [
        {"nsid": 1, "type": "ram", "size": "1MB", "hosts": [{"nqn": "nqn.2026-12.a:b"}]}]}]})"});
    EXPECT_TRUE(loaded.ok());
    for (const char* const part :
         {"not of the form", "admits no host", "can reach", "whole blocks", "cannot connect"}) {
        EXPECT_TRUE(mentions(loaded.warnings, part));
    }
}

TEST(Parse, HasLimits) {
    const auto list_of = [](size_t count) {
        std::string text = R"({"listeners": [0)";
        while (--count) text += ",0";
        return text + "]}";
    };
    EXPECT_EQ(errors_of(std::string(100'000, '[')), "f: it nests over 32 levels deep");
    EXPECT_EQ(errors_of(std::string(max_file_bytes + 1, ' ')), "f: it is over 16 MiB");
    EXPECT_EQ(errors_of(list_of(max_json_values)), "f: it has over 1000000 values");
    EXPECT_EQ(errors_of(list_of(max_entries + 1)), "f: listeners: expected at most 16384 entries");
    EXPECT_EQ(parse({"f", list_of(2000)}).errors.size(), max_problems + 1);
}

TEST(Parse, NoMessageHoldsAKeyWhereverItLands) {
    const std::string text = sample("format-1.json").text;
    const auto expect_secret_kept = [](const std::string& damaged) {
        const Loaded loaded = parse({"f", damaged});
        EXPECT_FALSE(mentions(loaded.errors, "AAECAw"));
        EXPECT_FALSE(mentions(loaded.warnings, "AAECAw"));
    };
    for (size_t open = text.find('"'); open != std::string::npos;) {
        const size_t close = text.find('"', open + 1);
        expect_secret_kept(std::string(text).replace(open + 1, close - open - 1, test::plain_key));
        open = text.find('"', close + 1);
    }
    for (const char* const damage : {"\n", "\\q", "\"", "\xff", "\" \""}) {
        expect_secret_kept(replaced(text, test::plain_key, test::plain_key + damage));
        expect_secret_kept(replaced(text, test::plain_key, damage + test::plain_key));
    }
}

TEST(Serialize, ARedactedCopyHasNoKeyAndDoesNotLoad) {
    const std::string text = serialize(valid(sample("format-1.json").text), Secrets::redact);
    EXPECT_EQ(text.find("AAEC"), std::string::npos);
    EXPECT_NE(text.find("/etc/nvmeofd/keys/node1"), std::string::npos);
    EXPECT_TRUE(mentions(parse({"f", text}).errors, "hosts[2].dhchap_key"));
}

}  // namespace
}  // namespace nvmeofd::config
