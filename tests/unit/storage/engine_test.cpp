#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>

#include "tests/unit/storage/rig.hpp"

namespace nvmeofd::storage {
namespace {

/// Makes one system call fail for this thread and its children, as a container's profile does.
void forbid_system_call(unsigned number) {
    std::array<sock_filter, 4> filter{{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    }};
    const sock_fprog program{.len = filter.size(), .filter = filter.data()};
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

class EngineTest : public testing::Test {
protected:
    void SetUp() override {
        if (!rig.engine.ring()) GTEST_SKIP() << "NOT RUN: " << io_uring_obstacle();
        if (opened.access != "direct") GTEST_SKIP() << "NOT RUN: no direct I/O in " << folder.path();
    }

    ScratchFolder folder;
    OpenedDisk opened = create_test_file(folder / "disk");
    Rig rig;
    std::unique_ptr<Channel> channel = opened.disk->attach(rig.engine);
};

TEST_F(EngineTest, FallsBackToWorkersWhereIoUringIsForbidden) {
    for (const unsigned call : {SYS_io_uring_setup, SYS_io_uring_register, SYS_io_uring_enter}) {
        std::thread([&] {
            forbid_system_call(call);
            EXPECT_NE(io_uring_obstacle().find("io_uring"), std::string::npos);
            Rig confined;
            EXPECT_EQ(confined.engine.ring(), nullptr);
            EXPECT_FALSE(is_in_ring(confined.key));
            const auto way = opened.disk->attach(confined.engine);
            EXPECT_EQ(confined.write(*way, 0, 4 * KiB, 'a'), Outcome::done);
            EXPECT_EQ(confined.read(*way, 0, 8 * KiB), "a*4096 0*4096");
        }).join();
    }
}

TEST_F(EngineTest, WhenIdleItDoesNotEnterTheKernel) {
    std::thread([this] {
        ASSERT_EQ(rig.write(*channel, 0, 4 * KiB, 'a'), Outcome::done);
        forbid_system_call(SYS_io_uring_enter);
        EXPECT_FALSE(rig.engine.poll());
    }).join();
}

TEST_F(EngineTest, MoreThanBothQueuesHoldIsNeverRefused) {
    std::vector<std::unique_ptr<Channel>> channels;
    std::vector<Io> ios(24 * 300, rig.transfer(Operation::read, 0, 4 * KiB));
    for (size_t i = 0; i < ios.size(); ++i) {
        if (i % 300 == 0) channels.push_back(opened.disk->attach(rig.engine));
        channels.back()->submit(ios[i]);
    }
    for (const Io* io : rig.await(ios.size())) ASSERT_EQ(io->outcome, Outcome::done);
    EXPECT_EQ(rig.settle(), 0);
}

TEST_F(EngineTest, MemoryKeysAreDistinctAndComeBack) {
    const Mapping more(page_bytes);
    const MemoryKey key = rig.engine.register_memory(more.bytes());
    if (!is_in_ring(key)) GTEST_SKIP() << "NOT RUN: the kernel will not pin memory";
    EXPECT_NE(key, rig.key);
    ASSERT_EQ(rig.write(*channel, 0, 4 * KiB, 'a'), Outcome::done);
    EXPECT_EQ(rig.run(*channel, {.memory = key, .length = page_bytes, .data = more.data()}), Outcome::done);
    EXPECT_EQ(more.bytes().back(), std::byte{'a'});
    EXPECT_EQ(rig.threads.running(), 0);

    rig.engine.unregister_memory(key);
    EXPECT_FALSE(is_in_ring(rig.engine.register_memory({static_cast<std::byte*>(nullptr), page_bytes})));
    EXPECT_EQ(rig.engine.register_memory(more.bytes()), key);
}

}  // namespace
}  // namespace nvmeofd::storage
