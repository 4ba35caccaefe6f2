#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "core/storage/ceph/client.hpp"

namespace nvmeofd::storage::ceph {

/// One gateway's connection for one group of images, and its part in deciding who serves them.
///
/// Two kinds of RADOS lock do that. The group's *lease* expires unless it is renewed, and says who
/// should serve. An image's *claim* never expires, and names the only client that may have I/O in flight
/// on it: it passes on once that client has drained and let go, or has been blocklisted. So the order of
/// writes rests on no clock, nor on the gateways' configurations being alike.
///
/// Everything but has_lease() blocks, and fails as client.hpp says. Replace it if update_lease() fails.
class Session {
public:
    struct LeaseParams {
        std::string group;  ///< the object that has the lease
        unsigned gateway = 0;
        Duration lease{};

        // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the generated comparison with 0 for one
        auto operator<=>(const LeaseParams&) const = default;
    };

    struct Eligibility {
        bool reachable = false;  ///< hosts can reach the group here
        bool home = false;       ///< this is the group's preferred gateway
        bool ready = false;      ///< all its images can be served here, so it may be taken over
    };

    /// A gateway that is `releasing` gives the lease up once its images are closed.
    enum class Role { standby, owner, releasing };

    /// While it lasts, nobody else can serve the image without blocklisting this session.
    class Claim {
    public:
        /// Only for the owner. Throws Error with EBUSY if the image is served in another group.
        Claim(Session& session, const std::string& image_id);
        Claim(const Claim&) = delete;
        Claim& operator=(const Claim&) = delete;
        ~Claim();

    private:
        Session& session_;
        const Lock lock_;
    };

    Session(const PoolAddress& address, LeaseParams params);

    /// Takes, renews or gives up the lease. To be called every update_interval(), by one thread at a time.
    Role update_lease(Eligibility state);
    static Duration update_interval(Duration lease) { return lease / 16; }

    /// Turns false well before another gateway can take the lease. librbd answers some reads from cached
    /// metadata without asking an OSD, so blocklisting alone would not prevent stale reads.
    bool has_lease() const { return clock_.now() < lease_end_.load(std::memory_order_relaxed); }

    /// Once this returns, nothing that `address` has sent can land after what this session sends.
    void blocklist(const std::string& address);
    bool has_blocklisted(const std::string& address);

    Client& client() const { return *client_; }

private:
    void hold_lease(Eligibility state);
    void try_to_take_lease(Eligibility state);
    bool renew();
    void set_role(Role role);
    bool has_claims();

    void acquire(const Lock& claim);
    void fence(const Lock& claim, const LockHolder& holder);
    void release(const Lock& claim);

    const LeaseParams params_;
    const std::string cookie_;
    const Lock lease_;
    const Lock request_;  ///< held by the home gateway while it wants the group back
    const SystemClock clock_;
    const std::unique_ptr<Client> client_;
    std::atomic<Time> lease_end_{};

    // These belong to update_lease().
    Time last_update_;
    Time reachable_since_;
    Time backoff_until_{};
    Time release_deadline_{};

    std::mutex mutex_;           ///< never held across a call to the cluster
    Role role_ = Role::standby;  ///< only update_lease() changes it
    std::set<std::string> claims_;

    std::mutex blocklist_mutex_;
    std::set<std::string> blocklisted_;
};

/// The name of an object in which something is kept about an image.
std::string object_of(const std::string& image_id, std::string_view what);

}  // namespace nvmeofd::storage::ceph
