#include "nvmf/host/discovery.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/units.hpp"

namespace nvmeofd::host {
namespace {

constexpr unsigned max_log_readings = 10;
constexpr size_t max_piece_bytes = 64 * KiB;

/// Reads the header, the entries in pieces, and the header again. The outstanding command keeps it alive.
class LogReader : public std::enable_shared_from_this<LogReader> {
public:
    LogReader(Controller& controller, std::function<void(DiscoveryLog)> done)
        : controller_(controller),
          done_(std::move(done)),
          log_{.service = controller.options().route.target} {}

    void read_header() { read(0, discovery_record_bytes, &LogReader::take_header); }

private:
    using Take = void (LogReader::*)(std::span<const std::byte>);

    void read(uint64_t offset, size_t bytes, Take take) {
        controller_.admin().fetch(
            command::get_log_page(NVME_LOG_LID_DISCOVER, bytes, offset), bytes,
            [self = shared_from_this(), take](const Reply& reply, std::span<const std::byte> data) {
                if (!reply.ok()) return self->refused(reply);
                try {
                    (*self.*take)(data);
                } catch (const Error& error) {
                    return self->fail({Step::discovery, error.what()});
                }
                self->proceed();
            });
    }

    void take_header(std::span<const std::byte> data) {
        const DiscoveryHeader header = parse_discovery_header(data);
        complete_ = readings_ > 0 && header.generation == log_.generation && header.entries == expected_;
        if (complete_) return;
        if (++readings_ > max_log_readings) throw Error("the discovery log keeps changing while it is read");
        if (header.entries > max_discovery_entries) {
            throw Error(fmt::format("the discovery log claims {} entries, and the limit is {}",
                                    header.entries, max_discovery_entries));
        }
        log_.generation = header.generation;
        log_.entries.clear();
        expected_ = header.entries;
    }

    void take_entries(std::span<const std::byte> data) {
        for (DiscoveryEntry& entry : parse_discovery_entries(data)) log_.entries.push_back(std::move(entry));
    }

    void proceed() {
        if (complete_) return done_(std::move(log_));
        const size_t have = log_.entries.size();
        if (have == expected_) return read_header();
        const size_t bytes = std::min<size_t>({(expected_ - have) * discovery_record_bytes, max_piece_bytes,
                                               controller_.info().max_transfer_bytes});
        read((have + 1) * discovery_record_bytes, bytes, &LogReader::take_entries);
    }

    void refused(const Reply& reply) {
        Failure failure = reply.failure(Step::discovery, "reading the discovery log");
        if (const std::optional<Failure>& end = controller_.admin().failure()) failure.reason = end->reason;
        // A log that has shrunk refuses an offset past its new end.
        if (!reply.answered || readings_ == 0 || ++readings_ > max_log_readings) return fail(failure);
        log_.entries.clear();
        expected_ = SIZE_MAX;
        read_header();
    }

    void fail(Failure failure) { done_({.service = log_.service, .failure = std::move(failure)}); }

    Controller& controller_;
    std::function<void(DiscoveryLog)> done_;
    DiscoveryLog log_;
    size_t expected_ = 0;
    unsigned readings_ = 0;
    bool complete_ = false;
};

}  // namespace

void read_discovery_log(Controller& controller, std::function<void(DiscoveryLog)> done) {
    std::make_shared<LogReader>(controller, std::move(done))->read_header();
}

Discovery::Discovery(Host& host, ControllerOptions options, Events events, bool follow_referrals)
    : host_(host),
      options_(std::move(options)),
      events_(std::move(events)),
      follow_referrals_(follow_referrals),
      services_{options_.route.target} {
    options_.subsystem_nqn = spec::discovery_nqn;
    options_.io_queues = 0;
    options_.keep_alive = {};
    options_.reconnects = 0;
    connect_next();
}

/// Replacing the controller drops whatever callbacks the last one had left.
void Discovery::connect_next() {
    controller_.reset();
    if (logs_.size() == services_.size()) return std::exchange(events_.done, nullptr)(std::move(logs_));

    ControllerOptions options = options_;
    options.route.target = services_[logs_.size()];
    if (options.route.source.family() != options.route.target.family() && !logs_.empty()) {
        options.route.source = {};
    }
    ControllerEvents events;
    events.ready = [this] {
        read_discovery_log(*controller_, [this](DiscoveryLog log) {
            controller_->shut_down([this, log = std::move(log)](const auto&) { record(log); });
        });
    };
    events.failed = [this](const Failure& failure, bool) {
        Failure reported = failure;
        if (reported.step == Step::running) reported.step = Step::discovery;
        record({.service = services_[logs_.size()], .failure = reported});
    };
    if (logs_.empty() && events_.passed) {
        events.passed = [this](Step step) { events_.passed(step, controller_->admin().path()); };
    }
    controller_ = std::make_unique<Controller>(host_, std::move(options), std::move(events));
    controller_->connect();
}

void Discovery::record(DiscoveryLog log) {
    for (const DiscoveryEntry& entry : log.entries) {
        if (follow_referrals_ && entry.subtype == NVME_NQN_DISC && entry.is_on(options_.route.transport))
            add_referral(entry, log.service);
    }
    logs_.push_back(std::move(log));
    connect_next();
}

void Discovery::add_referral(const DiscoveryEntry& entry, const Address& referrer) {
    const Address address = entry.ip_address.with_scope(referrer.scope());
    if (address.is_wildcard() || services_.size() >= max_discovery_services) return;
    if (std::ranges::count(services_, address) == 0) services_.push_back(address);
}

}  // namespace nvmeofd::host
