#include "daemon/control/export_id.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::test {
namespace {

/// Purging the package deletes the drop-ins and keeps the state.
class LostDropIns : public Rig {
protected:
    void SetUp() override {
        put_file(config_file, "{}");
        start();
    }

    void purge() {
        fs::remove_all(folder / "config.d");
        start();
    }

    Json exported(const std::string& name, Json more = Json::object()) {
        more["path"] = folder / name;
        return ask("export", more);
    }

    static Json identity_in(const Json& result) {
        return {result["subsystem"], result["nsid"], result["uuid"], result["block_size"]};
    }
};

TEST_F(LostDropIns, AnExportGivesTheDiskBackWhatHostsKnowItBy) {
    const Json first = exported("a", {{"size", "1MiB"}, {"nsid", 5}, {"block_size", 4096}});
    const Json before = ask("status")["subsystems"][0];
    purge();
    fs::rename(folder / "a", folder / "renamed");
    const Json again = exported("renamed");
    EXPECT_EQ(identity_in(again), identity_in(first));
    EXPECT_THAT(again["warnings"].dump(), Not(HasSubstr("NSID")));
    const Json after = ask("status")["subsystems"][0];
    EXPECT_EQ(after["serial"], before["serial"]);
    EXPECT_EQ(after["namespaces"][0]["nguid"], before["namespaces"][0]["nguid"]);
}

TEST_F(LostDropIns, DisksReturnToTheirOwnNsidsInAnyOrder) {
    const Json first = exported("a", {{"size", "1MiB"}, {"subsystem", nqn}});
    const Json second = exported("b", {{"size", "1MiB"}, {"subsystem", nqn}});
    purge();
    EXPECT_EQ(identity_in(exported("b", {{"subsystem", nqn}})), identity_in(second));
    EXPECT_EQ(identity_in(exported("a", {{"subsystem", nqn}})), identity_in(first));
}

TEST_F(LostDropIns, ADiskJoinsAConfiguredSubsystemOnlyWhenAsked) {
    exported("a", {{"size", "1MiB"}, {"subsystem", nqn}});
    const Json first = exported("b", {{"size", "1MiB"}, {"subsystem", nqn}});
    purge();
    exported("a", {{"allow_any_host", true}});
    const Json again = exported("b");
    EXPECT_NE(again["subsystem"], nqn);
    EXPECT_EQ(again["uuid"], first["uuid"]);
    EXPECT_THAT(again["warnings"].dump(), HasSubstr("was namespace 2 of"));
}

TEST_F(LostDropIns, AnotherDiskOrAnotherBlockSizeGetsANewIdentity) {
    const Json replaced = exported("a", {{"size", "1MiB"}});
    const Json missing = exported("b", {{"size", "1MiB"}});
    const Json reformatted = exported("c", {{"size", "1MiB"}, {"block_size", 512}});
    const Json unexported = exported("d", {{"size", "1MiB"}});
    ask("unexport", {{"path", folder / "d"}});
    purge();
    fs::rename(make_image("other"), folder / "a");
    fs::rename(folder / "b", folder / "elsewhere");
    EXPECT_NE(exported("a")["uuid"], replaced["uuid"]);
    EXPECT_NE(exported("b", {{"size", "1MiB"}})["uuid"], missing["uuid"]);
    EXPECT_NE(exported("c", {{"block_size", 4096}})["uuid"], reformatted["uuid"]);
    EXPECT_NE(exported("d")["uuid"], unexported["uuid"]);
}

TEST_F(LostDropIns, AnExportOfABusyDiskLeavesItsIdentityForTheNextTry) {
    const Json first = exported("a", {{"size", "1MiB"}});
    purge();
    std::optional<storage::OpenedDisk> rival;
    daemon->plane.on_apply = [&] {
        if (!rival) rival = storage::open_file(folder / "a");
    };
    EXPECT_THAT(refusal("export", {{"path", folder / "a"}}), HasSubstr("cannot be served"));
    daemon->plane.on_apply = nullptr;
    rival.reset();
    pass(1s);
    start();
    EXPECT_EQ(identity_in(exported("a")), identity_in(first));
}

TEST_F(LostDropIns, AFailedExportIntoAnotherSubsystemLeavesTheDiskInItsOwn) {
    const Json first = exported("a", {{"size", "1MiB"}});
    const Json serial = ask("status")["subsystems"][0]["serial"];
    purge();
    fs::remove(state_file);
    put_file(state_file / "obstacle", "");
    EXPECT_THAT(refusal("export", {{"path", folder / "a"}, {"subsystem", nqn}}),
                HasSubstr("state directory"));
    fs::remove_all(state_file);
    pass(10s);
    EXPECT_EQ(identity_in(exported("a")), identity_in(first));
    EXPECT_EQ(ask("status")["subsystems"][0]["serial"], serial);
}

/// For a device that was served at /dev/old with blocks of 512 bytes, under the fingerprint `stored`.
bool gets_its_identity(const std::string& stored, const storage::Fingerprint& found,
                       const std::string& path = "/dev/old", uint32_t block_size = 512) {
    state::State state;
    state.disks[{nqn, 1}] = {
        .type = "block", .location = "/dev/old", .fingerprint = stored, .block_size = 512};
    const config::Namespace wanted{
        .type = config::NamespaceType::block, .path = path, .block_size = block_size};
    return control::find_earlier_export({}, state, wanted, found).has_value();
}

TEST(EarlierExport, IsNotFoundByAPathHoweverDeep) {
    for (const char* key : {"path:/dev/old", "loop:0:path:/srv/a", "partition:1:loop:0:path:/srv/a"})
        EXPECT_FALSE(gets_its_identity(key, {key})) << key;
    for (const char* key : {"wwid:1", "loop:0:file:12:1.0@loop:0:path:/srv/a"})
        EXPECT_TRUE(gets_its_identity(key, {key}, "/dev/new")) << key;
}

TEST(EarlierExport, IsFoundByAFingerprintThatCopiesShareOnlyAtItsOwnPath) {
    const storage::Fingerprint found{.key = "dm:CRYPT-1@wwid:2", .earlier_key = "dm:CRYPT-1"};
    EXPECT_TRUE(gets_its_identity("dm:CRYPT-1", found));
    EXPECT_FALSE(gets_its_identity("dm:CRYPT-1", found, "/dev/copy"));
}

TEST(EarlierExport, IsNotThatOfADriveWithLargerBlocksNow) {
    EXPECT_FALSE(gets_its_identity("wwid:1", {"wwid:1"}, "/dev/old", 4096));
}

}  // namespace
}  // namespace nvmeofd::test
