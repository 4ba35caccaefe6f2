#pragma once

#include "nvmf/spec/status.hpp"
#include "nvmf/target/settings.hpp"

/// The reservation rules (section 8.19), as pure functions without I/O.
namespace nvmeofd::target {

struct ReservationNotice {
    HostIdentity host;
    uint8_t type = 0;  ///< an nvme_resv_notify_rnlpt

    bool operator==(const ReservationNotice&) const = default;
};

/// A Reservation Register, Acquire or Release command with its data.
struct ReservationCommand {
    uint8_t opcode = 0;
    uint8_t action = 0;
    bool ignore_key = false;
    uint8_t type = 0;
    uint8_t persistence = NVME_RESERVATION_CPTPL_NO_CHANGE;
    uint64_t current_key = 0;
    uint64_t other_key = 0;  ///< the new one, or the one to preempt
};

struct ReservationResult {
    spec::Status status = spec::status::success;
    std::vector<ReservationNotice> notices;
};

/// Leaves `reservations` as they were when it fails.
ReservationResult execute(Reservations& reservations, const HostIdentity& host,
                          const ReservationCommand& command);

Access access_under(const Reservations& reservations, const HostIdentity& host);

}  // namespace nvmeofd::target
