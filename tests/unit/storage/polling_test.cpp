// Disks with poll queues. These run in the lab guest only: see may_make_devices().
#include <fmt/format.h>

#include "core/storage/sysfs.hpp"
#include "tests/unit/storage/rig.hpp"

namespace nvmeofd::storage {
namespace {

using namespace std::chrono_literals;

class RealDeviceWithPollQueues : public testing::Test {
protected:
    void SetUp() override {
        if (!may_make_devices()) GTEST_SKIP() << needs_devices;
        rig.poller.set_spin(Spin(std::nullopt));
    }

    void TearDown() override {
        channel.reset();
        opened = {};
        while (!undo.empty()) undo.pop_back();
    }

    void make_device(const std::string& options) {
        shell("modprobe null_blk nr_devices=1 gb=1 memory_backed=1 poll_queues=1 " + options);
        undo.emplace_back("rmmod null_blk");
    }

    void serve(const std::string& path) {
        opened = open_block_device(path);
        channel = opened.disk->attach(rig.engine);
    }

    /// Writes so many pages, each filled with its number and `seed`.
    void start_writes(size_t count, char seed) {
        ios.assign(count, {});
        for (size_t index = 0; index < count; ++index) {
            ios[index] = rig.transfer(Operation::write, index * page_bytes, page_bytes, index * page_bytes);
            std::memset(ios[index].data, seed + static_cast<int>(index % 8), page_bytes);
            channel->submit(ios[index]);
        }
    }

    void await_writes() {
        for (const Io* io : rig.await(ios.size())) EXPECT_EQ(io->outcome, Outcome::done);
    }

    void make_busy() {
        clock.advance(1s);
        rig.poller.turn();
        start_writes(64, 'a');
        await_writes();
        clock.advance(1ms);
        rig.poller.turn();
    }

    /// The completions of the polled ring, which is the later of this process's two.
    static uint64_t polled() {
        std::map<int, uint64_t> by_descriptor;
        for (const sysfs::Path& file : sysfs::entries("/proc/self/fdinfo")) {
            for (const std::string& line : sysfs::lines(file)) {
                if (line.starts_with("CqTail:"))
                    by_descriptor[std::stoi(file.filename())] = std::stoull(line.substr(7));
            }
        }
        return by_descriptor.size() == 2 ? by_descriptor.rbegin()->second : 0;
    }

    StoppableClock clock;
    Rig rig{{}, nullptr, &clock};
    std::list<Undo> undo;
    OpenedDisk opened;
    std::unique_ptr<Channel> channel;
    std::vector<Io> ios;
};

TEST_F(RealDeviceWithPollQueues, ItIsPolledOnlyWhileItIsBusy) {
    make_device("");
    serve("/dev/nullb0");
    make_busy();
    EXPECT_EQ(polled(), 0U);
    start_writes(8, 'k');
    await_writes();
    EXPECT_EQ(rig.read(*channel, 0, 2 * page_bytes), "k*4096 l*4096");
    EXPECT_EQ(polled(), 9U);

    EXPECT_EQ(rig.write(*channel, 0, page_bytes, 'x', true), Outcome::done);
    EXPECT_EQ(rig.write(*channel, 0, 64 * KiB, 'y'), Outcome::done);
    clock.advance(1s);
    rig.poller.turn();
    EXPECT_EQ(rig.read(*channel, 0, page_bytes), "y*4096");
    EXPECT_EQ(polled(), 9U);
}

TEST_F(RealDeviceWithPollQueues, MemoryThatIsRegisteredLaterIsKnownToBothRings) {
    make_device("");
    serve("/dev/nullb0");
    const Mapping later(page_bytes);
    rig.engine.unregister_memory(rig.key);
    const MemoryKey reused = rig.engine.register_memory(later.bytes());
    rig.key = rig.engine.register_memory(rig.memory.bytes());
    make_busy();
    EXPECT_EQ(rig.run(*channel,
                      {.memory = reused, .offset = page_bytes, .length = page_bytes, .data = later.data()}),
              Outcome::done);
    EXPECT_EQ(later.data()[page_bytes - 1], std::byte{'b'});
    EXPECT_EQ(polled(), 1U);
    EXPECT_EQ(rig.threads.running(), 0U);  // which would have repeated a transfer that failed
}

TEST_F(RealDeviceWithPollQueues, ThePollerWakesForADiskThatHasBecomeSlow) {
    make_device("mbps=1 hw_queue_depth=256 max_sectors=8");  // merged writes would never fit its limit
    serve("/dev/nullb0");
    make_busy();
    start_writes(64, 'k');
    clock.start();
    await_writes();
    EXPECT_EQ(polled(), 64U);
    EXPECT_EQ(rig.read(*channel, 63 * page_bytes, page_bytes), "r*4096");
}

TEST_F(RealDeviceWithPollQueues, WhatFindsNoRoomWaitsElsewhere) {
    make_device("hw_queue_depth=16");
    serve("/dev/nullb0");
    make_busy();
    start_writes(200, 'k');
    clock.start();
    await_writes();
    EXPECT_EQ(polled(), 200U);
    EXPECT_EQ(rig.read(*channel, 199 * page_bytes, page_bytes), "r*4096");
}

TEST_F(RealDeviceWithPollQueues, NeitherAVolumeNorAPollerThatMustNotSpinPolls) {
    make_device("");
    shell("dmsetup create storage-test --table '0 65536 linear /dev/nullb0 0' && dmsetup mknodes");
    undo.emplace_back("dmsetup remove --retry storage-test");
    serve("/dev/mapper/storage-test");
    make_busy();
    EXPECT_EQ(rig.read(*channel, 0, page_bytes), "a*4096");
    channel.reset();
    opened = {};
    undo.pop_back();

    rig.poller.set_spin(Spin(0us));
    serve("/dev/nullb0");
    make_busy();
    EXPECT_EQ(rig.read(*channel, 0, page_bytes), "a*4096");
    EXPECT_EQ(polled(), 0U);
}

}  // namespace
}  // namespace nvmeofd::storage
