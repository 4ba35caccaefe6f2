#pragma once

#include <list>

#include "daemon/disks/volume.hpp"

namespace nvmeofd::disks {

/// How long a request waits for a disk before it answers without it.
inline constexpr Duration disk_patience = std::chrono::seconds(2);

/// Where new locations lead: see place_of().
using Places = std::map<state::NamespaceId, std::string>;

/// A volume for every configured namespace, and the clock that drives them.
class Supervisor final : private Volume::Neighbours {
public:
    using Volumes = std::map<state::NamespaceId, std::unique_ptr<Volume>>;

    /// `changed` is a cue to give the target new settings. It must not call back.
    Supervisor(const Services& services, std::function<void()> changed);

    /// A volume stays as it is only where it is certain to be the same disk with the same identity.
    /// Otherwise a new one takes over, and finds out.
    void apply(const config::Config& config, const Places& places);

    /// Closes every disk, and leaves the contents of RAM disks alone.
    void retire_all();

    /// Calls back once every volume has done what it was last asked, or has had its time: `patience` for
    /// one that hosts see even without its disk, and at least disk_patience for one that they do not.
    void when_settled(Duration patience, std::function<void()> settled);

    const Volumes& volumes() const { return volumes_; }
    Volume* find(const state::NamespaceId& id) const;

    /// The volumes that have been retired, but still hold their disk or wait for it.
    std::vector<const Volume*> closing() const;

    Gateway& gateway() { return gateway_; }
    const Gateway& gateway() const override { return gateway_; }
    const Volume* holder_of(const std::string& place) const override;

private:
    struct Waiter {
        Duration patience;
        std::function<void()> settled;
    };

    const Volume* owner_of(const std::string& fingerprint) const override;
    bool is_still_closing(const Volume& volume) const override;
    Duration check_interval() const override;
    void progressed(const Volume& volume) override;
    void republish() override { changed_(); }

    bool can_keep(const Volume& volume, const config::Namespace& wanted, const Places& places) const;
    void depart(std::unique_ptr<Volume> volume);
    void wake_at(Time time);
    void tick();
    void answer_waiters();

    const Services services_;
    const std::function<void()> changed_;
    Gateway gateway_;
    Volumes volumes_;
    std::multimap<std::string, std::unique_ptr<Volume>> departing_;  ///< by the disk that each has to close
    std::set<const Volume*> unsettled_;
    std::list<Waiter> waiters_;

    /// Hints, which are checked on use.
    std::map<std::string, state::NamespaceId> by_place_;
    std::map<std::string, state::NamespaceId> by_fingerprint_;

    Time last_tick_{};
    Time next_tick_ = Time::max();
    bool answer_planned_ = false;
};

}  // namespace nvmeofd::disks
