#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/endpoint.hpp"
#include "nvmf/spec/capsule.hpp"

namespace nvmeofd::host {

/// What a host does with a target, in order.
enum class Step {
    route,
    rdma_connect,
    tcp_connect,  ///< in place of the one above, with TLS and ICReq
    fabrics_connect,
    authenticate,
    enable,
    identify,
    io_queues,
    discovery,
    running,
    shutdown,
};

constexpr Step connect_step(Transport transport) {
    return transport == Transport::tcp ? Step::tcp_connect : Step::rdma_connect;
}

/// Its name in the enumeration.
std::string_view to_string(Step step);

struct Failure {
    Step step{};

    /// Safe to print: text from the target is quoted.
    std::string reason;

    /// If a command was refused.
    std::optional<spec::Status> status;

    /// Trying again would bring the same answer.
    bool lasting = false;

    /// The connection broke or timed out, as opposed to the target refusing a command.
    bool connection_ended = false;
};

/// How a command ended.
struct Reply {
    /// False if the connection ended first. The command may or may not have taken effect then.
    bool answered = false;
    spec::Completion completion;

    bool ok() const { return answered && completion.status() == 0; }

    /// A path error if it was not answered.
    spec::Status status() const;
    uint64_t result() const { return completion.result; }

    /// "`what` failed: invalid field (0x002)".
    Failure failure(Step step, std::string_view what) const;
};

}  // namespace nvmeofd::host
