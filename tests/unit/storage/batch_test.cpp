#include <algorithm>

#include "tests/unit/storage/rig.hpp"

namespace nvmeofd::storage {
namespace {

class BatchedFile : public testing::Test {
protected:
    void SetUp() override {
        if (!rig.engine.ring()) GTEST_SKIP() << "NOT RUN: " << io_uring_obstacle();
        if (opened.access != "direct") GTEST_SKIP() << "NOT RUN: no direct I/O in " << folder.path();
        rig.poller.set_spin(Spin(std::nullopt));
    }

    /// Of 128 pages from `offset`, with every page in memory set to `fill` first. Returns how many succeed.
    size_t transfer_pages(Operation operation, char fill, uint64_t offset = 0) {
        std::memset(rig.memory.data(), fill, rig.memory.bytes().size());
        std::vector<Io> ios;
        for (size_t at = 0; at < 128 * page_bytes; at += page_bytes)
            ios.push_back(rig.transfer(operation, offset + at, page_bytes, at));
        for (Io& io : ios) channel->submit(io);
        rig.await(ios.size());
        EXPECT_EQ(ios.back().memory, rig.key);
        return std::ranges::count(ios, Outcome::done, &Io::outcome);
    }

    void pass(Duration time) {
        clock.advance(time);
        rig.poller.turn();
    }

    void run_at(unsigned pages_in_a_millisecond) {
        pass(std::chrono::milliseconds(10));
        for (unsigned done = 0; done < pages_in_a_millisecond; done += 128)
            transfer_pages(Operation::read, '?');
        pass(std::chrono::milliseconds(1));
        transfer_pages(Operation::read, '?');
    }

    ScratchFolder folder;
    OpenedDisk opened = create_test_file(folder / "disk");
    StoppableClock clock;
    Rig rig{{}, nullptr, &clock};
    std::unique_ptr<Channel> channel = opened.disk->attach(rig.engine);
};

TEST_F(BatchedFile, HasAThreadOnlyWhileItIsVeryBusy) {
    run_at(128);
    EXPECT_EQ(rig.threads.running(), 0);
    run_at(512);
    EXPECT_EQ(rig.threads.running(), 1);
    EXPECT_EQ(transfer_pages(Operation::write, 'a'), 128);
    EXPECT_EQ(transfer_pages(Operation::read, '?'), 128);
    EXPECT_EQ(rig.memory.data()[127 * page_bytes], std::byte{'a'});

    for (int second = 0; second < 2; ++second) pass(std::chrono::seconds(1));
    for (int round = 0; round < 300 && rig.threads.running(); ++round) rig.settle();
    EXPECT_EQ(rig.threads.running(), 0);
    EXPECT_EQ(rig.read(*channel, 0, MiB), "a*524288 0*524288");
}

TEST_F(BatchedFile, DoesNotHideATruncation) {
    run_at(512);
    EXPECT_EQ(transfer_pages(Operation::write, 'a', 2 * MiB), 128);
    std::filesystem::resize_file(folder / "disk", MiB);
    EXPECT_EQ(transfer_pages(Operation::write, 'a', 2 * MiB), 0);
    EXPECT_EQ(std::filesystem::file_size(folder / "disk"), MiB);
}

}  // namespace
}  // namespace nvmeofd::storage
