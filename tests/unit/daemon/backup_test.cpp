// backup and restore, on the same server and on a standby.

#include "config/values.hpp"
#include "config/volume_name.hpp"
#include "daemon/backup/formats.hpp"
#include "tests/unit/auth/keys.hpp"
#include "tests/unit/daemon/rig.hpp"
#include "tests/unit/daemon/system_calls.hpp"

namespace nvmeofd::test {
namespace {

using ::testing::AllOf;
using ::testing::IsEmpty;
using ::testing::StartsWith;

/// One disk from the administrator's file, whose identity is only in the state, and one from `export`.
class Restoring : public Rig {
protected:
    void SetUp() override {
        put_file(folder / "key", plain_key);
        configure({file_disk(1, "a")},
                  {{"hosts", {{{"nqn", host1}, {"dhchap_key", {{"file", folder / "key"}}}}}}});
        start();
        ask("export", {{"path", folder / "b"}, {"size", "1MiB"}, {"subsystem", nqn}, {"hosts", {host2}}});
        reserve(1, reserved_by(host1));
        start();
        original = what_hosts_see();
        back_up();
    }

    void reserve(uint32_t nsid, const target::NamespaceRecord& record) {
        given(nsid)->store->save(record);
        pass(1s);
    }

    void back_up() { put_file(file, ask("backup")["text"]); }
    Json restore(bool force = false) { return ask("restore", {{"file", file}, {"force", force}}); }

    /// As if another machine had made it.
    void make_foreign() const {
        backup::Backup saved = backup::read_backup(file);
        saved.server = "another";
        put_file(file, backup::encode(saved));
    }

    void deny_by_hand(const std::string& host) {
        Json settings = Json::parse(contents_of(config_file));
        settings["denied_hosts"] = {host};
        put_file(config_file, settings.dump());
        ask("reload");
    }

    void reinstall() {
        daemon.reset();
        for (const char* name : {"config.d", "state", "key"}) fs::remove_all(folder / name);
        put_file(config_file, "{}");
        start();
    }

    Json what_hosts_see() {
        Json subsystems = ask("status")["subsystems"];
        for (Json& subsystem : subsystems) {
            for (Json& space : subsystem["namespaces"]) space.erase("disk");  // a copy has another inode
        }
        return subsystems;
    }

    bool admits(const std::string& host) const {
        return daemon->plane.settings.subsystems.at(0).admits(host);
    }

