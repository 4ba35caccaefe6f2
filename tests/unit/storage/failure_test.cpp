#include <fcntl.h>
#include <sys/resource.h>

#include <csignal>

#include "core/storage/blocking_io.hpp"
#include "core/storage/kernel_disk.hpp"
#include "tests/support/doubles.hpp"
#include "tests/unit/storage/rig.hpp"

namespace nvmeofd::storage {
namespace {

/// Puts another open file behind a disk's descriptor for a while.
class Impostor {
public:
    Impostor(int descriptor, const char* path) : descriptor_(descriptor), genuine_(dup(descriptor)) {
        dup2(FileDescriptor(open(path, O_RDWR)).get(), descriptor_);
    }
    ~Impostor() { dup2(genuine_.get(), descriptor_); }

private:
    int descriptor_;
    FileDescriptor genuine_;
};

/// Workers run only when the test says so, which is how a hung disk looks to a poller.
class StorageFailure : public testing::Test {
protected:
    void SetUp() override {
        if (disk.kind() != KernelDisk::Kind::file)
            GTEST_SKIP() << "NOT RUN: " << folder.path() << " is in memory";
    }

    Outcome run(Io io) {
        channel->submit(io);
        while (workers.run_all()) rig.poller.turn();
        rig.await(1);
        return io.outcome;
    }

    ScratchFolder folder;
    OpenedDisk opened = create_test_file(folder / "disk");
    KernelDisk& disk = static_cast<KernelDisk&>(*opened.disk);
    test::ManualWorkers workers;
    Rig rig{{.use_io_uring = false}, &workers};
    std::unique_ptr<Channel> channel = disk.attach(rig.engine);
};

TEST_F(StorageFailure, AHungDiskHoldsABoundedNumberOfWorkers) {
    constexpr std::array operations{Operation::read, Operation::write, Operation::flush, Operation::discard};
    std::vector<Io> ios(Channel::max_in_flight);
    for (size_t i = 0; i < ios.size(); ++i) {
        ios[i] = rig.transfer(operations[i % operations.size()], 0, 4 * KiB);
        channel->submit(ios[i]);
    }
    EXPECT_LE(workers.pending(), 20);
    workers.run_all();
    for (const Io* io : rig.await(ios.size())) ASSERT_EQ(io->outcome, Outcome::done);
}

TEST_F(StorageFailure, AFailedFlushFailsOnEveryPollerUntilTheDiskIsOpenedAgain) {
    {
        const Impostor cannot_be_flushed(disk.descriptor(), "/dev/null");
        EXPECT_EQ(run({.operation = Operation::flush}), Outcome::failed);
    }
    EXPECT_TRUE(disk.flush_failed());
    Rig other;
    EXPECT_EQ(other.run(*disk.attach(other.engine), {.operation = Operation::flush}), Outcome::failed);

    channel.reset();
    opened = {};
    opened = open_file(folder / "disk");
    EXPECT_EQ(other.run(*opened.disk->attach(other.engine), {.operation = Operation::flush}), Outcome::done);
}

TEST_F(StorageFailure, ADurableWriteWaitsForAFlushThatBeganAfterIt) {
    Io write = rig.transfer(Operation::write, 0, 4 * KiB);
    write.durable = true;
    channel->submit(write);
    disk.sync();
    workers.run_all();
    EXPECT_EQ(rig.settle(), 0);

    const Impostor cannot_be_flushed(disk.descriptor(), "/dev/null");
    workers.run_all();
    EXPECT_EQ(rig.await(1).front()->outcome, Outcome::failed);
}

TEST_F(StorageFailure, WaitingFlushesOfAllChannelsShareOne) {
    const auto second_channel = disk.attach(rig.engine);
    std::vector<Io> flushes(10, {.operation = Operation::flush});
    for (size_t i = 0; i < flushes.size(); ++i) (i % 2 ? channel : second_channel)->submit(flushes[i]);
    const uint64_t ticket = disk.flush_ticket();
    workers.run_all();
    for (const Io* io : rig.await(flushes.size())) EXPECT_EQ(io->outcome, Outcome::done);
    EXPECT_EQ(disk.flush_ticket(), ticket + 1);
}

TEST_F(StorageFailure, AWriteThatRunsOutOfRoomHalfwayFailsAndTheErrorClears) {
    Rig with_ring;
    const auto ring_channel = disk.attach(with_ring.engine);
    rlimit usual{};
    ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
    const rlimit low{.rlim_cur = 8 * MiB, .rlim_max = usual.rlim_max};
    const auto usual_handler = std::signal(SIGXFSZ, SIG_IGN);
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &low), 0);
    EXPECT_EQ(run(rig.transfer(Operation::write, 8 * MiB - 4 * KiB, 8 * KiB)), Outcome::no_space);
    EXPECT_EQ(with_ring.write(*ring_channel, 8 * MiB - 4 * KiB, 8 * KiB, 'a', true), Outcome::no_space);
    EXPECT_TRUE(refuses([&] { disk.grow(GiB); }, EFBIG, "cannot grow"));
    EXPECT_TRUE(refuses([&] { create_test_file(folder / "other"); }, EFBIG, "choose a size"));
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
    std::signal(SIGXFSZ, usual_handler);

    EXPECT_EQ(with_ring.write(*ring_channel, 8 * MiB - 4 * KiB, 8 * KiB, 'a', true), Outcome::done);
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(StorageErrors, BecomeOutcomes) {
    EXPECT_EQ(outcome_of(ENOSPC), Outcome::no_space);
    EXPECT_EQ(outcome_of(EDQUOT), Outcome::no_space);
    EXPECT_EQ(outcome_of(EROFS), Outcome::read_only);
    EXPECT_EQ(outcome_of(ENODEV), Outcome::gone);
    EXPECT_EQ(outcome_of(EIO), Outcome::failed);
    EXPECT_EQ(outcome_of(ENODATA), Outcome::failed);
}

}  // namespace
}  // namespace nvmeofd::storage
