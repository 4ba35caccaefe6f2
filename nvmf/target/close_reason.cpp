#include "nvmf/target/close_reason.hpp"

namespace nvmeofd::target {

std::string_view name_of(CloseCode reason) {
    switch (reason) {
    case CloseCode::host_disconnected: return "host_disconnected";
    case CloseCode::keep_alive_expired: return "keep_alive_expired";
    case CloseCode::connect_timeout: return "connect_timeout";
    case CloseCode::authentication_failed: return "authentication_failed";
    case CloseCode::key_missing: return "key_missing";
    case CloseCode::access_withdrawn: return "access_withdrawn";
    case CloseCode::controller_ended: return "controller_ended";
    case CloseCode::administrator: return "administrator";
    case CloseCode::protocol_error: return "protocol_error";
    case CloseCode::transport_error: return "transport_error";
    case CloseCode::device_removed: return "device_removed";
    case CloseCode::listener_removed: return "listener_removed";
    case CloseCode::stopping: return "stopping";
    }
    return "unknown";
}

}  // namespace nvmeofd::target
