#include <sched.h>
#include <sys/syscall.h>

#include <fstream>
#include <numeric>
#include <set>

#include "core/storage/kernel_disk.hpp"
#include "core/storage/ring.hpp"
#include "core/storage/sysfs.hpp"
#include "tests/unit/storage/rig.hpp"

namespace {
thread_local unsigned yields_of_this_thread = 0;
}

extern "C" int sched_yield() noexcept {
    ++yields_of_this_thread;
    return static_cast<int>(syscall(SYS_sched_yield));
}

namespace nvmeofd::storage {
namespace {

using namespace std::chrono_literals;

std::set<pid_t> kernel_threads() {
    std::set<pid_t> threads;
    for (const sysfs::Path& task : sysfs::entries("/proc/self/task")) {
        if (sysfs::text(task / "comm").starts_with("iou-wrk-")) threads.insert(std::stoi(task.filename()));
    }
    return threads;
}

class KernelThreadsTest : public testing::Test {
protected:
    void SetUp() override {
        cpu_set_t allowed;
        ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
        if (CPU_COUNT(&allowed) < 2) GTEST_SKIP() << "NOT RUN: there is only one processor";
        if (!rig.engine.ring()) GTEST_SKIP() << "NOT RUN: " << io_uring_obstacle();
        if (opened.access != "direct" || !static_cast<KernelDisk&>(*opened.disk).plain()) {
            GTEST_SKIP() << "NOT RUN: " << folder.path() << " is not on ext4 or XFS on a plain disk";
        }
    }

    void as_pinned_poller(const std::function<void()>& test) {
        std::thread([&] {
            cpu_set_t one{};
            CPU_SET(pinned = sched_getcpu(), &one);
            ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
            test();
        }).join();
    }

    /// Reads, and says where this thread's kernel threads may run then.
    std::string places_after_a_read() {
        EXPECT_EQ(rig.read(*channel, 0, 4 * KiB), "0*4096");
        bool here = false;
        bool elsewhere = false;
        for (const pid_t thread : kernel_threads()) {
            if (earlier_threads.contains(thread)) continue;
            cpu_set_t allowed;
            EXPECT_EQ(sched_getaffinity(thread, sizeof allowed, &allowed), 0);
            here |= CPU_ISSET(pinned, &allowed);
            CPU_CLR(pinned, &allowed);
            elsewhere |= CPU_COUNT(&allowed) > 0;
        }
        return std::string(here ? "here" : "") + (elsewhere ? "elsewhere" : "");
    }

    /// Starts a read on a poller that never runs out of work, and counts how often it then gives way.
    unsigned yields_of_a_busy_poller() {
        struct Endless : Source {
            bool poll() override { return true; }
            void arm() override {}
        } endless;
        Io io = rig.transfer(Operation::read, 0, 4 * KiB);
        channel->submit(io);
        rig.poller.turn();
        Timer end(rig.poller, [&] { rig.poller.stop(); });
        end.start(1ms);
        rig.poller.add(endless);
        const unsigned before = yields_of_this_thread;
        rig.poller.run();
        const unsigned yields = yields_of_this_thread - before;
        rig.poller.remove(endless);
        EXPECT_EQ(rig.await(1).front()->outcome, Outcome::done);
        return yields;
    }

