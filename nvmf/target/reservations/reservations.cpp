#include "nvmf/target/reservations/reservations.hpp"

#include <algorithm>

#include "nvmf/target/limits.hpp"
#include "nvmf/target/request.hpp"

namespace nvmeofd::target {
namespace {

bool is_reservation_type(uint8_t type) {
    return type >= NVME_RESERVATION_RTYPE_WE && type <= NVME_RESERVATION_RTYPE_EAAR;
}

bool all_registrants_hold(uint8_t type) {
    return type == NVME_RESERVATION_RTYPE_WEAR || type == NVME_RESERVATION_RTYPE_EAAR;
}

bool registrants_have_access(uint8_t type) {
    return type >= NVME_RESERVATION_RTYPE_WERO;
}

bool anyone_may_read(uint8_t type) {
    return type == NVME_RESERVATION_RTYPE_WE || type == NVME_RESERVATION_RTYPE_WERO ||
           type == NVME_RESERVATION_RTYPE_WEAR;
}

/// Executes one command on a copy of the reservations.
class ReservationChange {
public:
    ReservationChange(Reservations state, const HostIdentity& host, const ReservationCommand& command)
        : state(std::move(state)), host_(host), command_(command) {}

    Status run() {
        if (command_.opcode == nvme_cmd_resv_register) return change_registration();
        const bool acquiring = command_.opcode == nvme_cmd_resv_acquire;
        const uint8_t last_action = acquiring ? uint8_t{NVME_RESERVATION_RACQA_PREEMPT_AND_ABORT}
                                              : uint8_t{NVME_RESERVATION_RRELA_CLEAR};
        if (command_.action > last_action) return status::invalid_field;
        if (acquiring && !is_reservation_type(command_.type)) return status::invalid_field;
        if (!knows_its_key()) return status::reservation_conflict;
        if (acquiring) return command_.action == NVME_RESERVATION_RACQA_ACQUIRE ? acquire() : preempt();
        return command_.action == NVME_RESERVATION_RRELA_RELEASE ? release() : clear();
    }

    Reservations state;
    std::vector<ReservationNotice> notices;

private:
    Registrant* issuer() {
        const auto found = std::ranges::find(state.registrants, host_, &Registrant::host);
        return found == state.registrants.end() ? nullptr : &*found;
    }

    bool knows_its_key() {
        return issuer() && (command_.ignore_key || issuer()->key == command_.current_key);
    }

    void notify_others(uint8_t type) {
        for (const Registrant& registrant : state.registrants) {
            if (registrant.host != host_) notices.push_back({registrant.host, type});
        }
    }

    void reserve(uint8_t type) {
        state.type = type;
        for (Registrant& registrant : state.registrants) {
            registrant.holder = type && (all_registrants_hold(type) || registrant.host == host_);
        }
    }

    void end_reservation() {
        if (registrants_have_access(state.type)) notify_others(NVME_RESV_NOTIFY_RNLPT_RESERVATION_RELEASED);
        reserve(0);
    }

    template <class Predicate>
    size_t unregister_if(Predicate matches) {
        return std::erase_if(state.registrants, [&](const Registrant& registrant) {
            if (!matches(registrant)) return false;
            if (registrant.host != host_) {
                notices.push_back({registrant.host, NVME_RESV_NOTIFY_RNLPT_REGISTRATION_PREEMPTED});
            }
            return true;
        });
    }

    void end_reservation_without_holder() {
        if (state.type && std::ranges::none_of(state.registrants, &Registrant::holder)) end_reservation();
    }

