// What export, unexport, allow and deny choose, refuse and report.

#include <thread>

#include "daemon/protocol/protocol.hpp"
#include "tests/unit/auth/keys.hpp"
#include "tests/unit/daemon/rig.hpp"
#include "tests/unit/daemon/system_calls.hpp"

namespace nvmeofd::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Editing : public Rig {
protected:
    void SetUp() override {
        put_file(config_file, "{}");
        start();
    }

    /// The arguments that put a file into the subsystem, and create it if need be.
    Json disk(const std::string& name, const Json& more = Json::object()) const {
        Json arguments{{"path", folder / name}, {"size", "1MiB"}, {"subsystem", nqn}};
        arguments.merge_patch(more);
        return arguments;
    }

    Json unexport(const std::string& name) { return ask("unexport", {{"path", folder / name}}); }

    /// With "D" for the folder, and NQNs cut to their last part.
    std::vector<std::string> lines(const Json& result, const char* member) const {
        std::vector<std::string> all = result.value(member, std::vector<std::string>{});
        for (std::string& line : all) {
            for (const auto& [from, to] :
                 {std::pair(folder.native(), "D"), {"nqn.2026-12.io.example:", ""}}) {
                while (line.find(from) != std::string::npos) line.replace(line.find(from), from.size(), to);
            }
        }
        return all;
    }

    bool has_drop_ins() const {
        return fs::exists(folder / "config.d") && !fs::is_empty(folder / "config.d");
    }

    /// The state's file cannot be renamed into place.
    void block_the_state() const {
        fs::remove(state_file);
        put_file(state_file / "obstacle", "");
    }
};

TEST_F(Editing, AnAutomaticNsidIsNoneThatHostsMayKnowAsAnotherDisk) {
    ask("export", disk("a"));
    ask("export", disk("b"));
    unexport("a");
    EXPECT_EQ(ask("export", disk("c"))["nsid"], 3);

    unexport("b");
    unexport("c");
    start();
    EXPECT_EQ(ask("export", disk("d"))["nsid"], 4);
    EXPECT_THAT(lines(ask("export", disk("e", {{"nsid", 1}})), "warnings"),
                Contains(AllOf(HasSubstr("NSID 1"), HasSubstr("D/a"))));
}

TEST_F(Editing, AnNsidThatLeftTheConfigurationWhileTheDaemonWasStoppedIsSkippedToo) {
    configure({file_disk(1, "a"), memory_disk(2, "ram")});
    start();
    configure({});
    start();
    EXPECT_EQ(ask("export", disk("b"))["nsid"], 3);
}

TEST_F(Editing, AnNsidWhoseDiskHasMovedToAnotherIsSkippedToo) {
    configure({file_disk(1, "a", {{"uuid", uuid1}})});
    start();
    configure({file_disk(2, "a", {{"uuid", uuid1}})});
    ask("reload");
    EXPECT_EQ(ask("export", disk("b"))["nsid"], 3);
}

TEST_F(Editing, OnceEveryNsidHasBeenUsedTheOneThatWentFirstIsTaken) {
    ask("export", disk("a"));
    state::State& state = daemon->state_store.current();
    for (uint32_t nsid = 2; nsid <= spec::max_nsid; ++nsid)
        state.disks[{nqn, nsid}] = {.type = "null", .block_size = 512, .retired = nsid == 7 ? 1U : 2U};
    const Json exported = ask("export", disk("b"));
    EXPECT_EQ(exported["nsid"], 7);
    EXPECT_THAT(lines(exported, "warnings"), Contains(HasSubstr("NSID 7")));
}

TEST_F(Editing, AnExportWhoseIdentityCannotBeStoredFailsAndLeavesNothing) {
    block_the_state();
    EXPECT_THAT(refusal("export", disk("a")), AllOf(HasSubstr("failed: "), HasSubstr("state directory")));
    EXPECT_FALSE(has_drop_ins());
    EXPECT_FALSE(fs::exists(folder / "a"));

    fs::remove_all(state_file);
    pass(10s);
    EXPECT_THAT(ask("status")["subsystems"], IsEmpty());
    EXPECT_THAT(ask("status")["listeners"], IsEmpty());
    EXPECT_EQ(ask("export", disk("a"))["nsid"], 1);
}

