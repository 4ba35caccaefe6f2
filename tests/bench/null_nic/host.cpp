#include "tests/bench/null_nic/model.hpp"

namespace null_nic {
namespace {

// What the host learnt on its admin queue.
struct {
    uint16_t cntlid = 0xffff;
    uint32_t capsule_data, block_shift;
    uint64_t positions;
    std::atomic<uint64_t> cursor, filled;  // all queues share one sequential stream
} host;

using Command = std::array<uint8_t, 64>;

void describe_buffer(Qp& qp, Command& command, uint16_t cid, uint64_t address, uint32_t bytes) {
    put(&command, 24, address), put(&command, 32, bytes), put<uint32_t>(&command, 35, cid + 1);
    command[39] = bytes ? 0x4f : 0x40;
    qp.bytes_due[cid] = bytes;
}

void build_setup(Qp& qp, Command& command) {
    uint32_t bytes = 0;
    command[0] = 0x7f;
    switch (qp.step) {
    case Step::connect:
        command[4] = 1, bytes = 1024;
        put(&command, 42, qp.qid), put<uint16_t>(&command, 44, qp.qid ? io_queue_entries - 1 : 31);
        put<uint32_t>(&command, 48, qp.qid ? 0 : 3'600'000);
        std::memset(qp.page, 7, 16), put(qp.page, 16, host.cntlid);
        settings.nqn.copy(reinterpret_cast<char*>(qp.page) + 256, 255);
        std::strcpy(reinterpret_cast<char*>(qp.page) + 512, "nqn.2026-12.io.example:null-nic");
        break;
    case Step::enable: command[44] = 0x14, put<uint32_t>(&command, 48, 0x460001); break;
    case Step::await_ready: command[4] = 4, command[44] = 0x1c; break;
    case Step::identify: command[0] = 6, command[40] = 1, bytes = 4096; break;
    case Step::identify_namespace: command[0] = 6, command[4] = 1, bytes = 4096; break;
    default:
        command[0] = 9, command[40] = 7,
        put<uint32_t>(&command, 44, (settings.io_queues + settings.idle_queues - 1) * 0x10001);
    }
    describe_buffer(qp, command, 0, bytes ? reinterpret_cast<uint64_t>(qp.page) : 0, bytes);
}

uint64_t next_position(Qp& qp) {
    if (settings.sequential) return host.cursor++;
    qp.random ^= qp.random << 13, qp.random ^= qp.random >> 7, qp.random ^= qp.random << 17;
    return qp.random;
}

// Returns the bytes of in-capsule data.
uint32_t build_io(Qp& qp, Command& command, uint16_t cid) {
    const bool filling = prefilling();
    const bool writes = settings.writing || filling;
    const uint64_t position = filling ? host.filled++ : next_position(qp);
    const uint32_t blocks = settings.io_bytes >> host.block_shift;
    command[0] = writes ? 1 : 2, command[4] = 1;
    put<uint64_t>(&command, 40, (position & (host.positions - 1)) * blocks), put(&command, 48, blocks - 1);
    if (!writes || settings.io_bytes > host.capsule_data) {
        describe_buffer(qp, command, cid, uint64_t(cid + 1) << 32, settings.io_bytes);
        return 0;
    }
    put(&command, 32, settings.io_bytes), command[39] = 1, qp.bytes_due[cid] = 0;
    return settings.io_bytes;
}

void advance_setup(Qp& qp, uint32_t result) {
    switch (qp.step) {
    case Step::connect:
        if (qp.qid) {
            qp.step = Step::io, qp.random += qp.qid;
            note_connected();
            if (qp.qid <= settings.idle_queues) return;
            for (uint16_t cid = 0; cid < settings.depth; ++cid) qp.unsent.push("depth above 128") = cid;
            return;
        }
        host.cntlid = result;
        break;
    case Step::await_ready:
        if (!(result & 1)) qp.step = Step::enable;
        break;
    case Step::identify: host.capsule_data = get<uint32_t>(qp.page, 1792) * 16 - 64; break;
    case Step::identify_namespace:
        host.block_shift = qp.page[130 + 4 * (qp.page[26] & 15)];
        host.positions = std::bit_floor((get<uint64_t>(qp.page, 0) << host.block_shift) / settings.io_bytes);
        if (!host.positions) fail("namespace 1 is absent or too small");
        break;
    case Step::set_queues:
        for (uint16_t qid = 1; qid <= settings.io_queues + settings.idle_queues; ++qid)
            request_connection(qid, host.cntlid);
        break;
    default: break;
    }
    qp.step = Step(int(qp.step) + 1);
    if (qp.step != Step::idle) qp.unsent.push("admin queue overflow") = 0;
}

}  // namespace

bool prefilling() {
    return settings.prefill && host.filled < host.positions;
}

void deliver(Qp& qp) {
    while (can_deliver(qp)) {
        const uint16_t cid = qp.unsent.pop();
        const Receive& receive = qp.receives->pop();
        Command command{0, 0x40};
        put(&command, 2, cid);
        uint32_t bytes = sizeof command;
        if (qp.step == Step::io)
            bytes += build_io(qp, command, cid);
        else
            build_setup(qp, command);
        const uint32_t room = receive.sge[0].length + (receive.sge_count > 1 ? receive.sge[1].length : 0);
        if (receive.sge[0].length < sizeof command || room < bytes) fail("receive buffer too small", room);
        put(reinterpret_cast<void*>(receive.sge[0].addr), 0, command);
        complete(qp.verbs.qp_base.recv_cq, {receive.id, &qp, IBV_WC_RECV, bytes, 0});
    }
}

void take_response(Qp& qp, const void* response, uint32_t bytes) {
    if (bytes != 16) fail("response is not 16 bytes", bytes);
    const auto cid = get<uint16_t>(response, 12);
    if (const int status = get<uint16_t>(response, 14) >> 1) fail("command failed with status", status);
    if (cid >= io_queue_entries || qp.bytes_due[cid])
        fail("response is unasked for, or precedes its data", cid);
    qp.bytes_due[cid] = -1;
    if (qp.step != Step::io) return advance_setup(qp, get<uint32_t>(response, 0));
    qp.unsent.push("submission queue overflow") = cid;
    qp.commands.add();
    if (qp.commands.read() % check_every == 0) check_progress(qp);
}

}  // namespace null_nic
