#include "daemon/disks/disk_manager.hpp"

#include <algorithm>

#include "daemon/state/identity.hpp"

namespace nvmeofd::disks {
namespace {

/// A tick visits every disk, so ticks are at least this far apart.
constexpr Duration shortest_tick = std::chrono::milliseconds(20);

/// The check interval grows with the number of disks, so that checks use a fixed share of a core.
constexpr Duration shortest_check_interval = std::chrono::seconds(1);
constexpr Duration check_time_per_disk = std::chrono::milliseconds(20);

/// The disk's location. RAM and null disks have none, and use the namespace's id.
std::string disk_key(const BackingDisk& disk) {
    const std::string location = location_of(disk.wanted());
    return location.empty() ? disk.id().text() : location;
}

}  // namespace

DiskManager::DiskManager(const Services& services, Changed changed)
    : services_(services), changed_(std::move(changed)), gateway_(services.backends.gateway()) {
    gateway_.on_move([this](const NamespaceId& id) {
        if (BackingDisk* disk = find(id)) disk->restart();
    });
}

void DiskManager::apply(const config::Config& config, const Places& places, const config::Scope& scope) {
    const std::set<NamespaceId> regrouped = gateway_.apply(config);
    BackingDisks former;
    for (auto entry = disks_.lower_bound({scope.value_or("")});
         entry != disks_.end() && config::covers(scope, entry->first.subsystem);)
        former.insert(former.end(), disks_.extract(entry++));
    std::vector<std::pair<BackingDisk*, const config::Namespace*>> kept;
    std::vector<BackingDisk*> added;
    for (const config::Subsystem& subsystem : config.subsystems) {
        if (!config::covers(scope, subsystem.nqn)) continue;
        for (const config::Namespace& wanted : subsystem.namespaces) {
            const NamespaceId id{subsystem.nqn, wanted.nsid};
            const auto old = former.find(id);
            if (old != former.end() && !regrouped.contains(id) && can_keep(*old->second, wanted, places)) {
                kept.emplace_back(old->second.get(), &wanted);
                disks_.insert(former.extract(old));
            } else {
                Manager& manager = *this;
                disks_[id] = std::make_unique<BackingDisk>(services_, manager, id, wanted);
                added.push_back(disks_[id].get());
            }
        }
    }
    if (!scope || !former.empty()) {
        for (auto* hints : {&by_place_, &by_fingerprint_})
            std::erase_if(*hints,
                          [&](const auto& hint) { return config::covers(scope, hint.second.subsystem); });
    }
    for (auto& [id, disk] : former) retire(std::move(disk));
    services_.backends.keep_only(config);
    for (const auto& [disk, wanted] : kept) {
        disk->reconfigure(*wanted);
        progressed(*disk);
    }
    for (BackingDisk* disk : added) disk->restart();
}

bool DiskManager::can_keep(const BackingDisk& disk, const config::Namespace& wanted,
                           const Places& places) const {
    const KnownDisk* known = services_.state_store.current().find(disk.id());
    if (wanted.type != disk.wanted().type) return false;
    // `disable` follows a disk to another NSID.
    if ((disk.condition() == Condition::disabled) !=
        services_.state_store.current().disabled.contains(disk.id()))
        return false;
    if (const auto& listed = disk.listed()) {
        if (!known || known->retired || known->identity != listed->identity) return false;
        if (state::is_relabelled(wanted, *listed)) return false;
    }
    if (location_of(wanted) == location_of(disk.wanted())) return true;
    const auto place = places.find(disk.id());
    return disk.is_online() && place != places.end() && place->second == disk.place();
}

void DiskManager::retire_all() {
    for (auto& [id, disk] : std::exchange(disks_, {})) retire(std::move(disk));
    gateway_.apply({});
}

void DiskManager::retire(std::unique_ptr<BackingDisk> disk) {
    std::string key = disk_key(*disk);
    retiring_.emplace(std::move(key), std::move(disk))->second->retire();
    wake_at({});
}

void DiskManager::when_settled(Duration timeout, std::function<void()> settled) {
    waiters_.push_back({timeout, std::move(settled)});
    services_.loop.post([this] { answer_waiters(); });
}

BackingDisk* DiskManager::find(const NamespaceId& id) const {
    const auto found = disks_.find(id);
    return found == disks_.end() ? nullptr : found->second.get();
}

std::vector<const BackingDisk*> DiskManager::closing() const {
    std::vector<const BackingDisk*> closing;
    for (const auto& [key, disk] : retiring_) {
        if (!disk->idle()) closing.push_back(disk.get());
    }
    return closing;
}

const BackingDisk* DiskManager::holder_of(const std::string& place) const {
    const auto hint = by_place_.find(place);
    const BackingDisk* disk = hint == by_place_.end() ? nullptr : find(hint->second);
    return disk && disk->is_open() && disk->place() == place ? disk : nullptr;
}

const BackingDisk* DiskManager::owner_of(const storage::Fingerprint& fingerprint) const {
    for (const std::string& key : {fingerprint.key, fingerprint.earlier_key, fingerprint.ssd_key}) {
        const auto hint = by_fingerprint_.find(key);
        const BackingDisk* disk = hint == by_fingerprint_.end() ? nullptr : find(hint->second);
        const KnownDisk* known = disk ? services_.state_store.current().find(disk->id()) : nullptr;
        if (known && state::is_entry_of(*known, fingerprint) &&
            !state::accepts_another_disk(disk->wanted(), known))
            return disk;
    }
    return nullptr;
}

void DiskManager::check(const NamespaceId& id) {
    if (BackingDisk* disk = find(id)) disk->check();
}

bool DiskManager::is_still_closing(const BackingDisk& disk) const {
    if (retiring_.empty()) return false;
    const auto [first, last] = retiring_.equal_range(disk_key(disk));
    return std::any_of(first, last, [](const auto& old) { return !old.second->idle(); });
}

Duration DiskManager::check_interval() const {
    return std::max(shortest_check_interval, check_time_per_disk * static_cast<int64_t>(disks_.size()));
}

void DiskManager::progressed(const BackingDisk& disk) {
    if (disk.is_open() && !disk.place().empty()) by_place_[disk.place()] = disk.id();
    const KnownDisk* known = services_.state_store.current().find(disk.id());
    if (known && !known->fingerprint.empty() && find(disk.id()) == &disk &&
        !state::accepts_another_disk(disk.wanted(), known)) {
        by_fingerprint_[known->fingerprint] = disk.id();
        if (!known->ssd_key.empty()) by_fingerprint_[known->ssd_key] = disk.id();
    }

    if (disk.unsettled_since()) {
        unsettled_.insert(&disk);
    } else if (unsettled_.erase(&disk) && !waiters_.empty() && !std::exchange(answer_planned_, true)) {
        services_.loop.post([this] { answer_waiters(); });
    }
    wake_at(disk.idle() && find(disk.id()) != &disk ? Time{} : disk.due());
}

void DiskManager::wake_at(Time time) {
    time = std::max(time, last_tick_ + shortest_tick);
    if (time >= next_tick_) return;
    next_tick_ = time;
    services_.loop.after(std::max(time - services_.loop.now(), Duration::zero()), [this, time] {
        if (time == next_tick_) tick();
    });
}

void DiskManager::tick() {
    last_tick_ = services_.loop.now();
    next_tick_ = Time::max();
    std::erase_if(retiring_, [](const auto& old) { return old.second->idle(); });

    Time next = Time::max();
    for (const auto& [id, disk] : disks_) {
        if (disk->due() <= last_tick_) disk->advance();
        next = std::min(next, disk->due());
    }
    wake_at(next);
    answer_waiters();
}

void DiskManager::answer_waiters() {
    answer_planned_ = false;
    const Time now = services_.loop.now();
    std::list<Waiter> ready;
    for (auto waiter = waiters_.begin(); waiter != waiters_.end();) {
        const auto deadline = [&](const BackingDisk* disk) {
            const Duration timeout =
                disk->listed() ? waiter->timeout : std::max(waiter->timeout, disk_timeout);
            return disk->unsettled_since().value_or(Time{}) + timeout;
        };
        const auto is_awaited = [&](const BackingDisk* disk) { return deadline(disk) > now; };
        const auto awaited = std::ranges::find_if(unsettled_, is_awaited);
        if (awaited == unsettled_.end()) {
            ready.splice(ready.end(), waiters_, waiter++);
        } else {
            wake_at(deadline(*awaited));
            ++waiter;
        }
    }
    for (const Waiter& waiter : ready) waiter.settled();
}

}  // namespace nvmeofd::disks
