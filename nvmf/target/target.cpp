#include "nvmf/target/target.hpp"

#include <algorithm>
#include <tuple>

#include "nvmf/target/subsystem.hpp"

namespace nvmeofd::target {
namespace {

SubsystemSettings discovery_settings(const PortTable& table) {
    SubsystemSettings discovery{.nqn = std::string(spec::discovery_nqn),
                                .serial = "discovery",
                                .allow_any_host = true,
                                .io_queues = 0};
    for (const PortSettings& port : table.ports) discovery.ports.insert(port.id);
    return discovery;
}

}  // namespace

Target::Target(const Clock& clock, Random& random, Workers& workers)
    : random_(random), workers_(workers), started_(clock.now()) {
    serve(discovery_settings(*ports_));
}

void Target::apply(const Update& update, std::function<void()> applied) {
    const bool new_ports = update.ports && *update.ports != *ports_;
    if (new_ports) ports_ = std::make_shared<PortTable>(*update.ports);

    std::set<std::string> touched(update.removed.begin(), update.removed.end());
    for (const std::string& nqn : update.removed) stop_serving(nqn);
    for (const SubsystemSettings& settings : update.changed) {
        serve(settings);
        touched.insert(settings.nqn);
    }
    if (new_ports) {
        serve(discovery_settings(*ports_));
        for (const auto& subsystem : subsystems()) {
            subsystem->set_ports(ports_);
            touched.insert(subsystem->nqn());
        }
    }
    // Last, so that a host can connect to whatever it discovers.
    if (discovery_log_.apply(update)) touched.emplace(spec::discovery_nqn);

    const auto refresh = [touched = std::move(touched)](PollGroup& group, const Done& refreshed) {
        for (const std::string& nqn : touched) group.refresh(nqn);
        refreshed();
    };
    ask_poll_groups(refresh, applied ? std::move(applied) : Done([] {}));
}

void Target::serve(const SubsystemSettings& settings) {
    auto subsystem = find(settings.nqn);
    if (!subsystem)
        subsystem = std::make_shared<Subsystem>(settings.nqn, random_.make<uint16_t>(), poll_groups_);
    subsystem->apply(settings, ports_);
    const std::lock_guard lock(mutex_);
    subsystems_.try_emplace(settings.nqn, subsystem);
}

void Target::stop_serving(const std::string& nqn) {
    std::unique_lock lock(mutex_);
    const auto removed = subsystems_.extract(nqn);
    lock.unlock();
    // Empty settings end its controllers, and refuse a Connect that has found it already.
    if (removed) removed.mapped()->apply({.nqn = nqn}, ports_);
}

void Target::ask_poll_groups(const std::function<void(PollGroup&, const Done&)>& ask, Done done) {
    if (poll_groups_.empty()) return done();
    const Done answered = [done = std::move(done),
                           left = std::make_shared<std::atomic<size_t>>(poll_groups_.size())] {
        if (--*left == 0) done();
    };
    for (PollGroup* group : poll_groups_)
        group->poller().post([group, ask, answered] { ask(*group, answered); });
}

std::vector<std::shared_ptr<Subsystem>> Target::subsystems() const {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<Subsystem>> all;
    all.reserve(subsystems_.size());
    for (const auto& [nqn, subsystem] : subsystems_) all.push_back(subsystem);
    return all;
}

std::shared_ptr<Subsystem> Target::find(std::string_view nqn) const {
    const std::lock_guard lock(mutex_);
    const auto found = subsystems_.find(nqn);
    return found == subsystems_.end() ? nullptr : found->second;
}

std::vector<ControllerInfo> Target::controllers(const std::optional<std::string>& nqn) const {
    std::vector<ControllerInfo> all;
    if (nqn) {
        const auto found = find(*nqn);
        return found ? found->controllers() : all;
    }
    for (const auto& subsystem : subsystems()) {
        for (ControllerInfo& info : subsystem->controllers()) all.push_back(std::move(info));
    }
    return all;
}

std::vector<auth::TlsCredentials> Target::tls_credentials(const std::string& host,
                                                          const std::string& subsystem) const {
    std::vector<auth::TlsCredentials> keys;
    for (const auto& each : subsystem == spec::discovery_nqn ? subsystems() : std::vector{find(subsystem)}) {
        const auto found = each ? each->tls_credentials(host) : std::nullopt;
        if (found && std::ranges::find(keys, *found) == keys.end()) keys.push_back(*found);
    }
    return keys;
}

bool Target::disconnect(const std::string& subsystem, uint16_t controller_id) {
    const auto found = find(subsystem);
    return found && found->disconnect(controller_id);
}

void Target::when_drained(std::function<void()> done, const DrainScope& scope) {
    const auto drain = [scope](PollGroup& group, const Done& drained) {
        group.drains().start(scope, drained);
    };
    ask_poll_groups(drain, std::move(done));
}

std::unique_ptr<WritePause> Target::pause_writes(const std::string& subsystem, uint32_t nsid,
                                                 std::function<void(bool)> flushed) const {
    const auto found = find(subsystem);
    const auto listing = found ? found->listing(nsid) : nullptr;
    if (!listing || !listing->settings.disk) return nullptr;
    return std::make_unique<WritePause>(*listing, workers_, std::move(flushed));
}

std::optional<NamespaceRecord> Target::record(const std::string& subsystem, uint32_t nsid) const {
    const auto found = find(subsystem);
    return found ? found->record(nsid) : std::nullopt;
}

void Target::collect_usage(std::function<void(std::vector<Usage>)> done) {
    struct Sums {
        std::mutex mutex;
        std::map<std::tuple<std::string, uint32_t, std::string>, Activity> by_key;
    };
    const auto sums = std::make_shared<Sums>();
    const auto add = [sums](PollGroup& group, const Done& added) {
        std::vector<Usage> part;
        for (const auto& [nqn, channels] : group.subsystems()) channels.report(part);
        std::unique_lock lock(sums->mutex);
        for (const Usage& usage : part)
            sums->by_key[{usage.subsystem, usage.nsid, usage.host}] += usage.activity;
        lock.unlock();
        added();
    };
    ask_poll_groups(add, [sums, done = std::move(done)] {
        std::vector<Usage> all;
        all.reserve(sums->by_key.size());
        for (const auto& [key, activity] : sums->by_key)
            all.push_back({get<0>(key), get<1>(key), get<2>(key), activity});
        done(std::move(all));
    });
}

}  // namespace nvmeofd::target