TEST_F(Editing, AnExportThatFailsKeepsAFileThatWasThereAndTheSubsystemAsItWas) {
    const std::string drop_in = ask("export", disk("a", {{"hosts", {host1}}}))["file"];
    const std::string before = contents_of(drop_in);
    make_image("b");
    block_the_state();
    EXPECT_THAT(refusal("export", disk("b", {{"hosts", {host2}}})), HasSubstr("state directory"));
    EXPECT_EQ(contents_of(drop_in), before);
    EXPECT_TRUE(fs::exists(folder / "b") && is_served(1));
    EXPECT_FALSE(daemon->plane.settings.subsystems.at(0).hosts.contains(host2));
}

TEST_F(Editing, AnExportWhoseDropInCannotBeWrittenLeavesNoFile) {
    put_file(folder / "config.d", "");
    EXPECT_THAT(refusal("export", disk("a")), HasSubstr("config.d"));
    EXPECT_FALSE(fs::exists(folder / "a"));
}

TEST_F(Editing, AFileThatIsCreatedAfterItsExportGaveUpIsRemoved) {
    daemon->scheduler.hang_when([&] { return fs::exists(folder / "a"); });
    EXPECT_THAT(refusal("export", disk("a")), HasSubstr("has not answered"));
    daemon->scheduler.unhang();
    pass(1s);
    EXPECT_FALSE(fs::exists(folder / "a"));
}

TEST_F(Editing, AFileThatIsCreatedLateStaysIfItHasBeenExportedMeanwhile) {
    daemon->scheduler.hang_when([&] { return fs::exists(folder / "a"); });
    refusal("export", disk("a"));
    ask("export", disk("a"));
    daemon->scheduler.unhang();
    pass(1s);
    EXPECT_TRUE(fs::exists(folder / "a") && is_served(1));
}

TEST_F(Editing, ExportingAgainFailsUnlessTheDiskIsServedOrDisabled) {
    ask("export", disk("a"));
    ask("disable", named(1));
    EXPECT_THAT(lines(ask("export", disk("a")), "warnings"), Contains(HasSubstr("disabled")));

    make_image("a");
    ask("enable", named(1));
    EXPECT_THAT(refusal("export", disk("a", {{"hosts", {host1}}})), HasSubstr("nvmeofctl adopt"));
    EXPECT_THAT(daemon->plane.settings.subsystems.at(0).hosts, IsEmpty());
}

TEST_F(Editing, ExportingARenamedDiskCorrectsItsPathAndKeepsItOpen) {
    const Json first = ask("export", disk("a"));
    const storage::Disk* open = given(1)->disk.get();
    fs::rename(folder / "a", folder / "b");
    pass(3s);
    EXPECT_THAT(refusal("export", disk("a")), HasSubstr("no longer leads to"));
    EXPECT_THAT(lines(ask("health"), "warnings"), Contains(HasSubstr("no longer leads to")));

    EXPECT_EQ(ask("export", disk("b"))["path"], (folder / "b").string());
    EXPECT_EQ(given(1)->disk.get(), open);
    start();
    EXPECT_EQ(status_of(1)["state"], "online");
    EXPECT_EQ(status_of(1)["uuid"], first["uuid"]);
}

TEST_F(Editing, AnEditOnAHungFilesystemFailsInTimeAndNeverTakesEffect) {
    ask("export", disk("a"));
    const Json allow{{"command", "allow"}, {"subsystem", nqn}, {"host", host1}};
    std::string first;
    std::string second;
    {
        bool hangs = true;
        const ObservedCalls observed([&](std::string_view call) {
            if (call != "rename" || !std::exchange(hangs, false)) return 0;
            pass(11s);
            EXPECT_THAT(first, HasSubstr("config.d has not answered"));
            second = reply_to(allow.dump()).dump();
            return 0;
        });
        protocol::handle(daemon->service, allow.dump(), [&](std::string reply) { first = std::move(reply); });
        pass(1s);
    }
    EXPECT_THAT(second, HasSubstr("config.d has not answered"));
    EXPECT_EQ(ask("reload")["changed"], false);
    EXPECT_EQ(reply_to(allow.dump())["ok"], true);
}

