#include "config/values.hpp"
#include "core/storage/fingerprint.hpp"
#include "daemon/state/formats.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::test {
namespace {

class Identity : public Rig {
protected:
    void swap_names(const std::string& one, const std::string& other) const {
        fs::rename(folder / one, folder / "aside");
        fs::rename(folder / other, folder / one);
        fs::rename(folder / "aside", folder / other);
    }
};

TEST(SsdIdentity, FollowsItsSerialBetweenTheDriversAndNeverATwin) {
    using config::NamespaceType;
    const config::Namespace block{.nsid = 1, .type = NamespaceType::block, .path = "/dev/nvme0n1"};
    const config::Namespace nvme{.nsid = 1, .type = NamespaceType::nvme, .ssd = {"0000:5e:00.0"}};
    const storage::Fingerprint by_driver = storage::fingerprint_ssd("Model", "S1", 1, "eui.01");
    const storage::Fingerprint twin = storage::fingerprint_ssd("Model", "S2", 1, "eui.01");
    const storage::Fingerprint by_kernel{.key = "wwid:eui.01", .ssd_key = by_driver.key};
    const state::NamespaceId id{nqn, 1};
    SeededRandom random;
    state::State stored;
    stored.put(id, state::describe_disk(block, nullptr, by_kernel, {.size = MiB}, random));
    stored = state::decode_state(state::encode(stored));
    const state::State before = stored;

    EXPECT_FALSE(state::is_same_disk(nvme, stored.find(id), twin));
    EXPECT_TRUE(state::is_same_disk(nvme, stored.find(id), by_driver));
    state::upgrade_fingerprints(stored, id, nvme, by_driver, MiB);
    EXPECT_EQ(stored.find(id)->fingerprint, by_driver.key);
    EXPECT_FALSE(state::is_same_disk(block, stored.find(id), {.key = "wwid:eui.01", .ssd_key = twin.key}));
    state::upgrade_fingerprints(stored, id, block, by_kernel, MiB);
    EXPECT_EQ(stored, before);
}

TEST_F(Identity, IsStoredBeforeHostsSeeItAndOutlastsAKill) {
    configure({});
    start();
    daemon->plane.on_apply = [&] {
        if (!given(1)) return;
        EXPECT_THAT(contents_of(state_file), HasSubstr(config::hex_text(given(1)->identity.uuid)));
    };
    configure({file_disk(1, "a"), memory_disk(2, "null")});
    ask("reload");
    const Json before = ask("status")["subsystems"];
    EXPECT_NE(status_of(1)["uuid"], status_of(2)["uuid"]);

    start();
    EXPECT_EQ(ask("status")["subsystems"], before);
}

TEST_F(Identity, TwoServersWithOneConfigurationDiffer) {
    configure({file_disk(1, "a")});
    start();
    const Json first = ask("status")["subsystems"][0];
    fs::remove_all(folder / "state");
    start();
    EXPECT_NE(ask("status")["subsystems"][0]["serial"], first["serial"]);
    EXPECT_NE(status_of(1)["uuid"], first["namespaces"][0]["uuid"]);
}

TEST_F(Identity, SwappedDisksStayOfflineUntilThePathsAreCorrected) {
    configure({file_disk(1, "a"), file_disk(2, "b")});
    start();
    const target::Identity first = given(1)->identity;
    swap_names("a", "b");
    start();
    pass(1min);
    for (const uint32_t nsid : {1, 2}) {
        EXPECT_EQ(status_of(nsid)["state"], "wrong_disk");
        EXPECT_THAT(status_of(nsid)["problem"].dump(),
                    HasSubstr(fmt::format("belongs to namespace {}", 3 - nsid)));
        EXPECT_TRUE(given(nsid) && !is_served(nsid));
    }

    connect(host1);
    configure({file_disk(1, "b"), file_disk(2, "a")});
    ask("reload");
    ASSERT_TRUE(is_served(1) && is_served(2));
    EXPECT_EQ(given(1)->identity, first);
}

TEST_F(Identity, APathThatLeadsToADiskInUseIsAWrongDiskWhicheverOpensFirst) {
    configure({file_disk(1, "a"), file_disk(2, "b")});
    start();
    fs::remove(folder / "a");
    fs::create_symlink(folder / "b", folder / "a");
    start();
    pass(1min);
    EXPECT_TRUE(is_served(2));
    EXPECT_EQ(status_of(1)["state"], "wrong_disk");
    EXPECT_THAT(status_of(1)["problem"].dump(), HasSubstr("belongs to namespace 2"));
}

TEST_F(Identity, ANewNamespaceDoesNotTakeADiskThatAnotherAwaits) {
    configure({file_disk(1, "a")});
    start();
    fs::rename(folder / "a", folder / "b");
    configure({file_disk(1, "a"), file_disk(2, "b")});
    start();
    EXPECT_EQ(status_of(2)["state"], "wrong_disk");
    EXPECT_FALSE(given(2));
}

TEST_F(Identity, AFileThatWasServedIsAwaitedAndStaysListed) {
    configure({file_disk(1, "a")});
    start();
    const target::Identity identity = given(1)->identity;
    fs::rename(folder / "a", folder / "unmounted");
    start();
    ask("reload");
    pass(1min);
    EXPECT_FALSE(fs::exists(folder / "a"));
    EXPECT_EQ(status_of(1)["state"], "waiting");
    ASSERT_TRUE(given(1));
    EXPECT_EQ(given(1)->geometry.size, MiB);

    fs::rename(folder / "unmounted", folder / "a");
    pass(2s);
    ASSERT_TRUE(is_served(1));
    EXPECT_EQ(given(1)->identity, identity);
}

TEST_F(Identity, AStartOnTheWrongFileForgetsNothing) {
    configure({file_disk(1, "a"), file_disk(2, "b")});
    start();
    given(1)->store->save(reserved_by(host1));
    pass(1ms);
    const target::Identity first = given(1)->identity;
    const target::Identity second = given(2)->identity;

    configure({file_disk(1, "mistake")});
    start();
    EXPECT_NE(given(1)->identity, first);
    EXPECT_EQ(given(1)->record, target::NamespaceRecord{});

    fs::rename(folder / "a", folder / "unmounted");
    configure({file_disk(1, "a"), file_disk(2, "b")});
    start();
    EXPECT_FALSE(fs::exists(folder / "a"));
    fs::rename(folder / "unmounted", folder / "a");
    pass(2s);
    EXPECT_EQ(given(1)->identity, first);
    EXPECT_EQ(given(1)->record, reserved_by(host1));
    EXPECT_EQ(given(2)->identity, second);
}

TEST_F(Identity, ComesBackWithANamespaceThatWasRemoved) {
    configure({file_disk(1, "a")});
    start();
    const target::Identity identity = given(1)->identity;
    configure({});
    ask("reload");
    configure({file_disk(1, "a")});
    ask("reload");
    EXPECT_EQ(given(1)->identity, identity);

    configure({});
    ask("reload");
    make_image("a");
    configure({file_disk(1, "a")});
    ask("reload");
    ASSERT_TRUE(is_served(1));
    EXPECT_NE(given(1)->identity, identity);
}

TEST_F(Identity, OneThatIsConfiguredDoesNotPassToAnotherDisk) {
    const Json pinned{{"uuid", uuid1}};
    configure({file_disk(1, "a", pinned)});
    start();
    make_image("b");
    for (const uint32_t nsid : {1, 2}) {
        configure({file_disk(nsid, "b", pinned)});
        ask("reload");
        EXPECT_EQ(status_of(nsid)["state"], "wrong_disk");
    }

    configure({file_disk(2, "b")});
    ask("reload");
    EXPECT_TRUE(is_served(2));
    configure({file_disk(3, "b", pinned)});
    ask("reload");
    EXPECT_EQ(status_of(3)["state"], "wrong_disk");

    configure({file_disk(3, "a", pinned)});
    ask("reload");
    EXPECT_TRUE(is_served(3));
    EXPECT_EQ(status_of(3)["uuid"], uuid1);
}

TEST_F(Identity, ARamDiskKeepsItForAsLongAsItsContents) {
    configure({memory_disk(1, "ram")});
    start();
    const target::Identity identity = given(1)->identity;
    start();
    EXPECT_EQ(given(1)->identity, identity);

    descriptors.kept.clear();
    start();
    EXPECT_NE(given(1)->identity, identity);
    EXPECT_EQ(descriptors.kept.size(), 1U);
}

TEST_F(Identity, ContentsThatAreLostUnderItAreLogged) {
    configure({file_disk(1, "a"), {{"nsid", 2}, {"type", "ram"}, {"size", "1MiB"}, {"uuid", uuid1}}});
    start();
    start();
    EXPECT_THAT(logged, Not(HasSubstr("lost")));

    fs::resize_file(folder / "a", MiB / 2);
    descriptors.kept.clear();
    start();
    EXPECT_THAT(logged, HasSubstr("has shrunk from 1 MiB to 512 KiB"));
    EXPECT_THAT(logged, HasSubstr("a ram disk has lost its contents"));
}

TEST_F(Identity, AnAdoptedCopyKeepsItAndTheReservations) {
    configure({file_disk(1, "a")});
    start();
    given(1)->store->save(reserved_by(host1));
    const target::Identity identity = given(1)->identity;
    const Json keep = named(1, {{"identity", "keep"}});

    make_image("a", MiB / 2);
    pass(2s);
    EXPECT_EQ(status_of(1)["state"], "wrong_disk");
    EXPECT_THAT(refusal("adopt", keep), HasSubstr("finish the copy"));

    make_image("a");
    EXPECT_EQ(ask("adopt", keep)["state"], "online");
    EXPECT_EQ(ask("adopt", keep)["changed"], false);
    start();
    ASSERT_TRUE(is_served(1));
    EXPECT_EQ(given(1)->identity, identity);
    EXPECT_EQ(given(1)->record, reserved_by(host1));
}

TEST_F(Identity, AnAdoptedReplacementGetsANewOne) {
    configure({file_disk(1, "a"), file_disk(2, "b", {{"uuid", uuid1}})});
    start();
    ask("export", named(3, {{"path", make_image("c")}}));
    connect(host1);
    for (const auto& [nsid, name] : {std::pair(1U, "a"), std::pair(3U, "c")}) {
        given(nsid)->store->save(reserved_by(host1));
        const target::Identity old = given(nsid)->identity;
        make_image(name);
        pass(2s);
        EXPECT_THAT(refusal("adopt", named(nsid, {{"identity", "new"}})), HasSubstr("in_use"));
        ask("adopt", named(nsid, {{"identity", "new"}, {"force", true}}));
        ASSERT_TRUE(is_served(nsid));
        EXPECT_NE(given(nsid)->identity, old);
        EXPECT_EQ(given(nsid)->record, target::NamespaceRecord{});
    }
    EXPECT_THAT(refusal("adopt", named(2, {{"identity", "new"}, {"force", true}})), HasSubstr("not_ours"));

    const target::Identity adopted = given(3)->identity;
    start();
    EXPECT_EQ(given(3)->identity, adopted);
}

TEST_F(Identity, ThePrintedConfigurationCarriesItToAnotherServer) {
    configure({file_disk(1, "a"), memory_disk(2, "null")});
    start();
    const Json before = ask("status")["subsystems"];
    put_file(config_file, ask("config")["text"]);
    connect(host1);
    EXPECT_EQ(ask("reload", {{"dry_run", true}})["needs_force"], false);

    fs::remove_all(folder / "state");
    start();
    EXPECT_EQ(ask("status")["subsystems"], before);
}

}  // namespace
}  // namespace nvmeofd::test
