#include "ctl/selftest/checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <thread>

#include "core/text.hpp"
#include "ctl/tools/load.hpp"
#include "ctl/tools/session.hpp"
#include "ctl/tools/stamp.hpp"
#include "nvmf/spec/status.hpp"

namespace nvmeofd::selftest {
namespace {

using namespace std::chrono_literals;
using tools::Session;
using tools::to_microseconds;

constexpr uint32_t disk_block_bytes = 512;
constexpr uint16_t speed_queues = 4;
constexpr uint16_t speed_depth = 32;

/// Runs the session's poller until `done`. Commands time out, so a wait for them always ends.
void run_until(Session& session, const std::function<bool()>& done) {
    Timer ticker(session.poller(), [&session] { session.finish(); });
    while (!done()) {
        ticker.start(5ms);
        session.wait();
    }
}

tools::Workload random_workload(uint32_t nsid, uint32_t io_bytes, unsigned read_percent) {
    return {.nsid = nsid,
            .block_bytes = disk_block_bytes,
            .io_bytes = io_bytes,
            .positions = PrivateTarget::disk_bytes / io_bytes,
            .random = true,
            .read_percent = read_percent,
            .verify = read_percent < 100};
}

/// A load that has been started. If it writes, it verifies.
class Traffic {
public:
    Traffic(Session& session, host::Controller& controller, const tools::Workload& workload)
        : session_(session),
          controller_(controller),
          load_(controller, controller.device(), workload, session.poller().clock(), session.random(),
                [this] { idle_ = true; }) {
        load_.start();
    }
    Traffic(const Traffic&) = delete;
    Traffic& operator=(const Traffic&) = delete;

    /// The device must be done with the buffers before they go.
    ~Traffic() {
        if (!idle_) controller_.close();
    }

    const tools::LoadResult& result() const { return load_.result(); }
    uint64_t commands() const { return result().commands(); }
    Duration elapsed() const { return session_.poller().clock().now() - started_; }

    void run(const std::function<bool()>& enough) {
        run_until(session_, [&] { return result().failure || enough(); });
        throw_if_failed();
    }

    /// Lets its commands end, and reads back all that it wrote.
    void finish() {
        load_.stop();
        await_idle();
        idle_ = false;
        load_.read_back();
        await_idle();
        throw_if_failed();
    }

    /// Drops the connections with every queue full.
    void abandon() {
        controller_.close();
        await_idle();
    }

private:
    void await_idle() {
        run_until(session_, [this] { return idle_; });
    }

    void throw_if_failed() const {
        if (const std::optional<std::string>& failure = result().failure) throw Error(*failure);
    }

    Session& session_;
    host::Controller& controller_;
    bool idle_ = false;
    tools::Load load_;
    Time started_ = session_.poller().clock().now();
};

/// Writes and reads back one range at a time, on the session's first I/O queue.
class RoundTrips {
public:
    RoundTrips(Session& session, uint32_t largest)
        : session_(session), buffers_(session.device(), 1, largest + disk_block_bytes) {}

    void write(uint32_t bytes, host::Placement placement = host::Placement::automatic) {
        bytes_ = bytes;
        tag_ = session_.random().make<uint64_t>();
        offset_ = tag_ % ((PrivateTarget::disk_bytes - bytes) / disk_block_bytes + 1) * disk_block_bytes;
        tools::stamp(buffers_[0].first(bytes).bytes(), offset_, tag_);
        transfer(nvme_cmd_write, "write", placement);
    }

    void read_back() {
        constexpr std::byte untouched{0xa5};
        const std::span<std::byte> buffer = buffers_[0].first(bytes_ + disk_block_bytes).bytes();
        std::ranges::fill(buffer, untouched);
        transfer(nvme_cmd_read, "read", host::Placement::automatic);
        if (const auto fault = tools::check_stamps(buffer.first(bytes_), offset_, tag_).fault) {
            throw Error(fmt::format("verification failed with {} bytes: {}", bytes_, *fault));
        }
        if (std::ranges::count(buffer.subspan(bytes_), untouched) != disk_block_bytes) {
            throw Error(fmt::format("a read of {} bytes changed memory beyond its buffer", bytes_));
        }
    }

private:
    void transfer(uint8_t opcode, const char* name, host::Placement placement) {
        const std::string what = fmt::format("a {} of {} bytes", name, bytes_);
        const host::Reply reply = session_.execute(
            host::command::blocks(opcode, 1, offset_ / disk_block_bytes, bytes_ / disk_block_bytes),
            buffers_[0].first(bytes_), placement, what);
        if (!reply.ok()) throw Error(reply.failure(host::Step::running, what).reason);
    }

