#include "config/keys.hpp"
#include "config/serialize.hpp"
#include "tests/unit/config/support.hpp"

namespace nvmeofd::config {
namespace {

std::string with_subsystem(const std::string& members) {
    return R"({"subsystems": [{"nqn": "s", )" + members + "}]}";
}

const std::string one_ram_disk = R"("namespaces": [{"nsid": 1, "type": "ram", "size": "1M"}])";

TEST(DropIns, AreMergedInNameOrderAndRememberTheirOrigin) {
    const ScratchFolder folder;
    const auto main = folder.write("config.json", with_subsystem(R"("listeners": ["late"])"));
    const auto second =
        folder.write("config.d/20.json", with_subsystem(R"("hosts": [{"nqn": "b"}], )" + one_ram_disk));
    folder.write("config.d/10.json", with_subsystem(R"("hosts": [{"nqn": "a"}])"));
    folder.write("config.d/30.json", R"({"listeners": [{"name": "late", "address": "::"}]})");
    folder.write("config.d/.hidden.json", "not read");
    folder.write("config.d/20.json.tmp", "not read");

    const Loaded loaded = load(main);
    ASSERT_EQ(loaded.error_text(), "");
    ASSERT_EQ(loaded.config.subsystems.size(), 1U);
    const Subsystem& subsystem = loaded.config.subsystems[0];
    EXPECT_EQ(subsystem.origin.text(), main.native() + ": subsystems[0]");
    EXPECT_EQ(subsystem.hosts.at(0).nqn, "a");
    EXPECT_EQ(subsystem.hosts.at(1).origin.text(), second.native() + ": subsystems[0].hosts[0]");
    EXPECT_EQ(subsystem.namespaces.at(0).origin.file, second);
    EXPECT_EQ(valid(serialize(loaded.config, Secrets::reveal)), loaded.config);
}

TEST(DropIns, MayAddToASubsystemThatALaterOneDeclares) {
    const Loaded loaded = merge(std::array{Source{"main", "{}"}, Source{"a", with_subsystem(one_ram_disk)},
                                           Source{"b", with_subsystem(R"("serial": "1")")}});
    ASSERT_EQ(loaded.error_text(), "");
    EXPECT_EQ(loaded.config.subsystems.at(0).origin.file, "b");
    EXPECT_EQ(loaded.config.subsystems[0].serial, "1");
    EXPECT_EQ(loaded.config.subsystems[0].namespaces.size(), 1U);
}

TEST(DropIns, ConflictsNameBothPlaces) {
    const Loaded loaded = merge(std::array{Source{"main", with_subsystem(one_ram_disk)},
                                           Source{"a", with_subsystem(one_ram_disk)},
                                           Source{"b", with_subsystem(R"("allow_any_host": true)")},
                                           Source{"c", R"({"rdma": {}})"}, Source{"d", "{"}});
    EXPECT_EQ(loaded.errors.size(), 4U);
    EXPECT_TRUE(mentions(
        loaded.errors,
        "a: subsystems[0].namespaces[0]: NSID 1 is already used at main: subsystems[0].namespaces[0]"));
    EXPECT_TRUE(mentions(loaded.errors,
                         "b: subsystems[0]: subsystem NQN \"s\" is already used at main: subsystems[0]"));
    EXPECT_TRUE(mentions(loaded.errors, "c: rdma: this belongs in the main file"));
    EXPECT_TRUE(mentions(loaded.errors, "d: line 1"));
}

TEST(DropIns, OneCanBeEditedAlone) {
    Loaded fragment = parse_drop_in({"a", with_subsystem(R"("hosts": [{"nqn": "a"}])")});
    fragment.config.subsystems.at(0).hosts.push_back({"b"});
    const Loaded loaded = merge(std::array{Source{"main", with_subsystem(R"("serial": "1")")},
                                           Source{"a", serialize(fragment.config, Secrets::reveal)}});
    EXPECT_EQ(loaded.error_text(), "");
    EXPECT_TRUE(loaded.config.subsystems.at(0).admits("b"));
}

TEST(DropIns, OneWithAnotherEndingIsSkippedWithAWarning) {
    const ScratchFolder folder;
    const auto main = folder.write("config.json", "{}");
    for (const char* const name :
         {"db.json~", "#db.json#", ".db.json.swp", "db.json.bak", "db.json.dpkg-old", "db.json.rpmnew",
          "db.json.ucf-dist", "db.json.disabled", "README", "old/db.json"}) {
        folder.write(std::string("config.d/") + name, "not read");
    }
    EXPECT_EQ(lines(load(main).warnings), "");

    for (const char* const name : {"db.JSON", "db.jsonc", "db.conf", "db.json.txt", "db"}) {
        const auto file = folder.write(std::string("config.d/") + name, "not read");
        const Loaded loaded = load(main);
        EXPECT_EQ(loaded.error_text(), "");
        EXPECT_TRUE(mentions(loaded.warnings,
                             file.native() + ": it is skipped, as a drop-in's name ends in \".json\""));
    }
}

TEST(DropIns, OneThatIsCommentedOutAddsNothing) {
    const auto with_drop_in = [](const std::string& text) {
        return merge(std::array{Source{"main", "{}"}, Source{"a", text}});
    };
    for (const char* const text : {"// {}", "\xEF\xBB\xBF/* {\r\n} */\r\n// end\r\n"}) {
        EXPECT_EQ(with_drop_in(text).error_text(), "");
        EXPECT_EQ(with_drop_in(text).config, Config{});
        EXPECT_TRUE(mentions(parse({"main", text}).errors, "only comments"));
    }
    // These can be what a crash or a full disk left of a file.
    for (const std::string& text : {std::string(), std::string("/* {"), std::string("{}\0", 3)}) {
        EXPECT_FALSE(with_drop_in(text).ok());
    }
}

TEST(Load, WhatCannotBeReadIsAnError) {
    const ScratchFolder folder;
    EXPECT_TRUE(mentions(load(folder.path() / "config.json").errors, "No such file"));
    EXPECT_TRUE(mentions(load("/dev/zero").errors, "over 16 MiB"));
    const auto main = folder.write("config.json", "{}");
    EXPECT_TRUE(load(main).ok());
    folder.write("config.d/folder.json/file", "");
    EXPECT_TRUE(mentions(load(main).errors, "folder.json\": Is a directory"));
}

TEST(Keys, ComeFromFilesAndCredentials) {
    const ScratchFolder folder;
    folder.write("controller", test::sha384_key);
    const Host host{"h", KeyFile{folder.write("host", test::plain_key + "\n")}, KeyCredential{"controller"},
                    auth::Hash::sha384};
    EXPECT_EQ(read_keys(host, folder.path()).dhchap,
              (auth::Credentials{auth::Key::parse(test::plain_key), auth::Key::parse(test::sha384_key),
                                 auth::Hash::sha384}));
    EXPECT_EQ(read_keys({"h"}, {}), HostKeys{});
    EXPECT_THROW(read_keys(host, {}), Error);
    folder.write("host", "");
    EXPECT_THROW(read_keys(host, folder.path()), Error);
}

TEST(Keys, AFileIsReadAsPeopleSaveIt) {
    const ScratchFolder folder;
    const auto read = [&](const std::string& text) -> std::string {
        try {
            const auto keys = read_keys({"h", KeyFile{folder.write("key", text)}}, {}).dhchap;
            return keys ? keys->host_key.reveal() : "";
        } catch (const Error& error) {
            EXPECT_EQ(std::string_view(error.what()).find("AAEC"), std::string_view::npos);
            return error.what();
        }
    };
    const std::string& key = test::plain_key;
    EXPECT_EQ(read("\xEF\xBB\xBF" + key + "\r\n"), key);
    EXPECT_EQ(read("# host1\n" + key + " # until May\n"), key);

    std::string wide = "\xFF\xFE";
    for (const char letter : key) wide += {letter, '\0'};
    const std::map<std::string, std::string> causes{{wide, "UTF-16"},
                                                    {" \n", "it is empty"},
                                                    {key + "\n" + test::sha384_key, "it holds 2 keys"},
                                                    {"secret", "its prefix is missing"}};
    for (const auto& [text, cause] : causes)
        EXPECT_NE(read(text).find(cause), std::string::npos) << read(text);
}

}  // namespace
}  // namespace nvmeofd::config
