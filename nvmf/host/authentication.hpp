#pragma once

#include "nvmf/auth/exchange.hpp"
#include "nvmf/host/queue.hpp"

namespace nvmeofd::host {

/// Gets nothing on success.
using ResultHandler = std::function<void(const std::optional<Failure>&)>;

/// Runs one DH-HMAC-CHAP transaction on a queue that has sent Connect. Diffie-Hellman holds up the
/// poller for some milliseconds.
void authenticate(Queue& queue, auth::HostExchange exchange, ResultHandler done);

}  // namespace nvmeofd::host
