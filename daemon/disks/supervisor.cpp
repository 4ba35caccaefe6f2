#include "daemon/disks/supervisor.hpp"

#include <algorithm>

#include "daemon/state/identity.hpp"

namespace nvmeofd::disks {
namespace {

/// A tick looks at every volume, so however many ask for one, they share it.
constexpr Duration shortest_tick = std::chrono::milliseconds(20);

/// Watching disks takes a fixed, small share of a core, however many there are.
constexpr Duration shortest_check_interval = std::chrono::seconds(1);
constexpr Duration check_interval_per_disk = std::chrono::milliseconds(20);

/// A disk without a location belongs to its namespace.
std::string disk_key(const Volume& volume) {
    const std::string location = state::location_of(volume.wanted());
    return location.empty() ? volume.id().text() : location;
}

}  // namespace

Supervisor::Supervisor(const Services& services, std::function<void()> changed)
    : services_(services),
      changed_(std::move(changed)),
      gateway_(services.loop, services.workers, services.random, [this](const state::NamespaceId& id) {
          if (Volume* volume = find(id)) volume->restart();
      }) {}

void Supervisor::apply(const config::Config& config, const Places& places) {
    const std::set<state::NamespaceId> regrouped = gateway_.apply(config);
    Volumes former = std::exchange(volumes_, {});
    std::vector<std::pair<Volume*, const config::Namespace*>> kept;
    std::vector<Volume*> added;
    for (const config::Subsystem& subsystem : config.subsystems) {
        for (const config::Namespace& wanted : subsystem.namespaces) {
            const state::NamespaceId id{subsystem.nqn, wanted.nsid};
            const auto old = former.find(id);
            if (old != former.end() && !regrouped.contains(id) && can_keep(*old->second, wanted, places)) {
                kept.emplace_back(old->second.get(), &wanted);
                volumes_.insert(former.extract(old));
            } else {
                Neighbours& neighbours = *this;
                volumes_[id] = std::make_unique<Volume>(services_, neighbours, id, wanted);
                added.push_back(volumes_[id].get());
            }
        }
    }
    by_place_.clear();
    by_fingerprint_.clear();
    for (auto& [id, volume] : former) depart(std::move(volume));
    services_.backends.keep_only(config);
    for (const auto& [volume, wanted] : kept) {
        volume->reconfigure(*wanted);
        progressed(*volume);
    }
    for (Volume* volume : added) volume->restart();
}

bool Supervisor::can_keep(const Volume& volume, const config::Namespace& wanted, const Places& places) const {
    const state::KnownDisk* known = services_.keeper.current().find(volume.id());
    if (wanted.type != volume.wanted().type) return false;
    if (const auto& listed = volume.listed()) {
        if (!known || known->retired || known->identity != listed->identity) return false;
        if (state::is_relabelled(wanted, *listed)) return false;
    }
    if (state::location_of(wanted) == state::location_of(volume.wanted())) return true;
    const auto place = places.find(volume.id());
    return volume.condition() == Condition::online && place != places.end() &&
           place->second == volume.place();
}

void Supervisor::retire_all() {
    for (auto& [id, volume] : std::exchange(volumes_, {})) depart(std::move(volume));
    gateway_.apply({});
}

void Supervisor::depart(std::unique_ptr<Volume> volume) {
    std::string key = disk_key(*volume);
    departing_.emplace(std::move(key), std::move(volume))->second->retire();
    wake_at({});
}

void Supervisor::when_settled(Duration patience, std::function<void()> settled) {
    waiters_.push_back({patience, std::move(settled)});
    services_.loop.post([this] { answer_waiters(); });
}

Volume* Supervisor::find(const state::NamespaceId& id) const {
    const auto found = volumes_.find(id);
    return found == volumes_.end() ? nullptr : found->second.get();
}

std::vector<const Volume*> Supervisor::closing() const {
    std::vector<const Volume*> closing;
    for (const auto& [key, volume] : departing_) {
        if (!volume->idle()) closing.push_back(volume.get());
    }
    return closing;
}

const Volume* Supervisor::holder_of(const std::string& place) const {
    const auto hint = by_place_.find(place);
    const Volume* volume = hint == by_place_.end() ? nullptr : find(hint->second);
    return volume && volume->is_open() && volume->place() == place ? volume : nullptr;
}

const Volume* Supervisor::owner_of(const std::string& fingerprint) const {
    const auto hint = by_fingerprint_.find(fingerprint);
    const Volume* volume = hint == by_fingerprint_.end() ? nullptr : find(hint->second);
    const state::KnownDisk* known = volume ? services_.keeper.current().find(volume->id()) : nullptr;
    const bool owns =
        known && known->fingerprint == fingerprint && !state::accepts_another_disk(volume->wanted(), known);
    return owns ? volume : nullptr;
}

bool Supervisor::is_still_closing(const Volume& volume) const {
    if (departing_.empty()) return false;
    const auto [first, last] = departing_.equal_range(disk_key(volume));
    return std::any_of(first, last, [](const auto& old) { return !old.second->idle(); });
}

Duration Supervisor::check_interval() const {
    return std::max(shortest_check_interval, check_interval_per_disk * static_cast<int64_t>(volumes_.size()));
}

void Supervisor::progressed(const Volume& volume) {
    if (volume.is_open() && !volume.place().empty()) by_place_[volume.place()] = volume.id();
    const state::KnownDisk* known = services_.keeper.current().find(volume.id());
    if (known && !known->fingerprint.empty() && find(volume.id()) == &volume &&
        !state::accepts_another_disk(volume.wanted(), known)) {
        by_fingerprint_[known->fingerprint] = volume.id();
    }

    if (volume.unsettled_since()) {
        unsettled_.insert(&volume);
    } else if (unsettled_.erase(&volume) && !waiters_.empty() && !std::exchange(answer_planned_, true)) {
        services_.loop.post([this] { answer_waiters(); });
    }
    wake_at(volume.idle() && find(volume.id()) != &volume ? Time{} : volume.due());
}

void Supervisor::wake_at(Time time) {
    time = std::max(time, last_tick_ + shortest_tick);
    if (time >= next_tick_) return;
    next_tick_ = time;
    services_.loop.after(std::max(time - services_.loop.now(), Duration::zero()), [this, time] {
        if (time == next_tick_) tick();
    });
}

void Supervisor::tick() {
    last_tick_ = services_.loop.now();
    next_tick_ = Time::max();
    std::erase_if(departing_, [](const auto& old) { return old.second->idle(); });

    Time next = Time::max();
    for (const auto& [id, volume] : volumes_) {
        if (volume->due() <= last_tick_) volume->advance();
        next = std::min(next, volume->due());
    }
    wake_at(next);
    answer_waiters();
}

void Supervisor::answer_waiters() {
    answer_planned_ = false;
    const Time now = services_.loop.now();
    std::list<Waiter> ready;
    for (auto waiter = waiters_.begin(); waiter != waiters_.end();) {
        const auto deadline = [&](const Volume* volume) {
            const Duration patience =
                volume->listed() ? waiter->patience : std::max(waiter->patience, disk_patience);
            return volume->unsettled_since().value_or(Time{}) + patience;
        };
        const auto awaited = std::find_if(unsettled_.begin(), unsettled_.end(),
                                          [&](const Volume* volume) { return deadline(volume) > now; });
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