TEST_F(Editing, AFileThatIsLargerThanAskedIsPointedOut) {
    make_image("a", 2 * MiB);
    EXPECT_THAT(lines(ask("export", disk("a")), "warnings"), Contains(HasSubstr("never shrunk")));
}

TEST_F(Editing, NoFileIsMadeUnderDevAndOneInMemoryIsPointedOut) {
    const std::string name = folder.filename();
    EXPECT_THAT(refusal("export", {{"path", "/dev/" + name}, {"size", "1MiB"}}), HasSubstr("failed: "));
    EXPECT_FALSE(fs::remove("/dev/" + name) || has_drop_ins());

    const Json exported = ask("export", {{"path", "/dev/shm/" + name}, {"size", "1MiB"}});
    EXPECT_TRUE(fs::remove("/dev/shm/" + name));
    EXPECT_THAT(lines(exported, "warnings"), Contains(HasSubstr("lost at the next boot")));
}

TEST_F(Editing, AnNqnThatNoHostWillMatchDrawsAWarning) {
    EXPECT_THAT(lines(ask("export", disk("a", {{"hosts", {host1 + "," + host2}}})), "warnings"),
                Contains(HasSubstr("several NQNs")));
    EXPECT_THAT(lines(ask("allow", {{"subsystem", nqn}, {"host", host1 + "\u200b"}}), "warnings"),
                ElementsAre(HasSubstr("U+200B")));
}

TEST_F(Editing, AnAdoptionThatCannotBeStoredLeavesTheDropInAsItWas) {
    const std::string drop_in = ask("export", disk("a"))["file"];
    const std::string before = contents_of(drop_in);
    ask("disable", named(1));
    make_image("a");
    ask("enable", named(1));
    block_the_state();
    EXPECT_THAT(refusal("adopt", named(1, {{"identity", "new"}})), HasSubstr("state directory"));
    EXPECT_EQ(contents_of(drop_in), before);

    fs::remove_all(state_file);
    pass(10s);
    EXPECT_EQ(status_of(1)["state"], "wrong_disk");
}

TEST_F(Editing, EnableFailsIfTheFailedFlushCannotBeClearedForGood) {
    ask("export", disk("a"));
    given(1)->disk->mark_flush_failed();
    pass(3s);
    block_the_state();
    EXPECT_THAT(refusal("enable", named(1)), HasSubstr("state directory"));
}

TEST_F(Editing, AllAccessThatIsGainedOrLostIsNamed) {
    EXPECT_THAT(lines(ask("export", disk("a", {{"hosts", {host1}}})), "effects"),
                ElementsAre("listener 0.0.0.0:4420 is added", R"(host "host1" is listed, without a key)",
                            R"(host "host1" gains access to namespace 1 (D/a))"));
    EXPECT_THAT(lines(ask("export", disk("b", {{"hosts", {host2}}})), "effects"),
                ElementsAre(R"(host "host2" is listed, without a key)",
                            R"(host "host2" gains access to namespaces 1 (D/a), 2 (D/b))",
                            R"(host "host1" gains access to namespace 2 (D/b))"));
    connect(host2);
    EXPECT_THAT(lines(ask("deny", {{"path", folder / "b"}, {"host", host2}}), "effects"),
                ElementsAre(R"(host "host2" is no longer listed)",
                            R"(host "host2" (connected) loses access to namespaces 1 (D/a), 2 (D/b))"));
    EXPECT_THAT(lines(ask("allow", {{"subsystem", nqn}, {"any_host", true}}), "effects"),
                Contains(HasSubstr("any host that is not listed")));
}

TEST_F(Editing, TheHostsThatLoseWriteAccessAreNamed) {
    ask("export", disk("a", {{"allow_any_host", true}, {"hosts", {host1}}}));
    connect(host2);
    EXPECT_THAT(lines(ask("export", disk("a", {{"read_only", true}})), "effects"),
                ElementsAre(R"(any host that is not listed, host "host1" and host "host2" (connected) )"
                            "lose write access to namespace 1 (D/a)"));
}

