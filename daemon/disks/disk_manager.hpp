#pragma once

#include <list>

#include "daemon/disks/backing_disk.hpp"
#include "daemon/disks/gateway.hpp"

namespace nvmeofd::disks {

/// How long a request waits for a disk before it answers without it.
inline constexpr Duration disk_timeout = std::chrono::seconds(2);

/// Where new locations lead: see place_of().
using Places = std::map<NamespaceId, std::string>;

/// Owns a BackingDisk for every configured namespace, and the timer for their retries and checks.
class DiskManager final : private BackingDisk::Manager {
public:
    using BackingDisks = std::map<NamespaceId, std::unique_ptr<BackingDisk>>;

    /// The target needs new settings for this namespace. The callback must not call the manager.
    using Changed = std::function<void(const NamespaceId&)>;

    DiskManager(const Services& services, Changed changed);

    /// Keeps a BackingDisk only if its disk and identity are certainly unchanged. Otherwise a new one
    /// replaces it, and identifies the disk again. Namespaces outside `scope` are not touched.
    void apply(const config::Config& config, const Places& places, const config::Scope& scope);

    /// Closes every disk, and leaves the contents of RAM disks alone.
    void retire_all();

    /// Calls back when every pending open or close has finished or timed out. The limit is `timeout` for a
    /// listed namespace, and at least disk_timeout for one that hosts do not see yet.
    void when_settled(Duration timeout, std::function<void()> settled);

    const BackingDisks& all() const { return disks_; }
    BackingDisk* find(const NamespaceId& id) const;

    /// The retired disks that are still open, or still have a job pending.
    std::vector<const BackingDisk*> closing() const;

    Gateway& gateway() const { return gateway_; }
    const BackingDisk* holder_of(const std::string& place) const override;

private:
    struct Waiter {
        Duration timeout;
        std::function<void()> settled;
    };

    const BackingDisk* owner_of(const storage::Fingerprint& fingerprint) const override;
    bool is_still_closing(const BackingDisk& disk) const override;
    Duration check_interval() const override;
    void progressed(const BackingDisk& disk) override;
    void check(const NamespaceId& id) override;
    void republish(const NamespaceId& id) override { changed_(id); }

    bool can_keep(const BackingDisk& disk, const config::Namespace& wanted, const Places& places) const;
    void retire(std::unique_ptr<BackingDisk> disk);
    void wake_at(Time time);
    void tick();
    void answer_waiters();

    const Services services_;
    const Changed changed_;
    Gateway& gateway_;
    BackingDisks disks_;
    std::multimap<std::string, std::unique_ptr<BackingDisk>> retiring_;  ///< by disk_key()
    std::set<const BackingDisk*> unsettled_;
    std::list<Waiter> waiters_;

    /// Indexes that may be out of date, so every hit is verified.
    std::map<std::string, NamespaceId> by_place_;
    std::map<std::string, NamespaceId> by_fingerprint_;

    Time last_tick_{};
    Time next_tick_ = Time::max();
    bool answer_planned_ = false;
};

}  // namespace nvmeofd::disks
