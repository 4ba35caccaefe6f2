// What belongs to a disk stays with it, whatever becomes of its path and its NSID.
#include <future>

#include "tests/unit/daemon/rig.hpp"
#include "tests/unit/daemon/system_calls.hpp"

namespace nvmeofd::test {
namespace {

class BackingDisks : public Rig {
protected:
    const Json pinned{{"uuid", uuid1}};

    void reload_with(const std::vector<Json>& namespaces) {
        configure(namespaces);
        ask("reload");
        pass(2s);
    }
};

TEST_F(BackingDisks, AnExportedFileIsNotCreatedAgainWhenTheStateIsLost) {
    configure({});
    start();
    ask("export", named(1, {{"path", folder / "a"}, {"size", "8MiB"}}));
    const Json uuid = status_of(1)["uuid"];
    daemon.reset();
    fs::rename(folder / "a", folder / "unmounted");
    fs::remove_all(folder / "state");

    start();
    pass(5s);
    EXPECT_FALSE(fs::exists(folder / "a"));
    EXPECT_EQ(status_of(1)["state"], "waiting");
    EXPECT_THAT(status_of(1)["problem"].dump(), HasSubstr("`nvmeofctl unexport`"));

    fs::rename(folder / "unmounted", folder / "a");
    pass(2s);
    EXPECT_TRUE(is_served(1));
    EXPECT_EQ(status_of(1)["uuid"], uuid);
}

TEST_F(BackingDisks, ABlankDiskUnderAConfiguredIdentityIsServedWithAWarning) {
    for (Json disk : {file_disk(1, "a"), memory_disk(1, "ram")}) {
        disk.merge_patch(pinned);
        configure({disk});
        fs::remove_all(folder / "state");
        logged.clear();
        start();
        EXPECT_TRUE(is_served(1));
        EXPECT_THAT(logged, HasSubstr("is blank, and is served under the configured identity"));
        logged.clear();
        start();
        EXPECT_THAT(logged, Not(HasSubstr("blank")));
    }
}

TEST_F(BackingDisks, AFlushThatFailsOnTheWayToAnotherNsidCounts) {
    configure({file_disk(1, "a", pinned)});
    start();
    {
        const ObservedCalls faults([](std::string_view call) { return call == "fdatasync" ? EIO : 0; });
        reload_with({file_disk(2, "a", pinned)});
    }
    EXPECT_EQ(status_of(2)["flush_failed"], true);
    ASSERT_TRUE(is_served(2));
    EXPECT_TRUE(given(2)->disk->flush_failed());
}

TEST_F(BackingDisks, AFailedFlushFollowsTheDiskUntilItIsEnabled) {
    configure({file_disk(1, "a"), file_disk(3, "b")});
    start();
    given(1)->disk->mark_flush_failed();
    pass(2s);
    reload_with({file_disk(2, "a"), file_disk(3, "b")});
    start();
    EXPECT_EQ(status_of(2)["flush_failed"], true);
    EXPECT_EQ(status_of(3)["flush_failed"], false);

    ask("enable", named(2));
    EXPECT_EQ(status_of(2)["flush_failed"], false);
    reload_with({file_disk(1, "a")});
    EXPECT_EQ(status_of(1)["flush_failed"], false);
}

TEST_F(BackingDisks, ADisabledDiskStaysClosedUnderAnotherNsid) {
    configure({file_disk(1, "a", pinned), file_disk(2, "b")});
    start();
    ask("disable", named(1));
    ask("disable", named(2));
    reload_with({file_disk(2, "c"), file_disk(3, "a", pinned), file_disk(4, "b")});
    EXPECT_EQ(status_of(2)["state"], "online");
    for (const uint32_t nsid : {3, 4}) {
        EXPECT_EQ(status_of(nsid)["state"], "disabled");
        ask("enable", named(nsid));
        ask("reload");
        EXPECT_TRUE(is_served(nsid));
    }
}

TEST_F(BackingDisks, ADisabledDiskIsNotMistakenForTheOneThatHadItsNsid) {
    configure({file_disk(1, "a"), file_disk(2, "b")});
    start();
    ask("disable", named(1));
    reload_with({file_disk(2, "a"), file_disk(3, "b")});
    start();
    EXPECT_EQ(status_of(2)["state"], "disabled");
    EXPECT_EQ(status_of(3)["state"], "online");

    reload_with({file_disk(3, "b"), file_disk(4, "a")});
    EXPECT_EQ(status_of(3)["state"], "online");
    EXPECT_EQ(status_of(4)["state"], "disabled");
    EXPECT_EQ(ask("enable", named(4))["state"], "online");
}

TEST_F(BackingDisks, ARecordThatIsWrittenAsTheNsidChangesIsExpectedFromThenOn) {
    configure({file_disk(1, "a", pinned)});
    start();
    const auto store = given(1)->store;
    reload_with({file_disk(2, "a", pinned)});
    store->save(reserved_by(host1));
    pass(1s);
    fs::remove(daemon->state_store.directory()->record_file(given(2)->identity));
    start();
    EXPECT_THAT(status_of(2)["problem"].dump(), HasSubstr("is missing"));
}

TEST_F(BackingDisks, EveryNsidThatWasServedStaysKnown) {
    configure({file_disk(1, "a"), file_disk(2, "b", pinned)});
    start();
    reload_with({file_disk(3, "b", pinned)});
    put_file(config_file, "{}");
    ask("reload");
    start();
    for (const uint32_t nsid : {1, 2, 3, 4})
        EXPECT_EQ(daemon->state_store.current().has_used({nqn, nsid}), nsid < 4);
}

TEST_F(BackingDisks, AFileThatIsMovedKeepsServingAndSaysThatItsPathIsStale) {
    configure({file_disk(1, "a")});
    start();
    const storage::Disk* disk = given(1)->disk.get();
    const auto expect_served = [&](const ::testing::Matcher<std::string>& problem) {
        pass(5s);
        EXPECT_EQ(status_of(1)["state"], "online");
        EXPECT_EQ(given(1)->disk.get(), disk);
        EXPECT_THAT(status_of(1)["problem"].dump(), problem);
    };
    fs::rename(folder / "a", folder / "b");
    expect_served(HasSubstr("no longer leads to"));
    make_image("a");
    expect_served(HasSubstr("no longer leads to"));

    connect(host1);
    configure({file_disk(1, "b")});
    ask("reload");
    expect_served("null");

    fs::remove(folder / "b");
    pass(2s);
    EXPECT_EQ(status_of(1)["state"], "waiting");
}

TEST_F(BackingDisks, OnlyTheDescriptorsOfRamDisksAreDropped) {
    for (const char* name : {"tcp1-conn", "ram2-later", "ram1-0123456789abcdef-1-00"})
        descriptors.keep(name, storage::create_ram(name));
    configure({});
    start();
    using ::testing::Key;
    EXPECT_THAT(descriptors.kept, ::testing::ElementsAre(Key("ram2-later"), Key("tcp1-conn")));
}

TEST_F(BackingDisks, AnSsdThatIsRefusedIsTriedLessAndLessOften) {
    const std::string host_bridge = "0000:00:00.0";
    if (!fs::exists("/sys/bus/pci/devices/" + host_bridge)) GTEST_SKIP() << "NOT RUN: this needs a PCI bus";
    configure({{{"nsid", 1}, {"type", "nvme"}, {"pci_address", host_bridge}}});
    start();
    ASSERT_EQ(status_of(1)["state"], "failed");
    std::set<Time> tries;
    for (int second = 0; second < 3600; ++second) {
        tries.insert(daemon->service.exports.disks().find({nqn, 1})->due());
        pass(1s);
    }
    EXPECT_THAT(tries.size(), ::testing::AllOf(::testing::Ge(12), ::testing::Le(20)));
}

TEST_F(BackingDisks, AReloadDoesNotWaitForARamDiskThatIsBeingHandedToTheStore) {
    struct SlowStore final : disks::DescriptorStore {
        std::multimap<std::string, FileDescriptor> inherit(std::string_view) override { return {}; }
        void keep(const std::string&, const FileDescriptor&) override { meanwhile(); }
        void drop(const std::string&) override {}
        std::function<void()> meanwhile;
    } store;
    Scheduler scheduler;
    const disks::Backends backends(scheduler, scheduler, random, store);
    std::future<void> reloaded;
    store.meanwhile = [&] {
        reloaded = std::async(std::launch::async, [&] { backends.keep_only({}); });
        EXPECT_EQ(reloaded.wait_for(30s), std::future_status::ready);
    };
    backends.open({nqn, 1}, {.type = config::NamespaceType::ram, .size = MiB}, {});
    EXPECT_TRUE(reloaded.valid());
}

}  // namespace
}  // namespace nvmeofd::test
