#include "tests/bench/host/measurement.hpp"

#include <malloc.h>
#include <valgrind/callgrind.h>

#include <thread>

#include "tests/bench/host/ledger.hpp"
#include "tests/bench/host/workload.hpp"

namespace bench {

void await_start() {
    const Workload& wanted = workload();
    if (wanted.start_file.empty())
        return std::this_thread::sleep_for(std::chrono::milliseconds(wanted.delay_ms));
    while (access(wanted.start_file.c_str(), F_OK)) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

void report_connected() {
    const struct mallinfo2 heap = mallinfo2();
    std::printf("null-nic: connected heap_bytes=%zu\n", heap.uordblks + heap.hblkhd);
    std::fflush(stdout);
}

void Measurement::start(const Counts& now) {
    start_ = now;
    started_ = std::chrono::steady_clock::now();
    CALLGRIND_START_INSTRUMENTATION;
}

bool Measurement::is_long_enough(const Counts& now) const {
    const Workload& wanted = workload();
    if (!wanted.duration_ms) return now.commands - start_.commands >= wanted.commands;
    return std::chrono::steady_clock::now() - started_ >= std::chrono::milliseconds(wanted.duration_ms);
}

void Measurement::finish(const Counts& now) const {
    CALLGRIND_STOP_INSTRUMENTATION;
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
    const double count = now.commands - start_.commands;
    std::printf(
        "null-nic: commands=%.0f iops=%.0f ns=%.1f send_wrs=%.3f doorbells=%.3f cqes=%.3f verified=%" PRIu64
        "\n",
        count, count / seconds, 1e9 * seconds / count, (now.requests - start_.requests) / count,
        (now.doorbells - start_.doorbells) / count, (now.completions - start_.completions) / count,
        workload().verifying ? ledger().verified() : 0);
    std::fflush(stdout);
}

}  // namespace bench
