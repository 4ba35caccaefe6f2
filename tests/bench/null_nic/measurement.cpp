#include <unistd.h>
#include <valgrind/callgrind.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/bench/null_nic/model.hpp"

namespace null_nic {
namespace {

using Clock = std::chrono::steady_clock;

std::string setting(const char* name, const char* fallback) {
    const char* value = std::getenv(name);
    return value ? value : fallback;
}

uint32_t number(const char* name, const char* fallback) {
    return std::stoul(setting(name, fallback));
}

struct Totals {
    uint64_t commands, requests, doorbells, completions;
    Clock::time_point at;
};

Totals totals() {
    Totals sum{.at = Clock::now()};
    for (uint32_t i = 0; i < qp_total; ++i) {
        if (const Qp* qp = all_qps[i]) {
            sum.commands += qp->commands.read(), sum.requests += qp->requests.read();
            sum.doorbells += qp->doorbells.read(), sum.completions += qp->completions.read();
        }
    }
    return sum;
}

Totals start;
std::atomic<bool> measuring;
std::atomic<uint32_t> queues_connected;
std::atomic<uint32_t> queues_warm;

}  // namespace

const Settings settings{
    .nqn = setting("NULL_NIC_NQN", "nqn.2026-12.io.example:bench"),
    .writing = setting("NULL_NIC_OP", "read") == "write",
    .sequential = setting("NULL_NIC_PATTERN", "random") == "sequential",
    .prefill = setting("NULL_NIC_PREFILL", "0") == "1",
    .is_mlx5 = setting("NULL_NIC_MLX5", "0") == "1",
    .io_bytes = number("NULL_NIC_BYTES", "4096"),
    .depth = number("NULL_NIC_DEPTH", "32"),
    .io_queues = number("NULL_NIC_QUEUES", "4"),
    .idle_queues = number("NULL_NIC_IDLE_QUEUES", "0"),
    .commands = number("NULL_NIC_COMMANDS", "10000000"),
    .duration_ms = number("NULL_NIC_DURATION_MS", "0"),
    .delay_ms = number("NULL_NIC_DELAY_MS", "1000"),
};

void fail(const char* why, uint64_t value) {
    std::fprintf(stderr, "null-nic: %s (0x%lx)\n", why, value);
    _exit(1);
}

void note_connected() {
    if (++queues_connected < settings.io_queues + settings.idle_queues) return;
    std::puts("null-nic: connected");
    std::fflush(stdout);
}

void check_progress(Qp& qp) {
    if (!prefilling() && !std::exchange(qp.warm, true) && ++queues_warm == settings.io_queues) {
        start = totals();
        measuring = true;
        CALLGRIND_START_INSTRUMENTATION;
    }
    if (!measuring) return;
    const Totals end = totals();
    const double count = end.commands - start.commands;
    const bool enough = settings.duration_ms
                            ? end.at - start.at >= std::chrono::milliseconds(settings.duration_ms)
                            : count >= settings.commands;
    if (!enough || !measuring.exchange(false)) return;
    CALLGRIND_STOP_INSTRUMENTATION;
    const double seconds = std::chrono::duration<double>(end.at - start.at).count();
    std::printf("null-nic: commands=%.0f iops=%.0f ns=%.1f send_wrs=%.3f doorbells=%.3f cqes=%.3f\n", count,
                count / seconds, 1e9 * seconds / count, (end.requests - start.requests) / count,
                (end.doorbells - start.doorbells) / count, (end.completions - start.completions) / count);
    std::fflush(stdout);
    _exit(0);
}

}  // namespace null_nic
