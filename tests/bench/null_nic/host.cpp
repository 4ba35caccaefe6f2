// Joins the host to the null NIC's queue pairs, and ends the process when it has measured enough.
#include <utility>

#include "tests/bench/host/measurement.hpp"
#include "tests/bench/null_nic/model.hpp"

namespace bench::null_nic {
namespace {

/// How often, in commands of one queue, the measurement is looked at.
constexpr uint64_t check_every = 4096;

Measurement measurement;
std::atomic<bool> measuring;
std::atomic<uint32_t> queues_connected;
std::atomic<uint32_t> queues_warm;

Counts totals() {
    Counts sum;
    for (uint32_t i = 0; i < qp_total; ++i) {
        if (const Qp* qp = all_qps[i]) {
            sum.commands += qp->commands.read(), sum.requests += qp->requests.read();
            sum.doorbells += qp->doorbells.read(), sum.completions += qp->completions.read();
        }
    }
    return sum;
}

[[gnu::noinline]] void check_progress(Qp& qp) {
    const bool warm = qp.commands.read() >= workload().warm_up && !controller.prefilling();
    if (warm && !std::exchange(qp.warm, true) && ++queues_warm == workload().busy_queues) {
        measurement.start(totals());
        measuring = true;
    }
    if (!measuring) return;
    const Counts now = totals();
    if (!measurement.is_long_enough(now) || !measuring.exchange(false)) return;
    measurement.finish(now);
    _exit(0);
}

[[gnu::noinline]] void note_connected(const HostQueue& queue) {
    if (queue.id() == 0) {
        for (uint32_t id = 1; id <= workload().io_queues(); ++id) request_connection(id);
    } else if (++queues_connected == workload().io_queues()) {
        report_connected();
    }
}

}  // namespace

void deliver(Qp& qp) {
    while (can_deliver(qp)) {
        const Capsule capsule = qp.host->next_capsule();
        const Receive& receive = qp.receives->pop();
        const uint32_t first = receive.sge[0].length;
        const uint32_t room = first + (receive.sge_count > 1 ? receive.sge[1].length : 0);
        if (first < sizeof(Command) || room < capsule.bytes) fail("receive buffer too small", room);
        if (capsule.data.empty()) {
            put(bytes_of(receive.sge[0]).data(), 0, capsule.command);
        } else {
            capsule.copy_to(bytes_of(receive.sge[0]), 0);
            if (receive.sge_count > 1) capsule.copy_to(bytes_of(receive.sge[1]), first);
        }
        complete(qp.verbs.qp_base.recv_cq, {receive.id, &qp, IBV_WC_RECV, capsule.bytes, 0});
    }
}

void take_response(Qp& qp, Bytes response, std::optional<uint32_t> invalidated) {
    if (response.size() != sizeof(Response)) fail("response is not 16 bytes", response.size());
    const bool does_io = qp.host->connected();
    if (const uint16_t status = qp.host->take_response(get<Response>(response.data(), 0), invalidated)) {
        fail("a command failed with status", status);
    }
    if (does_io) {
        qp.commands.add();
        if (qp.commands.read() % check_every == 0) check_progress(qp);
    } else if (qp.host->connected()) {
        note_connected(*qp.host);
    }
}

}  // namespace bench::null_nic
