// What every backend that keeps data must do, by every way of reaching it.
#include <fmt/format.h>

#include <cstring>
#include <optional>
#include <set>

#include "core/storage/kernel_disk.hpp"
#include "tests/unit/storage/rig.hpp"

namespace nvmeofd::storage {
namespace {

enum class Backend { direct_file, buffered_file, tmpfs_file, ram, block_device };

struct Variant {
    const char* name;
    Backend backend;
    bool use_io_uring = true;
    bool registered_memory = true;
};

void PrintTo(const Variant& variant, std::ostream* stream) {
    *stream << variant.name;
}

class Contract : public testing::TestWithParam<Variant> {
protected:
    void SetUp() override {
        const Variant& variant = GetParam();
        if (variant.backend == Backend::block_device && !may_make_devices()) GTEST_SKIP() << needs_devices;
        if (variant.use_io_uring && !rig.engine.ring()) GTEST_SKIP() << "NOT RUN: " << io_uring_obstacle();
        if (!variant.registered_memory)
            rig.engine.unregister_memory(std::exchange(rig.key, unregistered_memory));
        open();
        if (variant.backend == Backend::direct_file && opened.access != "direct") {
            GTEST_SKIP() << "NOT RUN: no direct I/O in " << folder.path();
        }
        channel = opened.disk->attach(rig.engine);
        if (variant.backend == Backend::buffered_file) force_buffered();
        block = opened.geometry.smallest_block;
    }

    void open() {
        if (GetParam().backend == Backend::ram) {
            ram = create_ram("contract");
            backing = fmt::format("/proc/self/fd/{}", ram.get());
            opened = open_ram(ram, test_disk_bytes);
        } else if (GetParam().backend == Backend::block_device) {
            opened = open_block_device(loop.emplace(backing, test_disk_bytes).path());
        } else {
            opened = create_test_file(backing);
        }
    }

    /// No filesystem does one byte directly, so this is answered as by one that needs more alignment.
    void force_buffered() {
        ASSERT_EQ(rig.write(*channel, 1, 1, 0), Outcome::done);
        if (static_cast<KernelDisk&>(*opened.disk).direct()) {
            GTEST_SKIP() << "NOT RUN: this filesystem falls back to its cache by itself";
        }
    }

    Outcome run(const Io& io) { return rig.run(*channel, io); }

    void fill(uint64_t length, char byte) {
        for (uint64_t at = 0; at < length; at += MiB)
            ASSERT_EQ(rig.write(*channel, at, MiB, byte), Outcome::done);
        ASSERT_EQ(run({.operation = Operation::flush}), Outcome::done);
    }