    Session& session_;
    host::BufferPool buffers_;
    uint32_t bytes_ = 0;
    uint64_t offset_ = 0;
    uint64_t tag_ = 0;
};

/// A second controller connects, and drops out with reads and writes of both kinds of placement in flight.
void connect_and_drop(Session& session, uint32_t io_bytes) {
    host::ControllerOptions options = session.options();
    options.io_queues = 2;
    options.depth = 4;
    host::Controller second(session.initiator(), options);
    second.connect();
    run_until(session, [&second] { return second.ready() || second.failure(); });
    if (const std::optional<host::Failure>& failure = second.failure()) throw tools::StepFailed(*failure);
    Traffic traffic(session, second, random_workload(2, io_bytes, 50));
    traffic.run([&traffic] { return traffic.commands() >= 8; });
    traffic.abandon();
}

}  // namespace

TransferSizes::TransferSizes(uint32_t block_bytes, uint32_t largest) {
    for (uint32_t bytes = block_bytes; bytes <= largest; bytes += block_bytes) all.push_back(bytes);
    const auto is_essential = [&](uint32_t bytes) {
        return bytes <= 16 * KiB || largest - bytes < block_bytes || std::has_single_bit(bytes) ||
               std::has_single_bit(bytes - block_bytes) || std::has_single_bit(bytes + block_bytes);
    };
    essential = std::stable_partition(all.begin(), all.end(), is_essential) - all.begin();
}

Checks::Checks(PrivateTarget& target, Duration duration)
    : target_(target),
      duration_(duration),
      options_{
          .address = (target.plan().variant.is_tcp() ? "tcp://" : "") + target.plan().listener.to_string(),
          .source = target.plan().listener.host(),
          .subsystem_nqn = target.plan().subsystem_nqn,
          .host_nqn = target.plan().host_nqn,
          .provider = std::string(rdma::to_string(target.plan().variant.provider())),
          .timeout = std::chrono::duration_cast<std::chrono::milliseconds>(target.plan().timeout),
          .header_digest = target.plan().variant.has(TcpProtection::digests),
          .data_digest = target.plan().variant.has(TcpProtection::digests),
          .tls_key_file = target.plan().tls_key_file()} {}

std::string Checks::connect() {
    Session session(options_);
    const host::Path path = session.connect(1, 1).admin().path();
    session.find_namespace(false);
    session.shut_down();
    if (target_.plan().variant.is_tcp()) return "from " + path.source.host();
    return fmt::format("through {}{}", path.device,
                       path.mtu_bytes ? fmt::format(", path MTU {}", *path.mtu_bytes) : "");
}

std::string Checks::admission() {
    SystemRandom random;
    tools::TargetOptions unlisted = options_;
    // With TLS it is the listed host, without its key.
    const bool has_key = !std::exchange(unlisted.tls_key_file, {}).empty();
    if (!has_key) unlisted.host_nqn = random_nqn(random);
    try {
        Session(unlisted).connect(1, 1);
    } catch (const tools::StepFailed& refusal) {
        if (refusal.failure.status == spec::status::connect_invalid_host)
            return has_key ? "the host is refused without TLS" : "another host NQN is refused";
        throw;
    }
    throw Error(has_key ? "a host was admitted without its TLS key"
                        : "a host that is not listed was admitted");
}

std::string Checks::sizes() {
    Session session(options_);
    const host::ControllerInfo info = session.connect(1, 1).info();
    const auto largest =
        static_cast<uint32_t>(std::min<uint64_t>(info.max_transfer_bytes, PrivateTarget::disk_bytes));
    const TransferSizes sizes(disk_block_bytes, largest);
    RoundTrips trips(session, largest);
    const Clock& clock = session.poller().clock();
    const Time deadline = clock.now() + longest_load(duration_);
    size_t tried = 0;
    for (; tried < sizes.all.size() && (tried < sizes.essential || clock.now() < deadline); ++tried) {
        const uint32_t bytes = sizes.all[tried];
        trips.write(bytes, host::Placement::keyed);
        trips.read_back();
        if (bytes > info.in_capsule_bytes) continue;
        trips.write(bytes, host::Placement::in_capsule);
        trips.read_back();
    }
    session.shut_down();
    return fmt::format("{} of the {} sizes from {} to {} written and read back", tried, sizes.all.size(),
                       format_bytes(disk_block_bytes), format_bytes(largest));
}

std::string Checks::wrap_around() {
    constexpr uint64_t least_rounds = 4;
    constexpr uint64_t enough_commands = 2 << 16;  // for counters of 16 bits
    Session session(options_);
    host::Controller& controller = session.connect(1, host::Queue::max_depth);
    const uint64_t entries = controller.io(0).depth() + 1;
    Traffic traffic(session, controller, random_workload(1, disk_block_bytes, 50));
    traffic.run([&] {
        return traffic.commands() >= least_rounds * entries &&
               (traffic.commands() >= enough_commands || traffic.elapsed() >= longest_load(duration_));
    });
    traffic.finish();
    session.shut_down();
    return fmt::format("{} verified commands through a full queue of {} entries", traffic.commands(),
                       entries);
}

/// The steady controller shares the target's poller, and so its shared queues, with those that disconnect.
std::string Checks::disconnects() {
    constexpr unsigned least_rounds = 2, most_rounds = 20;
    Session session(options_);
    Traffic steady(session, session.connect(1, 4), random_workload(1, 8 * KiB, 50));
    unsigned rounds = 0;
    while (rounds < least_rounds || (rounds < most_rounds && steady.elapsed() < longest_load(duration_))) {
        connect_and_drop(session, ++rounds % 2 ? 32 * KiB : 4 * KiB);
        const uint64_t wanted = steady.commands() + 8;
        steady.run([&] { return steady.commands() >= wanted; });
    }
    steady.finish();
    session.shut_down();
    if (!eventually(options_.timeout,
                    [this] { return target_.ask("connections").at("connections").empty(); })) {
        throw Error("the target keeps connections whose host has gone");
    }
    return fmt::format("{} under load, while another controller verified {} commands", rounds,
                       steady.commands());
}

/// The poller's total sleep time, from an arbitrary origin.
Duration Checks::time_asleep() const {
    const Json sample = target_.ask("statistics");
    const std::chrono::duration<double> seconds(sample.at("time_seconds").get<double>() -
                                                sample.at("pollers").at(0).at("busy_seconds").get<double>());
    return std::chrono::duration_cast<Duration>(seconds);
}

std::string Checks::sleep() {
    constexpr int rounds = 10;
    constexpr Duration pause = 20ms;  // far more than a poller spins
    // The daemon pings its pollers once a second, so a lost completion event delays a command and does not
    // lose it.
    constexpr Duration longest_wakeup = 300ms;

    Session session(options_);
    session.connect(1, 1);
    RoundTrips trips(session, 8 * KiB);
    const Clock& clock = session.poller().clock();
    tools::Histogram latencies;
    const auto after_a_pause = [&](const auto& command) {
        std::this_thread::sleep_for(pause);
        const Time started = clock.now();
        command();
        latencies.add(clock.now() - started);
    };
    const Duration asleep_before = time_asleep();
    for (int round = 0; round < rounds; ++round) {
        after_a_pause([&trips] { trips.write(8 * KiB); });
        after_a_pause([&trips] { trips.read_back(); });
    }
    if (time_asleep() - asleep_before < pause) throw Error("the target's poller never slept");
    const Duration median = latencies.percentile(50);
    if (median > longest_wakeup) {
        throw Error(fmt::format("a sleeping poller takes {} ms to answer: completion events do not wake it",
                                median / 1ms));
    }
    session.shut_down();
    return fmt::format("{} commands woke the poller, in a median of {:.0f} us", latencies.count(),
                       to_microseconds(median));
}

Speed Checks::speed() {
    Speed speed;
    for (const bool deep : {true, false}) {
        Session session(options_);
        Traffic traffic(session, deep ? session.connect(speed_queues, speed_depth) : session.connect(1, 1),
                        random_workload(1, 4 * KiB, 100));
        traffic.run([&] { return traffic.commands() > 0 && traffic.elapsed() >= duration_; });
        if (deep) {
            speed.iops = static_cast<double>(traffic.commands()) / to_seconds(traffic.elapsed());
        } else {
            speed.median_latency = traffic.result().reads.percentile(50);
            speed.p99_latency = traffic.result().reads.percentile(99);
        }
        traffic.finish();
        session.shut_down();
    }
    return speed;
}

std::string describe(const Speed& speed) {
    return fmt::format("4 KiB reads: {:.0f} IOPS at {} x {}; at depth 1, median {:.1f} us, p99 {:.1f} us",
                       speed.iops, speed_queues, speed_depth, to_microseconds(speed.median_latency),
                       to_microseconds(speed.p99_latency));
}

}  // namespace nvmeofd::selftest