    const std::set<pid_t> earlier_threads = kernel_threads();
    ScratchFolder folder;
    OpenedDisk opened = create_test_file(folder / "disk");
    Rig rig;
    std::unique_ptr<Channel> channel = opened.disk->attach(rig.engine);
    int pinned = 0;
};

TEST_F(KernelThreadsTest, TheyShareThePollersProcessorAndABusyPollerGivesWay) {
    as_pinned_poller([&] {
        EXPECT_GT(yields_of_a_busy_poller(), 0);
        EXPECT_EQ(places_after_a_read(), "here");
    });
}

TEST_F(KernelThreadsTest, HeavyWorkKeepsThemOffIt) {
    rig.engine.ring()->threads().expect_heavy_work();
    as_pinned_poller([&] {
        EXPECT_EQ(places_after_a_read(), "elsewhere");
        EXPECT_EQ(yields_of_a_busy_poller(), 0);
    });
}

TEST_F(KernelThreadsTest, HeavyWorkMovesThoseThatExist) {
    as_pinned_poller([&] {
        ASSERT_EQ(places_after_a_read(), "here");
        rig.engine.ring()->threads().expect_heavy_work();
        EXPECT_EQ(places_after_a_read(), "elsewhere");
    });
}

TEST_F(KernelThreadsTest, ConfiguredCpusApplyWithoutHeavyWork) {
    as_pinned_poller([&] {
        std::vector<unsigned> others(std::thread::hardware_concurrency());
        std::iota(others.begin(), others.end(), 0);
        std::erase(others, pinned);
        rig.engine.ring()->threads().use_cpus(others);
        EXPECT_EQ(places_after_a_read(), "elsewhere");
    });
}

TEST_F(KernelThreadsTest, ThePollersCpuAmongTheConfiguredKeepsThemDespiteHeavyWork) {
    as_pinned_poller([&] {
        rig.engine.ring()->threads().use_cpus(std::array<unsigned, 3>{0, 1, static_cast<unsigned>(pinned)});
        rig.engine.ring()->threads().expect_heavy_work();
        EXPECT_EQ(places_after_a_read(), "here");
    });
}

TEST_F(KernelThreadsTest, TheyKeepOffTheProcessorOfARealTimePoller) {
    as_pinned_poller([&] {
        const sched_param lowest{.sched_priority = 1};
        if (sched_setscheduler(0, SCHED_FIFO, &lowest) != 0) GTEST_SKIP() << "NOT RUN: no real-time threads";
        EXPECT_EQ(places_after_a_read(), "elsewhere");
    });
}

TEST(PlainDisks, AreQueuesOrMappingsAllTheWayDown) {
    const ScratchFolder folder;
    const auto device = [&](const std::string& name, const std::string& file, const std::string& text,
                            const std::vector<sysfs::Path>& slaves = {}) {
        sysfs::Path path = folder / name;
        std::filesystem::create_directories((path / file).parent_path());
        std::filesystem::create_directories(path / "slaves");
        std::ofstream(path / file) << text << '\n';
        for (const sysfs::Path& slave : slaves) {
            std::filesystem::create_symlink(slave, path / "slaves" / slave.filename());
        }
        return path;
    };
    const sysfs::Path disk = device("sda", "mq/0/cpu_list", "0");
    const sysfs::Path partition = device("sda/sda1", "partition", "1");
    const sysfs::Path nvme = device("nvme0n1", "size", "1");
    const sysfs::Path mirror = device("md0", "md/level", "raid1", {partition, nvme});
    const sysfs::Path encrypted = device("dm-0", "dm/uuid", "CRYPT-LUKS2-a", {disk});
    for (const auto& plain : {disk, partition, nvme, mirror, device("dm-1", "dm/uuid", "LVM-a", {mirror})}) {
        EXPECT_TRUE(sysfs::is_passthrough(plain)) << plain;
    }
    const sysfs::Path stripe = device("dm-3", "dm/uuid", "LVM-c", {disk});
    std::ofstream(stripe / "dm/name") << "vg-db_rimage_0\n";
    for (const auto& heavy :
         {encrypted, device("dm-4", "dm/uuid", "LVM-d", {stripe}), device("nbd0", "mq/0/cpu_list", "0"),
          device("dm-2", "dm/uuid", "LVM-b", {disk, encrypted}), device("md1", "md/level", "raid5", {disk}),
          device("zram0", "size", "1"), sysfs::Path(folder / "absent")}) {
        EXPECT_FALSE(sysfs::is_passthrough(heavy)) << heavy;
    }
}

}  // namespace
}  // namespace nvmeofd::storage