    ScratchFolder folder =
        GetParam().backend == Backend::tmpfs_file ? ScratchFolder("/dev/shm") : ScratchFolder();
    std::string backing = folder / "disk";
    std::optional<LoopDevice> loop;
    FileDescriptor ram;
    OpenedDisk opened;
    Rig rig{{.use_io_uring = GetParam().use_io_uring}};
    std::unique_ptr<Channel> channel;
    uint64_t block = 0;
};

TEST_P(Contract, ANewDiskHasItsSizeAndReadsAsZeroes) {
    EXPECT_EQ(opened.geometry.size, test_disk_bytes);
    EXPECT_FALSE(opened.geometry.read_only);
    EXPECT_EQ(opened.disk->measure(), opened.geometry);
    EXPECT_EQ(rig.read(*channel, test_disk_bytes - MiB, MiB), "0*1048576");
}

TEST_P(Contract, WritesChangeTheirRangeAndNothingElse) {
    fill(MiB, 'a');
    ASSERT_EQ(rig.write(*channel, block, block, 'b'), Outcome::done);
    EXPECT_EQ(rig.read(*channel, 0, MiB), fmt::format("a*{0} b*{0} a*{1}", block, MiB - 2 * block));

    ASSERT_EQ(rig.write(*channel, test_disk_bytes - block, block, 'c', true), Outcome::done);
    EXPECT_EQ(rig.read(*channel, test_disk_bytes - 2 * block, 2 * block), fmt::format("0*{0} c*{0}", block));
    EXPECT_EQ(opened.disk->measure().size, test_disk_bytes);
}

TEST_P(Contract, AFullChannelOfMixedOperationsComesBackOnceEach) {
    constexpr size_t patterns = MiB / page_bytes;
    for (size_t i = 0; i < patterns; ++i)
        std::memset(rig.memory.data() + i * page_bytes, 'a' + i % 26, page_bytes);
    std::vector<Io> ios(Channel::max_in_flight);
    for (size_t i = 0; i < ios.size(); ++i) {
        ios[i] = rig.transfer(Operation::write, i * page_bytes, page_bytes, i % patterns * page_bytes);
        ios[i].durable = i % 200 == 1;
        if (i % 200 == 0) ios[i] = {.operation = Operation::flush};
        channel->submit(ios[i]);
    }
    const std::vector<Io*> returned = rig.await(ios.size());
    EXPECT_EQ(std::set(returned.begin(), returned.end()).size(), ios.size());
    for (size_t i = 0; i < ios.size(); ++i) {
        ASSERT_EQ(ios[i].outcome, Outcome::done) << i;
        if (i % 7 != 0) continue;
        const char expected = i % 200 == 0 ? '0' : static_cast<char>('a' + i % patterns % 26);
        ASSERT_EQ(rig.read(*channel, i * page_bytes, page_bytes), fmt::format("{}*4096", expected)) << i;
    }
}

TEST_P(Contract, AnotherPollerSeesWhatWasWritten) {
    ASSERT_EQ(rig.write(*channel, 8 * KiB, 4 * KiB, 'a'), Outcome::done);
    std::thread([this] {
        Rig other({.use_io_uring = GetParam().use_io_uring});
        const auto other_channel = opened.disk->attach(other.engine);
        EXPECT_EQ(other.read(*other_channel, 4 * KiB, 8 * KiB), "0*4096 a*4096");
        EXPECT_EQ(other.run(*other_channel, {.operation = Operation::flush}), Outcome::done);
    }).join();
    opened.disk->sync();
}

TEST_P(Contract, DiscardGivesSpaceBack) {
    fill(6 * MiB, 'a');
    const uint64_t before = allocated_bytes(backing);
    if (before < 6 * MiB) GTEST_SKIP() << "NOT RUN: this filesystem compresses, or counts space late";
    ASSERT_EQ(run({.operation = Operation::discard, .offset = MiB, .length = 4 * MiB}), Outcome::done);
    EXPECT_EQ(rig.read(*channel, MiB / 2, MiB), "a*524288 0*524288");
    EXPECT_EQ(rig.read(*channel, 4 * MiB + MiB / 2, MiB), "0*524288 a*524288");
    EXPECT_LE(allocated_bytes(backing), before - 4 * MiB + 64 * KiB);
    EXPECT_EQ(run({.operation = Operation::discard, .offset = MiB}), Outcome::done);
}

TEST_P(Contract, ReleasingSpaceLeavesExactZeroesWhereThatIsPromised) {
    const bool in_memory = GetParam().backend == Backend::ram || GetParam().backend == Backend::tmpfs_file;
    EXPECT_TRUE(opened.geometry.discard_zeroes || !in_memory);
    std::vector operations{Operation::write_zeroes};
    if (opened.geometry.discard_zeroes) operations.push_back(Operation::discard);
    for (const Operation operation : operations) {
        fill(3 * MiB, 'a');
        const uint64_t before = allocated_bytes(backing);
        ASSERT_EQ(run({.operation = operation, .may_discard = true, .offset = block, .length = 2 * MiB}),
                  Outcome::done);
        EXPECT_EQ(rig.read(*channel, 0, MiB), fmt::format("a*{} 0*{}", block, MiB - block));
        EXPECT_EQ(rig.read(*channel, 2 * MiB, MiB), fmt::format("0*{} a*{}", block, MiB - block));
        // A filesystem that compresses has taken less to begin with.
        EXPECT_LE(allocated_bytes(backing), std::max(before, 3 * MiB) - MiB);
    }
}

TEST_P(Contract, WriteZeroesIsExactWhetherOrNotItMayDiscard) {
    for (const bool may_discard : {false, true}) {
        fill(3 * MiB, 'a');
        ASSERT_EQ(run({.operation = Operation::write_zeroes,
                       .durable = may_discard,
                       .may_discard = may_discard,
                       .offset = block,
                       .length = 2 * MiB}),
                  Outcome::done);
        EXPECT_EQ(rig.read(*channel, 0, MiB), fmt::format("a*{} 0*{}", block, MiB - block));
        EXPECT_EQ(rig.read(*channel, MiB, MiB), "0*1048576");
        EXPECT_EQ(rig.read(*channel, 2 * MiB, MiB), fmt::format("0*{} a*{}", block, MiB - block));
    }
}

TEST_P(Contract, FilesCopyAndOthersLeaveItToTheCaller) {
    fill(MiB, 'a');
    const Outcome outcome = run({.operation = Operation::copy,
                                 .durable = true,
                                 .offset = 4 * MiB,
                                 .length = MiB / 2,
                                 .source_offset = 4 * KiB});
    const bool is_file = GetParam().backend != Backend::ram && GetParam().backend != Backend::block_device;
    EXPECT_EQ(outcome, is_file ? Outcome::done : Outcome::unsupported);
    EXPECT_EQ(rig.read(*channel, 4 * MiB, MiB), is_file ? "a*524288 0*524288" : "0*1048576");
    EXPECT_EQ(run({.operation = Operation::copy, .offset = 4 * KiB, .length = MiB}), Outcome::unsupported);
}

TEST_P(Contract, GrowsWhileItServesAndNeverShrinks) {
    ASSERT_EQ(rig.write(*channel, test_disk_bytes - 4 * KiB, 4 * KiB, 'a'), Outcome::done);
    if (loop)
        shell(
            fmt::format("truncate -s {} '{}' && losetup -c {}", 2 * test_disk_bytes, backing, loop->path()));
    opened.disk->grow(2 * test_disk_bytes);
    opened.disk->grow(MiB);
    EXPECT_EQ(opened.disk->measure().size, 2 * test_disk_bytes);
    ASSERT_EQ(rig.write(*channel, test_disk_bytes, 4 * KiB, 'b'), Outcome::done);
    EXPECT_EQ(rig.read(*channel, test_disk_bytes - 4 * KiB, 12 * KiB), "a*4096 b*4096 0*4096");
}

/// The same variants without RAM, which can neither shrink nor fail a flush.
class KernelContract : public Contract {};

TEST_P(KernelContract, AShrunkDiskIsGonePastItsEndAndIsNotRegrown) {
    fill(2 * MiB, 'a');
    std::filesystem::resize_file(backing, MiB);
    if (loop) shell("losetup -c " + loop->path());
    for (const uint64_t offset : {MiB - 4 * KiB, 2 * MiB}) {
        for (const Operation operation :
             {Operation::read, Operation::write, Operation::write_zeroes, Operation::discard}) {
            EXPECT_EQ(run(rig.transfer(operation, offset, 8 * KiB)), Outcome::gone)
                << int(operation) << offset;
        }
    }
    EXPECT_EQ(opened.disk->measure().size, MiB);
    EXPECT_EQ(rig.read(*channel, 0, MiB / 2), "a*524288");
}

TEST_P(KernelContract, AfterAFailedFlushOnlyDurableOperationsKeepFailing) {
    opened.disk->mark_flush_failed();
    EXPECT_EQ(run({.operation = Operation::flush}), Outcome::failed);
    EXPECT_EQ(rig.write(*channel, 0, 4 * KiB, 'a', true), Outcome::failed);
    EXPECT_EQ(run({.operation = Operation::write_zeroes, .durable = true, .length = 4 * KiB}),
              Outcome::failed);
    EXPECT_TRUE(refuses([&] { opened.disk->sync(); }, EIO, "cannot flush"));
    EXPECT_EQ(rig.write(*channel, 0, 4 * KiB, 'b'), Outcome::done);
    EXPECT_EQ(rig.read(*channel, 0, 4 * KiB), "b*4096");
}

TEST_P(KernelContract, OpenedReadOnlyItRefusesEveryChange) {
    fill(MiB, 'a');
    const Fingerprint fingerprint = opened.fingerprint;
    channel.reset();
    opened = {};
    opened =
        loop ? open_block_device(loop->path(), {.read_only = true}) : open_file(backing, {.read_only = true});
    channel = opened.disk->attach(rig.engine);
    EXPECT_TRUE(opened.geometry.read_only);
    EXPECT_EQ(opened.fingerprint.key, fingerprint.key);
    for (const Operation operation :
         {Operation::write, Operation::write_zeroes, Operation::discard, Operation::copy}) {
        EXPECT_EQ(run(rig.transfer(operation, 8 * KiB, 4 * KiB)), Outcome::read_only);
    }
    EXPECT_EQ(run({.operation = Operation::flush}), Outcome::done);
    opened.disk->grow(2 * test_disk_bytes);
    EXPECT_EQ(opened.disk->measure().size, test_disk_bytes);
    EXPECT_EQ(rig.read(*channel, 0, MiB), "a*1048576");
}

constexpr std::array<Variant, 9> kernel_variants{{
    {"direct_file", Backend::direct_file},
    {"direct_file_unregistered", Backend::direct_file, true, false},
    {"direct_file_workers", Backend::direct_file, false},
    {"buffered_file", Backend::buffered_file},
    {"buffered_file_workers", Backend::buffered_file, false},
    {"tmpfs_file", Backend::tmpfs_file},
    {"tmpfs_file_workers", Backend::tmpfs_file, false},
    {"block_device", Backend::block_device},
    {"block_device_workers", Backend::block_device, false},
}};

INSTANTIATE_TEST_SUITE_P(Kernel, Contract, testing::ValuesIn(kernel_variants),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Kernel, KernelContract, testing::ValuesIn(kernel_variants),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Memory, Contract, testing::Values(Variant{"ram", Backend::ram, false}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace nvmeofd::storage