    Status change_registration() {
        if (command_.action > NVME_RESERVATION_RREGA_REPLACE_KEY || command_.persistence == 1) {
            return status::invalid_field;
        }
        if (command_.persistence) state.persist = command_.persistence == NVME_RESERVATION_CPTPL_PERSIST;
        ++state.generation;
        if (command_.action == NVME_RESERVATION_RREGA_REGISTER_KEY) return add_registration();
        if (!knows_its_key()) return status::reservation_conflict;

        // Linux's block layer unregisters as SCSI does: by replacing the key with 0.
        if (command_.action == NVME_RESERVATION_RREGA_REPLACE_KEY && command_.other_key) {
            issuer()->key = command_.other_key;
        } else {
            unregister_if([this](const Registrant& registrant) { return registrant.host == host_; });
            end_reservation_without_holder();
        }
        return status::success;
    }

    Status add_registration() {
        if (issuer()) {
            return issuer()->key == command_.other_key ? status::success : status::reservation_conflict;
        }
        if (!command_.other_key) return status::invalid_field;  // Preempt reads 0 as "everyone"
        if (state.registrants.size() == limits::registrants) return status::internal_error;
        state.registrants.push_back({host_, command_.other_key, all_registrants_hold(state.type)});
        return status::success;
    }

    Status acquire() {
        if (!state.type) reserve(command_.type);
        const bool held = issuer()->holder && state.type == command_.type;
        return held ? status::success : status::reservation_conflict;
    }

    /// Section 8.19.7. Naming the holder takes the reservation over; any other key only unregisters.
    Status preempt() {
        ++state.generation;
        const uint64_t key = command_.other_key;
        const auto holds_with_key = [key](const Registrant& one) { return one.holder && one.key == key; };
        const bool names_holder = all_registrants_hold(state.type)
                                      ? key == 0
                                      : std::ranges::any_of(state.registrants, holds_with_key);
        if (names_holder) {
            unregister_if(
                [&](const Registrant& one) { return one.host != host_ && (!key || one.key == key); });
            if (state.type != command_.type) notify_others(NVME_RESV_NOTIFY_RNLPT_RESERVATION_RELEASED);
            reserve(command_.type);
            return status::success;
        }
        if (!key) return status::invalid_field;
        if (!unregister_if([key](const Registrant& one) { return one.key == key; })) {
            return status::reservation_conflict;
        }
        end_reservation_without_holder();
        return status::success;
    }

    Status release() {
        if (!issuer()->holder) return status::success;
        if (state.type != command_.type) return status::invalid_field;
        end_reservation();
        return status::success;
    }

    Status clear() {
        ++state.generation;
        notify_others(NVME_RESV_NOTIFY_RNLPT_RESERVATION_PREEMPTED);
        state.registrants.clear();
        state.type = 0;
        return status::success;
    }

    const HostIdentity& host_;
    const ReservationCommand& command_;
};

}  // namespace

ReservationResult execute(Reservations& reservations, const HostIdentity& host,
                          const ReservationCommand& command) {
    ReservationChange change(reservations, host, command);
    if (const Status refusal = change.run()) return {refusal, {}};
    reservations = std::move(change.state);
    return {status::success, std::move(change.notices)};
}

Access access_under(const Reservations& reservations, const HostIdentity& host) {
    if (!reservations.type) return Access::read_write;
    const auto found = std::ranges::find(reservations.registrants, host, &Registrant::host);
    const bool registered = found != reservations.registrants.end();
    if (registered && (found->holder || registrants_have_access(reservations.type)))
        return Access::read_write;
    return anyone_may_read(reservations.type) ? Access::read_only : Access::none;
}

bool is_consistent(const Reservations& reservations) {
    const std::vector<Registrant>& all = reservations.registrants;
    if (all.size() > limits::registrants) return false;
    for (const Registrant& registrant : all) {
        if (std::ranges::count(all, registrant.host, &Registrant::host) != 1) return false;
    }
    const auto holders = static_cast<size_t>(std::ranges::count_if(all, &Registrant::holder));
    if (!reservations.type) return holders == 0;
    if (!is_reservation_type(reservations.type) || holders == 0) return false;
    return holders == (all_registrants_hold(reservations.type) ? all.size() : 1);
}

}  // namespace nvmeofd::target
