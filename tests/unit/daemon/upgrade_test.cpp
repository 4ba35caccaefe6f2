// Fingerprints that release 0.1 stored.
#include "daemon/state/formats.hpp"
#include "daemon/state/identity.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::test {
namespace {

class FingerprintUpgrade : public Rig {
protected:
    void SetUp() override {
        configure({file_disk(1, "a")});
        start();
        identity = given(1)->identity;
        present = stored().fingerprint;
        if (present.starts_with("path:")) GTEST_SKIP() << "NOT RUN: no birth times in " << folder;
    }

    state::KnownDisk stored() const { return directory.load().disks.at({nqn, 1}); }

    /// Stops the daemon, and changes what it has stored.
    void store(const std::string& fingerprint, const std::string& earlier = "") {
        daemon.reset();
        state::State all = directory.load();
        all.disks.at({nqn, 1}).fingerprint = fingerprint;
        all.disks.at({nqn, 1}).earlier_fingerprint = earlier;
        directory.save(all);
    }

    std::string inode_key() const { return present.substr(0, present.find('@')); }

    const state::Directory directory{folder / "state"};
    target::Identity identity;
    std::string present;
};

TEST_F(FingerprintUpgrade, HappensInPlaceAndLeavesTheOldKeyForADowngrade) {
    store(inode_key());
    start();
    ASSERT_TRUE(is_served(1));
    EXPECT_EQ(given(1)->identity, identity);
    EXPECT_EQ(stored().fingerprint, present);
    EXPECT_TRUE(directory.load().former.empty());
    EXPECT_EQ(Json::parse(contents_of(state_file))["content"]["namespaces"][0]["fingerprint"], inode_key());
}

TEST_F(FingerprintUpgrade, NeedsNoRoomInTheStateDirectory) {
    store(inode_key());
    {
        const NoRoom full;
        start();
    }
    EXPECT_TRUE(is_served(1));
    pass(3s);
    EXPECT_EQ(stored().fingerprint, present);
}

TEST_F(FingerprintUpgrade, LeavesADiskWithItsOwnerUntilThen) {
    store(inode_key());
    fs::rename(folder / "a", folder / "b");
    configure({file_disk(1, "a"), file_disk(2, "b")});
    start();
    EXPECT_EQ(status_of(2)["state"], "wrong_disk");
}

TEST_F(FingerprintUpgrade, HappensOnlyOnce) {
    store(inode_key() + "@dm:LVM-origin", inode_key());
    start();
    EXPECT_EQ(status_of(1)["state"], "wrong_disk");
}

TEST(AmbiguousFingerprint, IsUpgradedOnlyAtTheSamePathAndSize) {
    const storage::Fingerprint found{
        .key = "mdadm:1", .earlier_key = "md:0", .earlier_key_is_ambiguous = true};
    const auto is_recognised = [&](const std::string& path, uint64_t size) {
        const config::Namespace wanted{.type = config::NamespaceType::block, .path = path};
        state::State all;
        all.put({nqn, 1}, {.type = "block",
                           .location = "/dev/md1",
                           .fingerprint = "md:0",
                           .block_size = 4096,
                           .size = GiB});
        state::upgrade_fingerprints(all, {nqn, 1}, wanted, found, size);
        return state::is_same_disk(wanted, all.find({nqn, 1}), found);
    };
    EXPECT_TRUE(is_recognised("/dev/md1", GiB));
    EXPECT_TRUE(is_recognised("/dev/md1", GiB + 512));
    EXPECT_FALSE(is_recognised("/dev/md2", GiB));
    EXPECT_FALSE(is_recognised("/dev/md1", 2 * GiB));
}

TEST(LaterMembers, OfVersion1AreReadAndWritten) {
    const std::string text = contents_of(samples.parent_path() / "version-1-later-members/state.json");
    const state::State all = state::decode_state(text);
    EXPECT_EQ(all.disks.at({nqn, 2}).fingerprint, "file:12:1798199224.000000001@dm:LVM-abc");
    EXPECT_EQ(all.disks.at({nqn, 2}).earlier_fingerprint, "file:12:1798199224.000000001");
    EXPECT_EQ(all.vacated, (std::set<state::NamespaceId>{{nqn, 1}}));
    EXPECT_EQ(state::encode(all), text);
}

}  // namespace
}  // namespace nvmeofd::test
