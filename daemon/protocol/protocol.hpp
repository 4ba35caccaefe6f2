#pragma once

#include "daemon/control/service.hpp"

/// The control protocol of docs/control-protocol.md, without its socket.
namespace nvmeofd::protocol {

inline constexpr size_t max_request_bytes = MiB;

/// One line of JSON, without the newline.
using Reply = std::function<void(std::string)>;

/// `reply` is called later, on the control thread. It may never be called if the daemon is stopping.
void handle(control::Service& service, std::string_view request, const Reply& reply);

}  // namespace nvmeofd::protocol
