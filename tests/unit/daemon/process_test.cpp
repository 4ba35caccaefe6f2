#include <fcntl.h>

#include <future>
#include <latch>
#include <thread>

#include "daemon/process/log_writer.hpp"
#include "daemon/process/placement.hpp"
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

TEST(LogWriter, AReaderThatStallsCostsLinesAndStallsNobody) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
    const FileDescriptor reading(ends[0]);
    const FileDescriptor writing(ends[1]);
    process::LogWriter writer(writing.get(), true);
    constexpr size_t lines = 8000;
    for (size_t i = 0; i < lines; ++i) writer.write(log::Level::error, std::string(KiB, 'x'));

    // Each line comes out or is counted.
    FILE* const stream = fdopen(dup(reading.get()), "r");
    std::array<char, 2 * KiB> line{};
    size_t written = 0;
    size_t left_out = 0;
    while (written + left_out < lines && std::fgets(line.data(), line.size(), stream)) {
        if (std::string_view(line.data()).starts_with("<3>xxx")) {
            ++written;
        } else {
            left_out += std::stoul(&line[3]);
        }
    }
    std::fclose(stream);
    EXPECT_EQ(written + left_out, lines);
    EXPECT_LT(written, 5000U);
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
