#include "nvmf/target/end_reason.hpp"

namespace nvmeofd::target {

std::string_view name_of(EndReason reason) {
    switch (reason) {
    case EndReason::host_disconnected: return "host_disconnected";
    case EndReason::keep_alive_expired: return "keep_alive_expired";
    case EndReason::connect_timeout: return "connect_timeout";
    case EndReason::authentication_failed: return "authentication_failed";
    case EndReason::access_withdrawn: return "access_withdrawn";
    case EndReason::controller_ended: return "controller_ended";
    case EndReason::administrator: return "administrator";
    case EndReason::protocol_error: return "protocol_error";
    case EndReason::transport_error: return "transport_error";
    case EndReason::device_removed: return "device_removed";
    case EndReason::listener_removed: return "listener_removed";
    case EndReason::stopping: return "stopping";
    }
    return "unknown";
}

}  // namespace nvmeofd::target
