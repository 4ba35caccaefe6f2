// set, unlisten, deny --all, dry runs, and the warnings of health.

#include "config/fields.hpp"
#include "daemon/backup/saved_configuration.hpp"
#include "daemon/control/export_id.hpp"
#include "tests/unit/auth/keys.hpp"
#include "tests/unit/daemon/rig.hpp"
#include "tests/unit/daemon/system_calls.hpp"

namespace nvmeofd::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::IsEmpty;
using ::testing::StartsWith;

class Setting : public Rig {
protected:
    void SetUp() override {
        put_file(config_file, "{}");
        start();
        uuid = ask("export", exported("a", {{"hosts", {host1, host2}}}))["uuid"];
    }

    Json exported(const std::string& name, const Json& more = Json::object()) const {
        Json arguments{{"path", folder / name}, {"size", "1MiB"}, {"subsystem", nqn}};
        arguments.update(more);
        return arguments;
    }

    /// The arguments of `set`. Each word is KEY=VALUE, or a key to clear.
    static Json setting(const std::string& kind, const std::vector<std::string>& words,
                        const Json& more = Json::object()) {
        Json arguments{{"kind", kind}};
        if (kind == "listener") arguments["listener"] = "0.0.0.0";
        if (kind != "listener") arguments["subsystem"] = nqn;
        if (kind == "disk") arguments["nsid"] = 1;
        if (kind == "host") arguments["host"] = host1;
        for (const std::string& word : words) {
            const size_t equals = word.find('=');
            arguments["settings"].push_back(
                {{"key", word.substr(0, equals)},
                 {"value", equals == std::string::npos ? Json() : Json(word.substr(equals + 1))}});
        }
        arguments.update(more);
        return arguments;
    }

    const target::SubsystemSettings& served() const { return daemon->plane.settings.subsystems.at(0); }

    /// Every file that a command could change.
    std::map<fs::path, std::string> files() const {
        std::map<fs::path, std::string> all;
        for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
            if (entry.is_regular_file()) all[entry] = contents_of(entry);
        }
        return all;
    }

    const Json forced{{"force", true}};
    Json uuid;
};

TEST_F(Setting, ADiskIsThrottledMaskedAndMadeWritableAgain) {
    const Json limits = setting("disk", {"QoS.iops=5000", "qos.bandwidth=10 MiB/s", "read-only=TRUE",
                                         "hosts=" + host1 + ", " + host2});
    EXPECT_EQ(ask("set", limits)["changed"], true);
    EXPECT_EQ(ask("set", limits)["changed"], false);
    start();
    EXPECT_EQ(given(1)->limits, (target::RateLimits{5000, 10 * MiB}));
    EXPECT_TRUE(given(1)->read_only);
    EXPECT_EQ(given(1)->hosts->size(), 2);

    ask("set", setting("disk", {"qos.iops", "read_only=false", "hosts"}));
    EXPECT_EQ(given(1)->limits, (target::RateLimits{0, 10 * MiB}));
    EXPECT_FALSE(given(1)->read_only || given(1)->hosts);
    EXPECT_EQ(status_of(1)["read_only"], false);
    EXPECT_EQ(status_of(1)["uuid"], uuid);
}

TEST_F(Setting, EveryKeyOfTheTablesIsKnown) {
    const auto check = [&](const char* kind, const auto& table) {
        for (const auto& field : table.fields) {
            EXPECT_THAT(refusal("set", setting(kind, {std::string(field.key)}, {{"dry_run", true}})),
                        AllOf(Not(HasSubstr("unknown key")), Not(StartsWith("failed"))))
                << field.key;
        }
    };
    check("disk", config::namespace_table);
    check("host", config::host_table);
    check("subsystem", config::subsystem_table);
    check("listener", config::listener_table);
}

