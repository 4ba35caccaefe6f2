#include "ctl/tools/perf.hpp"

#include <fmt/format.h>

#include <csignal>
#include <cstdio>

#include "core/text.hpp"
#include "ctl/tools/report.hpp"
#include "ctl/tools/session.hpp"

namespace nvmeofd::tools {
namespace {

constexpr unsigned max_perf_queues = 1024;
constexpr Duration perf_tick = std::chrono::milliseconds(100);

volatile std::sig_atomic_t interrupted = 0;

/// While it lives, the first such signal only sets `interrupted`.
class ScopedSignalHandler {
public:
    explicit ScopedSignalHandler(int signal) : signal_(signal) {
        struct sigaction action {};
        action.sa_handler = [](int) { interrupted = 1; };
        action.sa_flags = SA_RESETHAND | SA_RESTART;
        sigaction(signal_, &action, &before_);
    }
    ScopedSignalHandler(const ScopedSignalHandler&) = delete;
    ScopedSignalHandler& operator=(const ScopedSignalHandler&) = delete;
    ~ScopedSignalHandler() { sigaction(signal_, &before_, nullptr); }

private:
    int signal_;
    struct sigaction before_ {};
};

/// What the options alone decide. Throws Error.
Workload plan_workload(const PerfOptions& options) {
    const std::string& pattern = options.pattern;
    Workload workload{.random = pattern != "read" && pattern != "write", .verify = options.verify};
    if (pattern == "write" || pattern == "randwrite") {
        workload.read_percent = 0;
    } else if (pattern == "mixed") {
        workload.read_percent = options.read_percent;
    } else if (pattern != "read" && pattern != "randread") {
        throw Error(fmt::format("there is no pattern {}: choose read, randread, write, randwrite or mixed",
                                quote(pattern)));
    }
    if (workload.read_percent > 100) throw Error("the share of reads must be from 0 to 100 percent");
    if (workload.read_percent < 100 && !options.allow_writes) {
        throw Error(fmt::format(
            "the pattern {} destroys the namespace's data: add --allow-writes if you mean it", pattern));
    }
    if (options.depth < 1 || options.depth > host::Queue::max_depth) {
        throw Error(fmt::format("the depth must be from 1 to {}", host::Queue::max_depth));
    }
    if (options.queues < 1 || options.queues > max_perf_queues) {
        throw Error(fmt::format("the number of queues must be from 1 to {}", max_perf_queues));
    }
    if (options.io_bytes == 0 || options.io_bytes % 512)
        throw Error("the size must be a multiple of 512 bytes");
    if (options.duration <= options.duration.zero() || options.duration > std::chrono::years(1)) {
        throw Error("the duration must be above zero and at most a year");
    }
    return workload;
}

class Perf {
public:
    explicit Perf(const PerfOptions& options) : workload_(plan_workload(options)), session_(options.target) {
        report_.options = options;
    }

    const PerfReport& run() {
        try {
            prepare();
            measure();
            session_.shut_down();
        } catch (const StepFailed& error) {
            fail(fmt::format("{}: {}", host::to_string(error.failure.step), error.what()));
        } catch (const Error& error) {
            fail(error.what());
        }
        report_.address = session_.address();
        report_.subsystem_nqn = session_.options().subsystem_nqn;
        return report_;
    }

private:
    void fail(std::string reason) {
        if (!report_.result.failure) report_.result.failure = std::move(reason);
    }

    void prepare() {
        const bool writes = workload_.read_percent < 100;
        if (session_.options().subsystem_nqn.empty()) {
            const std::vector<host::DiscoveryLog> logs = session_.discover();
            if (const auto& failure = logs.front().failure) throw StepFailed(*failure);
            session_.choose_subsystem(logs, writes);
        }
        PerfOptions& options = report_.options;
        host::Controller& controller = session_.connect(options.queues, options.depth);
        if (controller.io_queue_count() < options.queues || controller.io(0).depth() < options.depth) {
            options.queues = controller.io_queue_count();
            options.depth = controller.io(0).depth();
            fmt::print(stderr, "the target grants only {} x depth {}\n", options.queues, options.depth);
        }
        const Namespace space = session_.find_namespace(writes);
        report_.nsid = space.nsid;
        if (writes && space.info.read_only) throw Error(fmt::format("namespace {} is read-only", space.nsid));
        fit_workload(space, controller.info());
    }

    void fit_workload(const Namespace& space, const host::ControllerInfo& controller) {
        const uint64_t io_bytes = report_.options.io_bytes;
        const uint64_t largest =
            std::min<uint64_t>(controller.max_transfer_bytes, space.info.blocks * space.info.block_bytes);
        if (io_bytes % space.info.block_bytes || io_bytes > largest) {
            throw Error(fmt::format("for this namespace the size must be a multiple of {}, up to {}",
                                    format_bytes(space.info.block_bytes), format_bytes(largest)));
        }
        workload_.nsid = space.nsid;
        workload_.block_bytes = space.info.block_bytes;
        workload_.io_bytes = static_cast<uint32_t>(io_bytes);
        workload_.positions = space.info.blocks / (io_bytes / space.info.block_bytes);
    }

    void measure() {
        const Clock& clock = session_.poller().clock();
        Load load(session_.controller(), session_.device(), workload_, clock, session_.random(),
                  [this] { session_.finish(); });
        started_ = shown_at_ = clock.now();
        {
            interrupted = 0;
            const ScopedSignalHandler interrupt(SIGINT);
            const ScopedSignalHandler terminate(SIGTERM);
            Timer ticker(session_.poller(), [&] { tick(load, ticker); });
            ticker.start_at(started_);
            load.start();
            session_.wait();
        }
        report_.elapsed = clock.now() - started_;
        load.read_back();
        session_.wait();
        report_.result = load.result();
    }

    void tick(Load& load, Timer& ticker) {
        const Time now = session_.poller().now();
        const Time end = started_ + report_.options.duration;
        if (report_.options.progress && now - shown_at_ >= std::chrono::seconds(1)) show_progress(load, now);
        if (interrupted || now >= end) return load.stop();
        ticker.start_at(std::min(end, now + perf_tick));
    }

    void show_progress(const Load& load, Time now) {
        const LoadResult& result = load.result();
        const Duration latency = result.reads.total() + result.writes.total();
        const uint64_t fresh = result.commands() - std::exchange(shown_commands_, result.commands());
        const double waited = to_microseconds(latency - std::exchange(shown_latency_, latency));
        fmt::print(stderr, "{:4} s  {}, mean latency {:.1f} us\n", (now - started_) / std::chrono::seconds(1),
                   format_rates(fresh, workload_.io_bytes, now - std::exchange(shown_at_, now)),
                   fresh ? waited / static_cast<double>(fresh) : 0.0);
    }

    Workload workload_;
    Session session_;
    PerfReport report_;
    Time started_;
    Time shown_at_;
    uint64_t shown_commands_ = 0;
    Duration shown_latency_{};
};

}  // namespace

int run_perf(const PerfOptions& options) {
    const auto perf = std::make_unique<Perf>(options);
    const PerfReport& report = perf->run();
    if (options.target.json) {
        fmt::print("{}", to_json(report));
    } else if (report.elapsed > Duration::zero()) {
        fmt::print("{}", to_text(report));
    }
    if (!report.result.failure) return 0;
    std::fflush(stdout);
    fmt::print(stderr, "FAILED: {}\n", printable(*report.result.failure));
    return 1;
}

}  // namespace nvmeofd::tools
