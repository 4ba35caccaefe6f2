#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace nvmeofd::target {

enum class CloseCode : uint8_t {
    host_disconnected,
    keep_alive_expired,
    connect_timeout,
    authentication_failed,
    key_missing,  ///< the host was asked to authenticate, and left without trying
    access_withdrawn,
    controller_ended,  ///< an I/O queue's controller was reset, shut down or lost its admin queue
    administrator,
    protocol_error,
    transport_error,
    device_removed,
    listener_removed,
    stopping,
};
inline constexpr size_t close_code_count = static_cast<size_t>(CloseCode::stopping) + 1;

/// The enumerator's own name, for metrics and scripts.
std::string_view name_of(CloseCode reason);

struct CloseReason {
    CloseCode code{};
    std::string detail;  ///< for people; may be empty
};

}  // namespace nvmeofd::target
