#include "nvmf/target/target.hpp"

#include <tuple>

#include "nvmf/target/catalogue.hpp"
#include "nvmf/target/subsystem.hpp"

namespace nvmeofd::target {
namespace {

SubsystemSettings discovery_settings(const Settings& settings) {
    SubsystemSettings discovery{.nqn = std::string(spec::discovery_nqn),
                                .serial = "discovery",
                                .allow_any_host = true,
                                .io_queues = 0};
    for (const PortSettings& port : settings.ports) discovery.ports.insert(port.id);
    return discovery;
}

/// Adds up the shards' answers, and hands on the sum when the last of them lets go.
class UsageSum {
public:
    explicit UsageSum(std::function<void(std::vector<Usage>)> done, size_t parts)
        : done_(std::move(done)), parts_(parts) {}

    void add(const std::vector<Usage>& part) {
        std::unique_lock lock(mutex_);
        for (const Usage& usage : part) sums_[{usage.subsystem, usage.nsid, usage.host}] += usage.activity;
        if (--parts_) return;
        lock.unlock();

        std::vector<Usage> all;
        all.reserve(sums_.size());
        for (const auto& [key, activity] : sums_)
            all.push_back({get<0>(key), get<1>(key), get<2>(key), activity});
        done_(std::move(all));
    }

private:
    std::function<void(std::vector<Usage>)> done_;
    std::mutex mutex_;
    size_t parts_;
    std::map<std::tuple<std::string, uint32_t, std::string>, Activity> sums_;
};

}  // namespace

Target::Target(const Clock& clock, Random& random, Workers& workers)
    : random_(random), workers_(workers), started_(clock.now()), catalogue_(std::make_shared<Catalogue>()) {
    apply({});
}

Target::~Target() = default;

void Target::apply(const Settings& settings) {
    Subsystems old = subsystems();
    Subsystems current;
    const auto serve = [&](const SubsystemSettings& wanted) {
        auto kept = old.extract(wanted.nqn);
        auto subsystem = kept ? std::move(kept.mapped())
                              : std::make_shared<Subsystem>(wanted.nqn, random_.make<uint16_t>(), shards_);
        subsystem->apply(wanted, settings.ports);
        current[wanted.nqn] = std::move(subsystem);
    };
    for (const SubsystemSettings& wanted : settings.subsystems) serve(wanted);
    serve(discovery_settings(settings));

    auto listed = std::make_shared<const Catalogue>(Catalogue::of(settings, *catalogue()));
    {
        const std::lock_guard lock(mutex_);
        subsystems_.swap(current);
        catalogue_.swap(listed);
    }
    for (const auto& [nqn, removed] : old) removed->apply({.nqn = nqn}, settings.ports);
    for (Shard* shard : shards_) shard->poller().post([shard] { shard->refresh(); });
}

Target::Subsystems Target::subsystems() const {
    const std::lock_guard lock(mutex_);
    return subsystems_;
}

std::shared_ptr<const Catalogue> Target::catalogue() const {
    const std::lock_guard lock(mutex_);
    return catalogue_;
}

std::shared_ptr<Subsystem> Target::find(std::string_view nqn) const {
    const std::lock_guard lock(mutex_);
    const auto found = subsystems_.find(nqn);
    return found == subsystems_.end() ? nullptr : found->second;
}

std::vector<ControllerInfo> Target::controllers() const {
    std::vector<ControllerInfo> all;
    for (const auto& [nqn, subsystem] : subsystems()) {
        for (ControllerInfo& info : subsystem->controllers()) all.push_back(std::move(info));
    }
    return all;
}

bool Target::disconnect(const std::string& subsystem, uint16_t controller_id) {
    const auto found = find(subsystem);
    return found && found->end(controller_id, {EndReason::administrator, ""});
}

std::optional<NamespaceRecord> Target::record(const std::string& subsystem, uint32_t nsid) const {
    const auto found = find(subsystem);
    return found ? found->record(nsid) : std::nullopt;
}

void Target::collect_usage(std::function<void(std::vector<Usage>)> done) {
    if (shards_.empty()) return done({});
    const auto sum = std::make_shared<UsageSum>(std::move(done), shards_.size());
    for (Shard* shard : shards_) {
        shard->poller().post([shard, sum] {
            std::vector<Usage> part;
            shard->attachments().report(part);
            sum->add(part);
        });
    }
}

}  // namespace nvmeofd::target
