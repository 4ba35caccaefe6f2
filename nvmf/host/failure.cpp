#include "nvmf/host/failure.hpp"

#include <fmt/format.h>

#include "nvmf/spec/status.hpp"

namespace nvmeofd::host {

std::string_view to_string(Step step) {
    switch (step) {
    case Step::route: return "route";
    case Step::rdma_connect: return "rdma_connect";
    case Step::tcp_connect: return "tcp_connect";
    case Step::fabrics_connect: return "fabrics_connect";
    case Step::authenticate: return "authenticate";
    case Step::enable: return "enable";
    case Step::identify: return "identify";
    case Step::io_queues: return "io_queues";
    case Step::discovery: return "discovery";
    case Step::running: return "running";
    case Step::shutdown: break;
    }
    return "shutdown";
}

spec::Status Reply::status() const {
    return answered ? completion.status() : spec::status::of_type(NVME_SCT_PATH, NVME_SC_HOST_PATH_ERROR);
}

Failure Reply::failure(Step step, std::string_view what) const {
    if (!answered) {
        return {.step = step,
                .reason = fmt::format("the connection ended during {}", what),
                .connection_ended = true};
    }
    return {step, fmt::format("{} failed: {}", what, spec::status::describe(status())), status(),
            (status() & spec::status::do_not_retry) != 0};
}

}  // namespace nvmeofd::host
