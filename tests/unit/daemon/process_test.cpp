#include <fcntl.h>

#include <future>
#include <latch>
#include <thread>

#include "daemon/process/async_log.hpp"
#include "daemon/process/resources.hpp"
#include "daemon/process/service_manager.hpp"
#include "daemon/process/worker_pool.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::test {
namespace {

using Placement = Scratch;

TEST(WorkerPool, StuckJobsHoldUpNoOtherAndIdleThreadsGo) {
    constexpr int stuck = 100;
    process::WorkerPool pool(10ms);
    const auto all_running = std::make_shared<std::latch>(stuck + 1);
    for (int i = 0; i < stuck; ++i) pool.run([all_running] { all_running->arrive_and_wait(); });
    all_running->arrive_and_wait();

    while (pool.threads() > 1) std::this_thread::sleep_for(1ms);
    std::promise<void> ran;
    const std::future<void> after_the_burst = ran.get_future();
    pool.run([ran = std::move(ran)]() mutable { ran.set_value(); });
    EXPECT_EQ(after_the_burst.wait_for(1min), std::future_status::ready);
}

TEST(ServiceManagerDeathTest, GivesEachOwnerAllOfItsDescriptorsAndNoOthers) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto inherit = [] {
        // Those that are open already will do, and one of them is how this process reports back.
        for (int count = 0; count < 3; ++count) open("/dev/null", O_RDONLY);
        setenv("LISTEN_PID", std::to_string(getpid()).c_str(), 1);
        setenv("LISTEN_FDS", "3", 1);
        setenv("LISTEN_FDNAMES", "tcp1-conn:ram1-disk:tcp1-conn", 1);
        process::ServiceManager manager;
        const auto memory = manager.inherit("ram1-");
        const auto sockets = manager.inherit("tcp1-");
        std::_Exit(memory.size() == 1 && sockets.size() == 2 && manager.inherit("").empty() ? 0 : 1);
    };
    EXPECT_EXIT(inherit(), ::testing::ExitedWithCode(0), "");
}

struct AsyncLogTest : ::testing::Test {
    void SetUp() override {
        std::array<int, 2> ends{};
        ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
        reading.reset(fdopen(ends[0], "r"));
        writing = FileDescriptor(ends[1]);
    }

    std::string next_line() const {
        std::array<char, 2 * KiB> line{};
        return std::fgets(line.data(), line.size(), reading.get()) ? line.data() : "";
    }

    /// Logs far more than the queue and the pipe hold, and destroys the log before anything is read.
    void overflow_and_count() const {
        constexpr size_t lines = 2 * process::AsyncLog::queue_lines;
        {
            process::AsyncLog async_log(writing.get(), true);
            for (size_t i = 1; i < lines; ++i) async_log.write(log::Level::error, std::string(KiB, 'x'));
            async_log.write(log::Level::error, "last");
        }
        size_t written = 1;
        size_t left_out = 0;
        for (std::string line; (line = next_line()) != "<3>last\n";) {
            if (line.starts_with("<3>xxx")) {
                ++written;
            } else {
                ASSERT_THAT(line, ::testing::MatchesRegex("<4>[0-9]+ lines were left out, as the log .*"));
                left_out += std::stoul(line.substr(3));
            }
        }
        EXPECT_EQ(written + left_out, lines);
        EXPECT_LE(written, process::AsyncLog::queue_lines + 1 + fcntl(writing.get(), F_GETPIPE_SZ) / KiB);
    }

    std::unique_ptr<FILE, int (*)(FILE*)> reading{nullptr, std::fclose};
    FileDescriptor writing;
};

TEST_F(AsyncLogTest, AReaderThatStallsCostsLinesAndStallsNobody) {
    overflow_and_count();
}

TEST_F(AsyncLogTest, ANonBlockingDescriptorLosesNoLineUncounted) {
    ASSERT_EQ(fcntl(writing.get(), F_SETFL, O_NONBLOCK), 0);
    overflow_and_count();
}

TEST_F(AsyncLogTest, ALineStartsWithItsPriorityOrWithTheTimeAndItsLevel) {
    process::AsyncLog journal(writing.get(), true);
    process::AsyncLog terminal(writing.get(), false);
    for (const auto& [level, priority, name] :
         {std::tuple(log::Level::debug, 7, "debug"), std::tuple(log::Level::info, 6, "info"),
          std::tuple(log::Level::warning, 4, "warning"), std::tuple(log::Level::error, 3, "error")}) {
        journal.write(level, "{} %v");
        EXPECT_EQ(next_line(), fmt::format("<{}>{{}} %v\n", priority));
        terminal.write(level, "text");
        EXPECT_THAT(next_line(), ::testing::MatchesRegex(std::string("[-0-9]{10} [:0-9]{8}\\.[0-9]{3} ") +
                                                         name + ": text\n"));
    }
}

TEST_F(Placement, ThePollerGoesToTheNodeOfTheListenersNic) {
    for (const unsigned cpu : {0, 1, 2, 3}) {
        fs::create_directories(folder / fmt::format("devices/system/cpu/cpu{}/node{}", cpu, cpu / 2));
    }
    const process::Topology topology(folder);
    const std::vector<config::Listener> listeners{{.endpoint = {"127.0.0.1"}}};
    EXPECT_EQ(topology.node_of_nic(listeners), -1);

    put_file(folder / "class/infiniband/mlx5_0/device/numa_node", "0\n");
    EXPECT_EQ(topology.node_of_nic(listeners), 0);

    // As for a VLAN on a bond.
    put_file(folder / "class/net/lo/lower_bond0/lower_eth2/device/numa_node", "1\n");
    EXPECT_EQ(topology.node_of_nic(listeners), 1);

    EXPECT_EQ(topology.choose_cpu({0, 1, 2, 3}, 1), 2U);
    EXPECT_EQ(topology.choose_cpu({0, 2, 3}, 0), 0U);
    EXPECT_EQ(topology.choose_cpu({0, 1}, 1), 1U);
    EXPECT_EQ(topology.choose_cpu({0, 1, 2, 3}, -1), 1U);
}

}  // namespace
}  // namespace nvmeofd::test