TEST_F(Editing, WhatElseIsRemovedIsNamed) {
    ask("export", disk("a", {{"hosts", {host1}}}));
    for (const std::string& host : {host1, host2})
        ask("allow", {{"subsystem", nqn}, {"host", host}, {"dhchap_key", plain_key}});
    EXPECT_THAT(lines(ask("deny", {{"subsystem", nqn}, {"host", host2}}), "effects"),
                Contains(R"(host "host2" is no longer listed, and its key is forgotten)"));
    EXPECT_THAT(lines(unexport("a"), "effects"),
                ElementsAre("listener 0.0.0.0:4420 is removed", R"(subsystem "disks" is removed)",
                            R"(host "host1" is no longer listed, and its key is forgotten)",
                            R"(host "host1" loses access to namespace 1 (D/a))"));
}

TEST_F(Editing, AHostThatEveryMaskLeavesOutIsPointedOut) {
    configure({file_disk(1, "a", {{"hosts", Json::array({{{"nqn", host1}}})}})});
    start();
    EXPECT_THAT(lines(ask("allow", {{"subsystem", nqn}, {"host", host2}}), "warnings"),
                Contains(HasSubstr("sees no namespace")));
}

TEST_F(Editing, ExportTakesTheKeysOfOneHost) {
    const Json keys{{"hosts", {host1}}, {"dhchap_key", plain_key}, {"dhchap_ctrl_key", sha384_key}};
    daemon->plane.on_apply = [&] {
        for (const auto& subsystem : daemon->plane.settings.subsystems)
            EXPECT_TRUE(subsystem.hosts.at(host1));
    };
    EXPECT_EQ(ask("export", disk("a", keys))["authentication"],
              Json::array({{{"host", host1}, {"authentication", "mutual"}, {"tls", false}}}));
    EXPECT_EQ(ask("export", disk("a", keys))["changed"], false);
    EXPECT_THAT(refusal("export", disk("b", {{"hosts", {host1, host2}}, {"dhchap_key", plain_key}})),
                HasSubstr("bad_request: a key belongs to one host"));
}

TEST_F(Editing, WhereAuthenticationIsRequiredNoHostIsListedWithoutAKey) {
    put_file(config_file, R"({"require_authentication": true})");
    ask("reload");
    const auto needs_a_key = AllOf(HasSubstr("require_authentication"), HasSubstr("--dhchap-key-file"));
    EXPECT_THAT(refusal("export", disk("a", {{"hosts", {host1}}})), needs_a_key);
    EXPECT_THAT(refusal("export", disk("a", {{"allow_any_host", true}})), needs_a_key);
    EXPECT_FALSE(has_drop_ins() || fs::exists(folder / "a"));

    ask("export", disk("a", {{"hosts", {host1}}, {"dhchap_key", plain_key}}));
    ask("export", disk("b", {{"hosts", {host1}}}));
    EXPECT_EQ(ask("allow", {{"subsystem", nqn}, {"host", host1}})["changed"], false);
    EXPECT_THAT(refusal("allow", {{"subsystem", nqn}, {"host", host2}}), needs_a_key);
    EXPECT_THAT(refusal("allow", {{"subsystem", nqn}, {"any_host", true}}), needs_a_key);
}

TEST_F(Editing, ANameThatIsNotListedGetsTheNearest) {
    ask("export", disk("a", {{"hosts", {host1}}}));
    const Json denied = ask("deny", {{"subsystem", nqn}, {"host", "host1"}});
    EXPECT_EQ(denied["changed"], false);
    EXPECT_THAT(denied["warnings"].dump(), AllOf(HasSubstr("did you mean"), HasSubstr(host1)));
    EXPECT_THAT(ask("deny", {{"subsystem", nqn}, {"host", "other"}})["warnings"], IsEmpty());

    EXPECT_THAT(refusal("allow", {{"subsystem", "disks"}, {"host", host2}}), HasSubstr(nqn));
    EXPECT_THAT(refusal("disable", {{"subsystem", "disks"}, {"nsid", 1}}), HasSubstr(nqn));
    EXPECT_THAT(ask("unexport", {{"subsystem", "disks"}, {"nsid", 1}})["warnings"].dump(), HasSubstr(nqn));
    connect(host1);
    EXPECT_THAT(ask("disconnect", {{"host", "host1"}})["warnings"].dump(), HasSubstr(host1));
}