    const fs::path file = folder / "backup";
    const Json all{{"all", true}};
    const Json all_by_force{{"all", true}, {"force", true}};
    Json original;
};

TEST_F(Restoring, WhatIsInPlaceChangesNothingAndClosesNoDisk) {
    const storage::Disk* open = given(1)->disk.get();
    daemon->plane.on_apply = [&] { EXPECT_EQ(given(1)->disk.get(), open); };
    connect(host1);
    const Json result = restore();
    EXPECT_EQ(result["changed"], false) << result;
}

TEST_F(Restoring, AfterAReinstallationHostsGetTheSameDisksAndCommandsWork) {
    reinstall();
    EXPECT_EQ(ask("restore", {{"file", file}, {"dry_run", true}})["changed"], true);
    EXPECT_FALSE(fs::exists(folder / "key") || fs::exists(folder / "config.d") || given(1));

    daemon->plane.on_apply = [&] {
        if (!is_served(1)) return;
        EXPECT_EQ(given(1)->record, reserved_by(host1));
    };
    restore();
    EXPECT_EQ(what_hosts_see(), original);
    EXPECT_EQ(contents_of(folder / "config.json.bak"), "{}");
    EXPECT_EQ(restore()["changed"], false);
    start();
    EXPECT_EQ(what_hosts_see(), original);
    EXPECT_EQ(ask("deny", {{"subsystem", nqn}, {"host", host2}})["changed"], true);
    EXPECT_EQ(ask("unexport", named(2))["changed"], true);
}

TEST_F(Restoring, AnIdentityThatWasLostWithTheStateComesBack) {
    fs::remove_all(folder / "state");
    start();
    ASSERT_NE(what_hosts_see(), original);
    connect(host1);
    EXPECT_THAT(refusal("restore", {{"file", file}}), StartsWith("in_use"));
    EXPECT_THAT(restore(true)["warnings"].dump(), HasSubstr("nvmeofctl enable"));
    daemon->plane.connected.clear();
    ask("enable", all);
    EXPECT_EQ(what_hosts_see(), original);
}

TEST_F(Restoring, LaterExportsGoAndEarlierOnesComeBack) {
    ask("unexport", named(2));
    const std::string later = ask("export", {{"path", folder / "c"}, {"size", "1MiB"}})["file"];
    restore();
    EXPECT_EQ(what_hosts_see(), original);
    EXPECT_TRUE(fs::exists(folder / "c") && fs::exists(later + ".bak") && !fs::exists(later));
}

TEST_F(Restoring, AnotherDiskNeverGetsARestoredIdentity) {
    ask("disable", named(2));
    make_image("b");
    ask("adopt", named(2, {{"identity", "new"}}));
    ask("enable", named(2));
    restore();
    EXPECT_EQ(status_of(2)["state"], "wrong_disk");
    EXPECT_THAT(ask("adopt", all_by_force)["problems"].dump(), HasSubstr("under another identity"));

    // The same file, with other data.
    ask("adopt", named(1, {{"identity", "new"}}));
    restore();
    EXPECT_EQ(status_of(1)["state"], "disabled");

    fs::remove(folder / "a");
    reinstall();
    restore();
    EXPECT_EQ(status_of(1)["state"], "waiting");
    EXPECT_FALSE(fs::exists(folder / "a"));
}

TEST_F(Restoring, NewerReservationsDenialsAndFailedFlushesStay) {
    reserve(1, {});
    reserve(2, reserved_by(host2));
    ask("deny", {{"subsystem", nqn}, {"host", host2}});
    ask("deny", {{"all", true}, {"host", host1}});
    given(2)->disk->mark_flush_failed();
    pass(3s);
    EXPECT_THAT(restore()["warnings"].dump(), AllOf(HasSubstr(host1), HasSubstr(host2), HasSubstr("flush")));
    start();
    EXPECT_EQ(given(1)->record, target::NamespaceRecord{});
    EXPECT_EQ(given(2)->record, reserved_by(host2));
    EXPECT_FALSE(admits(host1) || admits(host2));
    EXPECT_EQ(status_of(2)["flush_failed"], true);

    // The log outlasts the drop-ins.
    fs::remove_all(folder / "config.d");
    start();
    restore();
    EXPECT_FALSE(admits(host2));
}

TEST_F(Restoring, ADenialStaysHoweverItWasMade) {
    const std::string own = nqn + "-own";
    const std::string host3 = host1 + "3";
    ask("export", {{"path", folder / "c"},
                   {"size", "1MiB"},
                   {"subsystem", own},
                   {"hosts", {host1, host2, host3}},
                   {"allow_any_host", true}});
    for (const char* command : {"deny", "allow"}) ask(command, {{"all", true}, {"host", host3}});
    back_up();
    const auto set = [&](Json arguments, const char* key, const std::string& value) {
        arguments["settings"].push_back({{"key", key}, {"value", value}});
        ask("set", arguments);
    };
    set({{"kind", "subsystem"}, {"subsystem", own}}, "allow_any_host", "false");
    set({{"kind", "host"}, {"subsystem", own}, {"host", host1}}, "nqn", host1 + "-new");
    set({{"kind", "subsystem"}, {"subsystem", own}}, "nqn", own + "-new");
    ask("deny", {{"subsystem", own + "-new"}, {"host", host2}});
    ask("deny", {{"all", true}, {"host", host2}});
    put_file(folder / "config.d/by-hand.json", Json{{"denied_hosts", {host3}}}.dump());
    ask("reload");

    restore();
    ask("allow", {{"all", true}, {"host", host2}});
    const auto* restored =
        config::find_by(daemon->plane.settings.subsystems, &target::SubsystemSettings::nqn, own);
    for (const std::string& host : {host1, host2, host3}) EXPECT_FALSE(restored->admits(host)) << host;
    EXPECT_TRUE(admits(host1) && admits(host2));
}

TEST_F(Restoring, ADiskThatAStandbyAwaitedIsListedAtOnce) {
    make_foreign();
    reinstall();
    fs::remove(folder / "a");
    configure({file_disk(1, "a", {{"size", nullptr}})});
    start();
    restore();
    EXPECT_EQ(status_of(1)["uuid"], original[0]["namespaces"][0]["uuid"]);
}

TEST_F(Restoring, ADenialThatWasLiftedIsNotBroughtBack) {
    const std::string first = contents_of(file);
    ask("deny", {{"subsystem", nqn}, {"host", host2}});
    ask("allow", {{"subsystem", nqn}, {"host", host2}});
    restore();
    EXPECT_TRUE(admits(host2));

    // A standby follows its server's backups through a denial and its end.
    std::vector<std::string> backups;
    for (const char* command : {"deny", "allow"}) {
        ask(command, {{"all", true}, {"host", host1}});
        backups.push_back(ask("backup")["text"]);
    }
    reinstall();
    for (const auto& [text, admitted] : {std::pair(backups[0], false), {first, false}, {backups[1], true}}) {
        put_file(file, text);
        make_foreign();
        restore();
        EXPECT_EQ(admits(host1), admitted);
    }
}

TEST_F(Restoring, DetachmentsFromVolumesDoNotPushADenialOutOfTheLog) {
    ask("deny", {{"subsystem", nqn}, {"host", host2}});
    const state::Directory directory(folder / "state");
    std::vector<backup::Denial> detachments;
    for (size_t pod = 0; pod <= backup::denials_kept; ++pod)
        detachments.push_back({config::nqn_prefix_of({"pool", "name"}) + "0", host1 + std::to_string(pod)});
    backup::log_denials(directory, detachments);
    EXPECT_EQ(backup::load_denials(directory).size(), backup::detachments_kept + 1);
    restore();
    EXPECT_FALSE(admits(host2));
}

TEST_F(Restoring, AStandbyFollowsADenialThatWasWrittenByHand) {
    make_foreign();
    const std::string without = contents_of(file);
    deny_by_hand(host2);
    back_up();
    make_foreign();
    reinstall();
    restore();
    EXPECT_FALSE(admits(host2));
    put_file(file, without);
    restore();
    EXPECT_TRUE(admits(host2));

    deny_by_hand(host2);
    restore();
    EXPECT_FALSE(admits(host2)) << "it keeps its own";
}

TEST_F(Restoring, ADenialThatWasWrittenByHandHereOutlastsAFailback) {
    make_foreign();
    const std::string from_the_standby = contents_of(file);
    deny_by_hand(host2);
    back_up();
    restore();
    put_file(file, from_the_standby);
    restore();
    EXPECT_FALSE(admits(host2));
}

TEST_F(Restoring, NoStepAdmitsAHostThatTheBackupDenies) {
    deny_by_hand(host2);
    back_up();
    reinstall();
    const ObservedCalls observed([&](std::string_view) {
        const config::Config config = config::load(config_file).config;
        EXPECT_TRUE(config.subsystems.empty() || config.denies(host2));
        return 0;
    });
    restore();
    EXPECT_TRUE(admits(host1));
}

TEST_F(Restoring, OnAStandbyDisksStayDisabledAndCopiesAreAdoptedByForce) {
    make_foreign();
    reinstall();
    for (const char* name : {"a", "b"}) make_image(name);
    daemon->plane.on_apply = [&] { EXPECT_FALSE(is_served(1) || is_served(2)); };
    restore();
    start();
    EXPECT_EQ(status_of(1)["state"], "disabled");
    EXPECT_THAT(refusal("adopt", all), AllOf(StartsWith("in_use"), HasSubstr((folder / "a").string()),
                                             HasSubstr((folder / "b").string())));
    EXPECT_EQ(ask("adopt", all_by_force)["effects"].size(), 2);
    EXPECT_EQ(restore()["changed"], false);
    EXPECT_EQ(ask("adopt", all)["changed"], false);

    EXPECT_THAT(ask("enable", all)["problems"], IsEmpty());
    EXPECT_EQ(what_hosts_see(), original);
    connect(host1);
    EXPECT_THAT(refusal("restore", {{"file", file}}), StartsWith("in_use"));
    EXPECT_TRUE(is_served(1));
}

TEST_F(Restoring, BetweenServersTheLaterRecordWins) {
    make_foreign();
    const std::string early = contents_of(file);
    target::NamespaceRecord later = reserved_by(host2);
    later.reservations.generation = 2;
    reserve(1, later);
    back_up();
    make_foreign();
    const std::string late = contents_of(file);
    reinstall();
    for (const auto& [text, record] : {std::pair(early, reserved_by(host1)), {late, later}, {early, later}}) {
        put_file(file, text);
        restore();
        ask("enable", all);
        EXPECT_EQ(given(1)->record, record);
    }
}

TEST_F(Restoring, TakingOverLeavesOutShortCopiesSwappedDisksAndFailedFlushes) {
    given(2)->disk->mark_flush_failed();
    pass(3s);
    back_up();
    make_foreign();
    reinstall();
    restore();
    const auto swap = [&] {
        for (const auto& [from, to] : {std::pair("a", "x"), {"b", "a"}, {"x", "b"}})
            fs::rename(folder / from, folder / to);
    };
    swap();
    const Json swapped = ask("adopt", all_by_force);
    EXPECT_EQ(swapped["changed"], false);
    EXPECT_THAT(swapped["problems"].dump(), HasSubstr("leads to the disk of"));
    swap();

    make_image("a", MiB / 2);
    make_image("b");
    const Json adopted = ask("adopt", all_by_force);
    EXPECT_EQ(adopted["effects"].size(), 1);
    EXPECT_THAT(adopted["problems"].dump(), HasSubstr("finish the copy"));
    EXPECT_EQ(ask("enable", all)["problems"].size(), 2);
    EXPECT_EQ(status_of(1)["state"], "wrong_disk");
    EXPECT_EQ(status_of(2)["state"], "disabled");
    EXPECT_EQ(status_of(2)["flush_failed"], true);
}

TEST_F(Restoring, ADamagedOrNewerBackupChangesNothing) {
    const std::string sound = contents_of(file);
    const auto with = [&](size_t place, const std::string& text) {
        return std::string(sound).replace(place, text.size(), text);
    };
    reinstall();
    for (const auto& [text, complaint] : std::vector<std::pair<std::string, std::string>>{
             {"", "damaged"},
             {sound.substr(0, sound.size() / 2), "damaged"},
             {with(sound.find("host1"), "hostX"), "checksum"},
             {with(sound.rfind(R"("version": 1)"), R"("version": 2)"), "version 2"},
             {"{}", "not made by"}}) {
        put_file(file, text);
        EXPECT_THAT(refusal("restore", {{"file", file}, {"force", true}}), HasSubstr(complaint));
    }
    backup::Backup escaping = backup::decode_backup(sound);
    escaping.configuration.drop_ins["x/../../escaped.json"] = "{}";
    put_file(file, backup::encode(escaping));
    EXPECT_THAT(refusal("restore", {{"file", file}}), HasSubstr("impossible name"));

    put_file(file, sound);
    put_file(folder / "key", "something else of the administrator's");
    EXPECT_THAT(refusal("restore", {{"file", file}}), HasSubstr("move it away"));
    EXPECT_EQ(contents_of(config_file), "{}");
    EXPECT_EQ(daemon->state_store.current(), state::State{});
}

TEST_F(Restoring, AFailureAtAnyWriteLeavesTheFilesAloneAndARepeatFinishes) {
    make_foreign();
    for (int failing = 1;; ++failing) {
        reinstall();
        int renames = 0;
        std::string outcome;
        {
            const ObservedCalls observed(
                [&](std::string_view call) { return call == "rename" && ++renames == failing ? EIO : 0; });
            outcome = refusal("restore", {{"file", file}});
        }
        SCOPED_TRACE(outcome);
        pass(5s);
        if (outcome != "no refusal") {
            EXPECT_EQ(contents_of(config_file), "{}");
            EXPECT_THAT(what_hosts_see(), IsEmpty());
        }
        restore();
        EXPECT_FALSE(is_served(1) || is_served(2));
        ask("enable", all);
        EXPECT_EQ(what_hosts_see(), original);
        if (renames < failing) break;
    }
}

TEST_F(Restoring, ACrashAtAnyWriteServesNothingOnAStandby) {
    make_foreign();
    reinstall();
    std::vector<fs::path> crashes;
    {
        const ObservedCalls observed([&, copying = false](std::string_view call) mutable {
            if (call != "rename" || std::exchange(copying, true)) return 0;
            crashes.push_back(folder / ("crash" + std::to_string(crashes.size())));
            fs::create_directory(crashes.back());
            for (const char* name : {"config.json", "config.d", "state", "key"}) {
                if (fs::exists(folder / name))
                    fs::copy(folder / name, crashes.back() / name, fs::copy_options::recursive);
            }
            copying = false;
            return 0;
        });
        restore();
    }
    EXPECT_GE(crashes.size(), 5);
    for (const fs::path& crash : crashes) {
        daemon.reset();
        for (const char* name : {"config.json", "config.d", "state", "key"}) {
            fs::remove_all(folder / name);
            if (fs::exists(crash / name)) fs::rename(crash / name, folder / name);
        }
        start();
        EXPECT_FALSE(is_served(1) || is_served(2)) << crash;
        restore();
        ask("enable", all);
        EXPECT_EQ(what_hosts_see(), original) << crash;
    }
}

/// It holds the formats of last-good.json and denials.json too. Never edit it.
TEST(BackupFormat, TheSampleOfVersion1Opens) {
    const backup::Backup saved =
        backup::read_backup(NVMEOFD_SOURCE_DIR "/tests/unit/daemon/samples/backup-1.json");
    const config::Loaded loaded = config::merge(saved.configuration.sources_at("/etc/nvmeofd/config.json"));
    ASSERT_TRUE(loaded.ok()) << loaded.error_text();
    EXPECT_EQ(loaded.config.denied_hosts, std::vector{host2});
    EXPECT_EQ(saved.configuration.key_files, (config::KeyFiles{{"/tmp/sample/key", plain_key}}));
    EXPECT_TRUE(saved.denials.contains({"", host2}));
    const state::KnownDisk& disk = saved.state.disks.at({nqn, 1});
    EXPECT_EQ(config::uuid_text(disk.identity.uuid), uuid1);
    EXPECT_EQ(saved.records.at(backup::record_name(disk.identity)).record.reservations.registrants.size(), 2);
}

}  // namespace
}  // namespace nvmeofd::test
