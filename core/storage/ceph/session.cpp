#include "core/storage/ceph/session.hpp"

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace nvmeofd::storage::ceph {
namespace {

// Gateways of different releases have to agree on these names.
constexpr const char* lease_name = "lease";
constexpr const char* request_name = "request";
constexpr const char* claim_name = "claim";

}  // namespace

std::string object_of(const std::string& image_id, std::string_view what) {
    return fmt::format("nvmeofd.image.{}.{}", image_id, what);
}

Session::Session(const PoolAddress& address, Terms terms)
    : terms_(std::move(terms)),
      cookie_(fmt::format("gateway {}", terms_.gateway)),
      lease_{terms_.group, lease_name},
      request_{terms_.group, request_name},
      client_(connect(address)),
      last_turn_(clock_.now()),
      willing_since_(last_turn_) {}

// The lease

Session::Role Session::turn(Wish wish) {
    if (!wish.willing) willing_since_ = clock_.now();
    role_ == Role::standby ? contend(wish) : keep(wish);
    last_turn_ = clock_.now();
    return role_;
}

void Session::contend(Wish wish) {
    const bool taken = client_->holder(lease_).has_value();
    const Time now = clock_.now();
    const Duration head_start = terms_.lease * 3 / 8;

    // What has held us up will have held up the owner too, which is then about to renew.
    if (now - last_turn_ > terms_.lease / 2) calm_from_ = now + head_start;
    if (!wish.willing || now < calm_from_) return;

    if (taken) {
        // Hosts get time to connect here again before the group comes back.
        if (wish.home && wish.ready && now >= willing_since_ + 2 * terms_.lease)
            client_->lock(request_, cookie_, terms_.lease / 4);
        return;
    }
    if (!wish.home && (now < willing_since_ + head_start || client_->holder(request_))) return;
    if (!renew()) return;
    if (wish.home) client_->unlock(request_, cookie_);
    set_role(Role::owner);
}

void Session::keep(Wish wish) {
    if (role_ == Role::leaving && (!has_claims() || clock_.now() >= leave_by_)) {
        // If an image has not drained in all this time, the next owner blocklists us.
        set_role(Role::standby);
        return client_->unlock(lease_, cookie_);
    }
    if (!renew()) {
        willing_since_ = clock_.now();
        return set_role(Role::standby);
    }
    if (role_ == Role::owner && (!wish.willing || (!wish.home && client_->holder(request_)))) {
        leave_by_ = clock_.now() + terms_.lease;
        set_role(Role::leaving);
    }
}

bool Session::renew() {
    // The OSD counts from when the request arrives, which is later.
    const Time end = clock_.now() + terms_.lease * 3 / 4;
    if (!client_->lock(lease_, cookie_, terms_.lease)) return false;
    lease_end_ = end;
    return true;
}

void Session::set_role(Role role) {
    const std::lock_guard lock(mutex_);
    role_ = role;
    if (role == Role::standby) lease_end_ = Time{};
}

// Claims

bool Session::has_claims() {
    const std::lock_guard lock(mutex_);
    return !claims_.empty();
}

Session::Claim::Claim(Session& session, const std::string& image_id)
    : session_(session), lock_{object_of(image_id, "lock"), claim_name} {
    {
        const std::lock_guard lock(session_.mutex_);
        if (session_.role_ != Role::owner || !session_.has_lease())
            throw Error("this gateway does not have the lease on its ANA group", ENOENT);
        if (!session_.claims_.insert(lock_.object).second) throw Error("it is being served already", EBUSY);
    }
    try {
        session_.acquire(lock_);
    } catch (...) {
        session_.release(lock_);
        throw;
    }
}

Session::Claim::~Claim() {
    session_.release(lock_);
}

/// A claim's cookie is the object whose lease shows whether its holder lives.
void Session::acquire(const Lock& claim) {
    if (!client_->lock(claim, terms_.group, Duration::zero())) {
        if (const std::optional<LockHolder> holder = client_->holder(claim)) fence(claim, *holder);
        if (!client_->lock(claim, terms_.group, Duration::zero()))
            throw Error("another daemon has just taken it", EBUSY);
    }
    // Also if it was free: whoever blocklisted its last holder may have died before taking it.
    client_->catch_up();
}

void Session::fence(const Lock& claim, const LockHolder& holder) {
    const std::optional<LockHolder> leaseholder = client_->holder({holder.cookie, lease_name});
    if (leaseholder && leaseholder->client == holder.client) {
        throw Error(fmt::format("the daemon at {} serves it, in another subsystem or ANA group",
                                printable(holder.address)),
                    EBUSY);
    }
    if (client_->holder(claim) != holder) return;  // it has left in good order meanwhile
    shut_out(holder.address);
    client_->break_lock(claim, holder);
}

void Session::shut_out(const std::string& address) {
    const std::lock_guard lock(fence_mutex_);
    if (fenced_.contains(address)) return;
    client_->blocklist(address);
    client_->catch_up();
    fenced_.insert(address);
    log::warning("blocklisted the Ceph client {}, which has fallen silent while it held an image",
                 quote(address));
}

bool Session::has_shut_out(const std::string& address) {
    const std::lock_guard lock(fence_mutex_);
    return fenced_.contains(address);
}

void Session::release(const Lock& claim) {
    try {
        client_->unlock(claim, terms_.group);
    } catch (const Error& error) {
        log::debug("{}", error.what());  // whoever wants the image next blocklists us, if need be
    }
    const std::lock_guard lock(mutex_);
    claims_.erase(claim.object);
}

}  // namespace nvmeofd::storage::ceph