TEST_F(Setting, AMistakeIsNamedAndChangesNothing) {
    const auto before = files();
    for (const auto& [word, complaint] : std::vector<std::pair<std::string, std::string>>{
             {"readonly", R"(did you mean "read_only")"},
             {"qos.iop=1", R"(did you mean "iops")"},
             {"qos.iops=many", "qos.iops: expected a whole number"},
             {"qos={", "line 1"},
             {"qos=" + std::string(100'000, '{'), "line 1"},
             {"hosts=" + std::string(100'000, '['), "levels deep"},
             {"hosts=a,", "hosts[1].nqn"},
             {"hosts.x=1", "no keys of its own"},
             {"path=relative", "absolute"},
             {"path", R"("path" is missing)"},
             {"pool=p", R"(takes no "pool")"},
             {"path=/" + plain_key, "looks like a secret key"}}) {
        EXPECT_THAT(refusal("set", setting("disk", {"read_only=true", word})),
                    AllOf(StartsWith("invalid_config"), HasSubstr(complaint),
                          Not(HasSubstr(plain_key.substr(10, 20)))));
    }
    EXPECT_THAT(refusal("set", setting("disk", {"qos.iops=1", "qos.iops"})), HasSubstr("give it once"));
    EXPECT_THAT(refusal("set", setting("host", {"qos"}, {{"host", host1 + "x"}})), HasSubstr("did you mean"));
    EXPECT_EQ(files(), before);
}

TEST_F(Setting, APathFollowsItsDiskAndNoOtherGetsTheIdentity) {
    connect(host1);
    fs::rename(folder / "a", folder / "b");
    ask("set", setting("disk", {"path=" + (folder / "b").string()}));
    EXPECT_TRUE(is_served(1));

    const std::string other = "path=" + make_image("c");
    EXPECT_THAT(refusal("set", setting("disk", {other})), StartsWith("in_use"));
    EXPECT_THAT(ask("set", setting("disk", {other}, forced))["warnings"].dump(), HasSubstr("is not served"));
    EXPECT_EQ(status_of(1)["state"], "wrong_disk");
}

TEST_F(Setting, WhatAConnectedHostWouldLoseNeedsForce) {
    connect(host1);
    const auto before = files();
    for (const Json& request :
         {setting("disk", {"hosts=" + host2}), setting("disk", {"uuid=" + uuid1}),
          setting("disk", {"nsid=2"}), setting("host", {"dhchap_key=" + plain_key}),
          setting("host", {"nqn=" + host1 + "x"}), setting("subsystem", {"require_authentication=true"}),
          setting("subsystem", {"listeners=[]"}), setting("subsystem", {"nqn=" + nqn + "x"}),
          setting("listener", {"ana.1=inaccessible"}), setting("listener", {"port=4421"}),
          setting("listener", {"subsystems=[]"})}) {
        EXPECT_THAT(refusal("set", request), AllOf(StartsWith("in_use"), HasSubstr(host1))) << request;
    }
    EXPECT_THAT(refusal("unlisten", {{"listener", "0.0.0.0"}}), StartsWith("in_use"));
    EXPECT_THAT(refusal("export", exported("a", {{"hosts", {host2}}, {"only_hosts", true}})),
                StartsWith("in_use"));
    EXPECT_THAT(refusal("export", exported("a", {{"listen", {{{"address", "192.0.2.1"}}}}})),
                StartsWith("in_use"));
    EXPECT_EQ(files(), before);

    ask("set", setting("listener", {"ana.2=inaccessible", "name=all"}));
    EXPECT_THAT(refusal("set", setting("disk", {"ana_group=2"})), StartsWith("in_use"));
    ask("set", setting("disk", {"hosts=" + host1}));
    EXPECT_THAT(ask("set", setting("disk", {"hosts=" + host2}, forced))["effects"].dump(),
                HasSubstr("(connected) loses access"));
}

TEST_F(Setting, AHostGetsLimitsAndKeysAndLosesThem) {
    put_file(folder / "key", sha384_key);
    ask("set", setting("host", {"qos.iops=7", "dhchap_key=" + plain_key,
                                "dhchap_ctrl_key.file=" + (folder / "key").string()}));
    EXPECT_EQ(served().host_limits, (std::map<std::string, target::RateLimits>{{host1, {7, 0}}}));
    EXPECT_EQ(served().hosts.at(host1)->controller_key->reveal(), sha384_key);
    EXPECT_THAT(refusal("set", setting("host", {"dhchap_key"})), HasSubstr(R"(needs "dhchap_key")"));
    ask("set", setting("host", {"qos", "dhchap_key", "dhchap_ctrl_key"}));
    EXPECT_TRUE(served().host_limits.empty() && !served().hosts.at(host1));
}

TEST_F(Setting, ARenamedSubsystemKeepsItsDisksAndItsListeners) {
    ask("export", exported("a", {{"listen", {{{"address", "192.0.2.1"}, {"transport", "tcp"}}}}}));
    const std::string name = nqn + "-new";
    for (const bool changed : {true, false})
        EXPECT_EQ(ask("set", setting("subsystem", {"nqn=" + name}))["changed"], changed);
    start();
    const Json subsystem = ask("status")["subsystems"].at(0);
    EXPECT_EQ(subsystem["nqn"], name);
    EXPECT_EQ(subsystem["listeners"].size(), 2);
    EXPECT_EQ(subsystem["namespaces"][0]["uuid"], uuid);
    EXPECT_EQ(subsystem["namespaces"][0]["state"], "online");
    EXPECT_EQ(ask("deny", {{"subsystem", name}, {"host", host1}})["changed"], true);
}

TEST_F(Setting, ACrashAtAnyStepOfARenamingLeavesTheSubsystemOnce) {
    // The files are written in the order of their names, so both orders are tried.
    for (const auto& [from, to] : {std::pair(nqn, nqn + "z"), {nqn + "z", nqn}}) {
        int steps = 0;
        const ObservedCalls observed([&](std::string_view) {
            const config::Loaded loaded = config::load(config_file);
            EXPECT_TRUE(loaded.ok());
            EXPECT_EQ(loaded.config.subsystems.size(), 1);
            ++steps;
            return 0;
        });
        ask("set", setting("subsystem", {"nqn=" + to}, {{"subsystem", from}}));
        EXPECT_GE(steps, 4);
        EXPECT_EQ(ask("status")["subsystems"].at(0)["nqn"], to);
    }
}

TEST_F(Setting, ARenamingThatFailsAtAnyStepIsUndone) {
    const auto drop_ins = [&] { return backup::SavedConfiguration::of(config::read_sources(config_file)); };
    const backup::SavedConfiguration before = drop_ins();
    int failing = 1;
    for (;; ++failing) {
        int calls = 0;
        const ObservedCalls observed(
            [&](std::string_view call) { return call != "unlink" && ++calls == failing ? EIO : 0; });
        if (refusal("set", setting("subsystem", {"nqn=" + nqn + "z"})) == "no refusal") break;
        EXPECT_EQ(drop_ins(), before) << failing;
    }
    EXPECT_GE(failing, 5);
}

TEST_F(Setting, ARenamingCanBeRepeated) {
    fs::rename(folder / "a", folder / "b");
    Json by_path = setting("disk", {"path=" + (folder / "b").string()},
                           {{"subsystem", nullptr}, {"nsid", nullptr}, {"path", folder / "a"}});
    ask("drain", {{"listener", "0.0.0.0"}});
    EXPECT_THAT(refusal("set", setting("listener", {"address=192.0.2.1"})), HasSubstr("is drained"));
    for (const Json& request : {by_path, setting("disk", {"nsid=7"}), setting("host", {"nqn=" + host1 + "x"}),
                                setting("listener", {"address=192.0.2.1"}, forced)}) {
        for (const bool changed : {true, false})
            EXPECT_EQ(ask("set", request)["changed"], changed) << request;
    }
    EXPECT_THAT(refusal("set", setting("disk", {"nsid=7", "read_only=true"})), StartsWith("not_found"));
    EXPECT_THAT(refusal("set", setting("listener", {"ana"})), StartsWith("not_found"));
}

TEST_F(Setting, AnAddressTakesNoMoreSubsystemsThanTheWildcardHad) {
    ask("export", exported("b", {{"subsystem", nqn + "2"}}));
    ask("set", setting("listener", {"subsystems=" + nqn}));
    ask("export", exported("a", {{"listen", {{{"address", "192.0.2.1"}}}}}));
    EXPECT_EQ(ask("status")["listeners"].at(0)["subsystems"], Json{nqn});
}

TEST_F(Setting, AnAddressReplacesTheWildcardForEverySubsystem) {
    ask("export", exported("b", {{"subsystem", nqn + "2"}}));
    ask("export", exported("a", {{"listen", {{{"address", "192.0.2.1"}}}}}));
    const Json status = ask("status");
    for (const Json& subsystem : status["subsystems"])
        EXPECT_EQ(subsystem["listeners"], Json{"192.0.2.1:4420"});

    EXPECT_EQ(ask("unlisten", {{"listener", "192.0.2.1"}})["changed"], true);
    EXPECT_EQ(ask("unlisten", {{"listener", "192.0.2.1"}})["changed"], false);
    EXPECT_THAT(ask("status")["listeners"], IsEmpty());
}

TEST_F(Setting, ADiskForOnlyOneHostIsNeverShownToTheOthers) {
    daemon->plane.on_apply = [&] {
        if (!given(2)) return;
        EXPECT_EQ(given(2)->hosts,
                  (std::map<std::string, target::Access>{{host2, target::Access::read_write}}));
    };
    const Json request = exported("b", {{"hosts", {host2}}, {"only_hosts", true}});
    ask("export", request);
    EXPECT_TRUE(is_served(2));
    EXPECT_EQ(ask("export", request)["changed"], false);
}

TEST_F(Setting, AHostIsDeniedEverywhereWhicheverFileListsIt) {
    const Json own{{"nqn", nqn + "2"}, {"allow_any_host", true}, {"hosts", {{{"nqn", host1}}}}};
    put_file(config_file, Json{{"subsystems", {own}}}.dump());
    ask("reload");
    put_file(config_file, contents_of(config_file) + " // an editor has it open");
    connect(host1);
    const Json everywhere{{"host", host1}, {"all", true}};
    const auto admitting = [&] {
        return std::ranges::count_if(daemon->plane.settings.subsystems,
                                     [](const auto& each) { return each.admits(host1); });
    };
    daemon->plane.held_write = {nqn + "2", host1};
    EXPECT_THAT(refusal("deny", everywhere), StartsWith("in_flight"));
    daemon->plane.land_held_write();
    EXPECT_EQ(ask("deny", everywhere)["changed"], false);
    EXPECT_EQ(admitting(), 0);
    EXPECT_EQ(ask("deny", {{"subsystem", nqn + "2"}, {"host", host1}})["changed"], false);

    start();
    EXPECT_EQ(admitting(), 0);
    EXPECT_EQ(ask("status")["denied_hosts"], Json{host1});
    EXPECT_EQ(ask("status")["subsystems"][0]["hosts"][0]["denied"], true);
    EXPECT_THAT(refusal("allow", {{"subsystem", nqn}, {"host", host1}}), HasSubstr("allow HOST --all"));
    ask("allow", everywhere);
    EXPECT_EQ(admitting(), 2);

    put_file(config_file, Json{{"denied_hosts", {host1}}}.dump());
    ask("reload");
    EXPECT_THAT(refusal("allow", everywhere), StartsWith("not_ours"));
}

TEST_F(Setting, ADryRunSaysWhatWouldChangeAndChangesNothing) {
    ask("export", exported("off"));
    ask("disable", named(2));
    make_image("off");
    connect(host1);
    pass(5s);
    const auto before = files();
    const Json status = ask("status")["subsystems"];
    for (auto [command, arguments] : std::vector<std::pair<std::string, Json>>{
             {"export", exported("b")},
             {"unexport", named(1, forced)},
             {"allow", {{"subsystem", nqn}, {"any_host", true}}},
             {"deny", {{"subsystem", nqn}, {"host", host1}}},
             {"deny", {{"all", true}, {"host", host1}}},
             {"set", setting("disk", {"qos.iops=1"})},
             {"unlisten", {{"listener", "0.0.0.0"}, {"force", true}}},
             {"disable", named(1)},
             {"enable", named(2)},
             {"enable", {{"all", true}}},
             {"adopt", named(2, {{"identity", "keep"}})},
             {"adopt", named(2, {{"identity", "new"}, {"force", true}})},
             {"adopt", {{"all", true}, {"force", true}}},
             {"drain", {{"listener", "0.0.0.0"}, {"force", true}}},
             {"disconnect", {{"host", host1}}}}) {
        arguments["dry_run"] = true;
        const Json result = ask(command, arguments);
        EXPECT_TRUE(result["changed"] == true && result["dry_run"] == true && !result["effects"].empty())
            << command << result;
    }
    EXPECT_THAT(refusal("unexport", named(1, {{"dry_run", true}})), StartsWith("in_use"));
    EXPECT_EQ(ask("export", exported("a", {{"dry_run", true}}))["changed"], false);
    pass(5s);
    EXPECT_EQ(files(), before);
    EXPECT_EQ(ask("status")["subsystems"], status);
}

TEST_F(Setting, ARepeatChangesNothingAlsoInTheAdministratorsFile) {
    fs::remove_all(folder / "config.d");
    put_file(folder / "key", plain_key);
    const Json host{{"nqn", host1}, {"dhchap_key", {{"file", folder / "key"}}}};
    configure({file_disk(1, "a", {{"size", nullptr}, {"qos", {{"iops", 5}}}})}, {{"hosts", {host}}});
    start();
    EXPECT_EQ(ask("export", exported("a", {{"hosts", {host1}},
                                           {"dhchap_key", plain_key},
                                           {"block_size", 512},
                                           {"listen", {{{"address", "192.0.2.1"}}}}}))["changed"],
              false);
    EXPECT_EQ(ask("allow", {{"subsystem", nqn}, {"host", host1}, {"dhchap_key", plain_key}})["changed"],
              false);
    EXPECT_EQ(ask("set", setting("disk", {"qos.iops=5", "hosts"}))["changed"], false);
    EXPECT_EQ(ask("set", setting("host", {"dhchap_key=" + plain_key}))["changed"], false);
    EXPECT_THAT(refusal("set", setting("disk", {"qos.iops=6"})), StartsWith("not_ours"));
    EXPECT_THAT(refusal("allow", {{"subsystem", nqn}, {"host", host1}, {"dhchap_key", sha384_key}}),
                StartsWith("not_ours"));
    EXPECT_THAT(refusal("unlisten", {{"listener", "a"}}), StartsWith("not_ours"));
}

TEST_F(Setting, HealthWarnsOfWhatWasLeftBehindAndStaysHealthy) {
    const auto warnings = [&] {
        const Json health = ask("health");
        EXPECT_EQ(health["healthy"], true);
        return health["warnings"].get<std::vector<std::string>>();
    };
    put_file(folder / "key", plain_key);
    ask("set", setting("host", {"dhchap_key.file=" + (folder / "key").string()}));
    EXPECT_THAT(warnings(), IsEmpty());
    fs::rename(folder / "key", folder / "gone");
    EXPECT_THAT(warnings(), Contains(AllOf(HasSubstr("next start"), HasSubstr("dhchap_key"))));
    fs::rename(folder / "gone", folder / "key");
    put_file(config_file, "{");
    EXPECT_THAT(warnings(), Contains(AllOf(HasSubstr("next start"), HasSubstr("line 1"))));
    put_file(config_file, "{} // valid, and not reloaded");
    EXPECT_THAT(warnings(), IsEmpty());

    ask("drain", {{"listener", "0.0.0.0"}});
    ask("disable", named(1));
    EXPECT_THAT(warnings(), ::testing::ElementsAre(HasSubstr("is drained"), HasSubstr("disabled")));
}

TEST_F(Setting, HealthWarnsOfAnIdentityThatTheStateHasGivenAway) {
    fs::remove_all(folder / "config.d");
    configure({file_disk(1, "a")});
    start();
    configure({file_disk(1, "a"), file_disk(2, "b", {{"uuid", status_of(1)["uuid"]}})});
    EXPECT_THAT(ask("health")["warnings"].dump(), HasSubstr("would share"));
}

TEST(DefaultNqn, HasTheDisksNameAndARandomPart) {
    SeededRandom random;
    for (const auto& [path, name] :
         {std::pair("/dev/vg0/db", "db"),
          {"/srv/My VM (2).img", "my-vm-2"},
          {"/srv/\xc3\xa9.img", "disk"},
          {"/dev/disk/by-id/nvme-eui.0025385b01234567890", "nvme-eui-0025385b0123456"},
          {"0000:5e:00.0", "ssd-0000-5e-00-0"}}) {
        const std::string made = control::default_nqn(path, random);
        EXPECT_THAT(made, ::testing::MatchesRegex(std::string("nqn.2026-12.local.nvmeofd:") + name +
                                                  "-[0-9a-f]{12}"));
        EXPECT_EQ(config::nqn_warning(made), "");
        EXPECT_NE(made, control::default_nqn(path, random));
    }
}

}  // namespace
}  // namespace nvmeofd::test