TEST_F(Editing, NoArgumentThatResemblesAKeyIsRepeated) {
    ask("export", disk("a"));
    const std::vector<std::pair<std::string, Json>> requests{
        {plain_key, Json::object()},
        {"status", {{plain_key, true}}},
        {"export", {{"path", "/" + plain_key}}},
        {"export", disk("b", {{"hosts", {plain_key}}})},
        {"export", disk("b", {{"subsystem", plain_key}})},
        {"allow", {{"subsystem", plain_key}, {"host", host1}}},
        {"deny", {{"subsystem", nqn}, {"host", plain_key}}},
        {"disable", {{"subsystem", plain_key}, {"nsid", 1}}},
        {"drain", {{"listener", plain_key}}}};
    for (const auto& [command, arguments] : requests) {
        EXPECT_THAT(refusal(command, arguments) + logged,
                    AllOf(HasSubstr("bad_request"), Not(HasSubstr(plain_key.substr(10, 20)))));
    }
}

TEST_F(Editing, ARefusalNamesARemedyThatExistsAndNoFileThatDoesNot) {
    ask("export", disk("a", {{"hosts", {host1}}}));
    for (const Json& mistake :
         {Json{{"hosts", {""}}}, Json{{"size", 10}}, Json{{"hosts", {host2}}, {"dhchap_ctrl_key", plain_key}},
          Json{{"subsystem", "nqn.2014-08.org.nvmexpress.discovery"}}}) {
        EXPECT_THAT(refusal("export", disk("b", mistake)),
                    AllOf(HasSubstr("invalid_config"), Not(HasSubstr("config.d"))));
    }
    EXPECT_THAT(refusal("export", {{"path", folder / "b"}}), HasSubstr("--size"));

    connect(host1);
    EXPECT_THAT(refusal("export", disk("a", {{"block_size", 4096}})), HasSubstr("--force"));
    EXPECT_EQ(ask("export", disk("a", {{"block_size", 4096}, {"force", true}}))["block_size"], 4096);
}

TEST_F(Editing, ExportingAnOfflineDiskToAnotherHostTriesTheDiskAgain) {
    ask("export", disk("a"));
    fs::rename(folder / "a", folder / "away");
    fs::create_directory(folder / "a");
    start();
    ASSERT_EQ(status_of(1)["state"], "failed");
    fs::remove(folder / "a");
    fs::rename(folder / "away", folder / "a");
    ask("export", disk("a", {{"hosts", {host1}}}));
    EXPECT_TRUE(is_served(1));
}

TEST_F(Editing, AnEditWarnsOfMistakesInFilesThatHaveChangedOnDisk) {
    put_file(folder / "good", "{}");
    put_file(folder / "bad", "{");
    put_file(folder / "config.d/edited.json", "{}");
    fs::create_symlink(folder / "good", folder / "config.d/linked.json");
    ask("reload");
    ask("export", disk("a"));
    const auto warnings_after = [&](const std::function<void()>& edit) {
        std::this_thread::sleep_for(50ms);  // so that the daemon takes the files for old ones
        EXPECT_THAT(lines(ask("allow", {{"subsystem", nqn}, {"host", host1}}), "warnings"), IsEmpty());
        edit();
        return ask("deny", {{"subsystem", nqn}, {"host", host1}})["warnings"].dump();
    };
    const auto write = [&](const char* name, const char* text) {
        put_file(folder / "config.d" / name, text);
    };
    EXPECT_THAT(warnings_after([&] { write("edited.json", "{["); }), HasSubstr("edited.json"));
    write("edited.json", "{}");
    EXPECT_THAT(warnings_after([&] { write("added.json", "{"); }), HasSubstr("added.json"));
    fs::remove(folder / "config.d/added.json");
    const auto relink = [&] {
        fs::remove(folder / "config.d/linked.json");
        fs::create_symlink(folder / "bad", folder / "config.d/linked.json");
    };
    EXPECT_THAT(warnings_after(relink), HasSubstr("linked.json"));
}

TEST_F(Editing, APathThatAnotherSubsystemAwaitsIsNotExportedAgain) {
    configure({{{"nsid", 1}, {"type", "file"}, {"path", folder / "." / "late"}}});
    start();
    ASSERT_EQ(status_of(1)["state"], "waiting");
    EXPECT_THAT(refusal("export", disk("late", {{"subsystem", nqn + "-other"}})),
                HasSubstr("is already used at"));
    EXPECT_FALSE(fs::exists(folder / "late"));
}

}  // namespace
}  // namespace nvmeofd::test
