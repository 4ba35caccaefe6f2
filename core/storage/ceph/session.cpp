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

Session::Session(const PoolAddress& address, LeaseParams params)
    : params_(std::move(params)),
      cookie_(fmt::format("gateway {}", params_.gateway)),
      lease_{params_.group, lease_name},
      request_{params_.group, request_name},
      client_(connect(address)),
      last_update_(clock_.now()),
      reachable_since_(last_update_) {}

// The lease

Session::Role Session::update_lease(Eligibility state) {
    if (!state.reachable) reachable_since_ = clock_.now();
    role_ == Role::standby ? try_to_take_lease(state) : hold_lease(state);
    last_update_ = clock_.now();
    return role_;
}

void Session::try_to_take_lease(Eligibility state) {
    const bool taken = client_->holder(lease_).has_value();
    const Time now = clock_.now();
    const Duration grace_period = params_.lease * 3 / 8;

    // Whatever delayed this update probably delayed the owner too, so give it time to renew.
    if (now - last_update_ > params_.lease / 2) backoff_until_ = now + grace_period;
    if (!state.reachable || now < backoff_until_) return;

    if (taken) {
        // Hosts get time to connect here again before the group comes back.
        if (state.home && state.ready && now >= reachable_since_ + 2 * params_.lease)
            client_->lock(request_, cookie_, params_.lease / 4);
        return;
    }
    if (!state.home && (now < reachable_since_ + grace_period || client_->holder(request_))) return;
    if (!renew()) return;
    if (state.home) client_->unlock(request_, cookie_);
    set_role(Role::owner);
}

void Session::hold_lease(Eligibility state) {
    if (role_ == Role::releasing && (!has_claims() || clock_.now() >= release_deadline_)) {
        // If an image has not drained in all this time, the next owner blocklists us.
        set_role(Role::standby);
        return client_->unlock(lease_, cookie_);
    }
    if (!renew()) {
        reachable_since_ = clock_.now();
        return set_role(Role::standby);
    }
    if (role_ == Role::owner && (!state.reachable || (!state.home && client_->holder(request_)))) {
        release_deadline_ = clock_.now() + params_.lease;
        set_role(Role::releasing);
    }
}

bool Session::renew() {
    // The OSD counts from when the request arrives, which is later.
    const Time end = clock_.now() + params_.lease * 3 / 4;
    if (!client_->lock(lease_, cookie_, params_.lease)) return false;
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

/// A claim's cookie names the object with the holder's lease, which shows whether the holder is alive.
void Session::acquire(const Lock& claim) {
    if (!client_->lock(claim, params_.group, Duration::zero())) {
        if (const std::optional<LockHolder> holder = client_->holder(claim)) fence(claim, *holder);
        if (!client_->lock(claim, params_.group, Duration::zero()))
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
    if (client_->holder(claim) != holder) return;  // it has released the claim meanwhile
    blocklist(holder.address);
    client_->break_lock(claim, holder);
}

void Session::blocklist(const std::string& address) {
    const std::lock_guard lock(blocklist_mutex_);
    if (blocklisted_.contains(address)) return;
    client_->blocklist(address);
    client_->catch_up();
    blocklisted_.insert(address);
    log::warning("blocklisted the Ceph client {}, which has fallen silent while it held an image",
                 quote(address));
}

bool Session::has_blocklisted(const std::string& address) {
    const std::lock_guard lock(blocklist_mutex_);
    return blocklisted_.contains(address);
}

void Session::release(const Lock& claim) {
    try {
        client_->unlock(claim, params_.group);
    } catch (const Error& error) {
        log::debug("{}", error.what());  // whoever wants the image next blocklists us, if need be
    }
    const std::lock_guard lock(mutex_);
    claims_.erase(claim.object);
}

}  // namespace nvmeofd::storage::ceph
