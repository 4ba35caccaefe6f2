// The benchmarks' ceiling: a target that answers every I/O command as a read and checks nothing.
// It knows just enough NVMe to get the null NIC's host going, and is of no use to any other.
#include <arpa/inet.h>
#include <nvme/types.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>

namespace {

constexpr unsigned slot_count = 256;
constexpr unsigned batch_size = 128;
constexpr unsigned signal_every = 16;

struct Command {
    uint8_t opcode;
    uint8_t flags;
    uint16_t id;
    uint8_t fabrics_type;
    std::array<uint8_t, 19> unused;
    uint64_t address;
    uint32_t length;  // 24 bits, and then the key, which straddles two fields
    uint32_t key_and_type;
    uint8_t structure;
    std::array<uint8_t, 23> rest;
};
static_assert(sizeof(Command) == 64);

struct Response {
    uint64_t result;
    uint32_t queue_head;
    uint16_t id;
    uint16_t status;
};

/// A receive buffer, with the work requests that answer it and post it again.
struct Slot {
    Command command;
    Response response;
    ibv_sge command_entry, data_entry, response_entry;
    ibv_recv_wr receive;
    ibv_send_wr write, send;
};

struct Queue {
    ibv_qp* pair;
    unsigned responses;
    bool does_io;  ///< an I/O queue, once its Connect is answered
    bool is_admin;
    ibv_send_wr* first;
    ibv_send_wr** last;
};

void require(bool fine, const char* what) {
    if (fine) return;
    std::perror(what);
    std::exit(1);
}

class BareLoop {
public:
    BareLoop() : events_(rdma_create_event_channel()) {
        rdma_cm_id* listener = nullptr;
        sockaddr_in address{
            .sin_family = AF_INET, .sin_port = htons(4420), .sin_addr = {htonl(INADDR_LOOPBACK)}};
        require(events_ && !rdma_create_id(events_, &listener, nullptr, RDMA_PS_TCP) &&
                    !rdma_bind_addr(listener, reinterpret_cast<sockaddr*>(&address)) && listener->verbs,
                "cannot bind");
        domain_ = ibv_alloc_pd(listener->verbs);
        completions_ = ibv_create_cq(listener->verbs, 4 * slot_count, nullptr, nullptr, 0);
        ibv_srq_init_attr attributes{.attr = {.max_wr = slot_count, .max_sge = 1}};
        receives_ = ibv_create_srq(domain_, &attributes);
        const uint32_t key = ibv_reg_mr(domain_, this, sizeof *this, unsigned{IBV_ACCESS_LOCAL_WRITE})->lkey;
        for (Slot& slot : slots_) prepare(slot, key);
        require(!rdma_listen(listener, 1024), "cannot listen");
    }

    [[noreturn]] void run() {
        for (;;) {
            if (!turn()) accept_all();
        }
    }

private:
    void prepare(Slot& slot, uint32_t key) {
        slot.command_entry = {reinterpret_cast<uintptr_t>(&slot.command), sizeof slot.command, key};
        slot.data_entry = {reinterpret_cast<uintptr_t>(data_.data()), 0, key};
        slot.response_entry = {reinterpret_cast<uintptr_t>(&slot.response), sizeof slot.response, key};
        slot.receive = {
            .wr_id = reinterpret_cast<uintptr_t>(&slot), .sg_list = &slot.command_entry, .num_sge = 1};
        slot.write = {
            .next = &slot.send, .sg_list = &slot.data_entry, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
        slot.send = {.sg_list = &slot.response_entry, .num_sge = 1, .opcode = IBV_WR_SEND};
        ibv_recv_wr* refused = nullptr;
        ibv_post_srq_recv(receives_, &slot.receive, &refused);
    }

    void accept_all() {
        for (pollfd waiting{.fd = events_->fd, .events = POLLIN}; poll(&waiting, 1, 1) > 0;) {
            rdma_cm_event* event = nullptr;
            require(!rdma_get_cm_event(events_, &event), "cannot get an event");
            if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) accept(*event);
            rdma_ack_cm_event(event);
        }
    }

    void accept(const rdma_cm_event& request) {
        ibv_qp_init_attr attributes{
            .send_cq = completions_,
            .recv_cq = completions_,
            .srq = receives_,
            .cap = {.max_send_wr = 1024, .max_send_sge = 1, .max_inline_data = sizeof(Response)},
            .qp_type = IBV_QPT_RC};
        rdma_conn_param parameters{};
        require(!rdma_create_qp(request.id, domain_, &attributes) && !rdma_accept(request.id, &parameters),
                "cannot accept");
        const uint16_t queue_id = static_cast<const uint16_t*>(request.param.conn.private_data)[1];
        queues_[request.id->qp->qp_num % queues_.size()] = {.pair = request.id->qp,
                                                            .is_admin = queue_id == 0};
    }

    /// Every property reads as 1, which is "ready". Data goes to the host even for Connect.
    [[gnu::cold]] void set_up(Queue& queue, Slot& slot) {
        slot.response.result = 1;
        queue.does_io = !queue.is_admin;
        if (slot.command.opcode != nvme_admin_identify) return;
        if (slot.command.structure == NVME_IDENTIFY_CNS_CTRL) {
            const nvme_id_ctrl controller{.ioccsz = sizeof(Command) / 16};
            std::memcpy(data_.data(), &controller, sizeof controller);
        } else {
            nvme_id_ns space{.nsze = 1 << 21};
            space.lbaf[0].ds = 9;
            std::memcpy(data_.data(), &space, sizeof space);
        }
    }

    static void answer(Queue& queue, Slot& slot) {
        slot.data_entry.length = slot.command.length & 0xffffff;
        slot.write.wr.rdma = {slot.command.address,
                              slot.command.length >> 24 | slot.command.key_and_type << 8};
        slot.response.id = slot.command.id;
        slot.send.send_flags = IBV_SEND_INLINE | (++queue.responses % signal_every ? 0 : IBV_SEND_SIGNALED);
        *queue.last = &slot.write;
        queue.last = &slot.send.next;
    }

    bool turn() {
        std::array<ibv_wc, batch_size> batch;
        std::array<Queue*, batch_size> busy;
        size_t busy_count = 0;
        ibv_recv_wr* to_post = nullptr;
        const int count = ibv_poll_cq(completions_, batch.size(), batch.data());
        for (const ibv_wc& completion : std::span(batch.data(), count)) {
            if (completion.opcode != IBV_WC_RECV) continue;
            Slot& slot = *reinterpret_cast<Slot*>(completion.wr_id);
            Queue& queue = queues_[completion.qp_num % queues_.size()];
            if (!queue.last) {
                queue.last = &queue.first;
                busy[busy_count++] = &queue;
            }
            if (!queue.does_io) set_up(queue, slot);
            answer(queue, slot);
            slot.receive.next = to_post;
            to_post = &slot.receive;
        }
        for (Queue* queue : std::span(busy.data(), busy_count)) {
            ibv_send_wr* refused = nullptr;
            *queue->last = nullptr;
            queue->last = nullptr;
            ibv_post_send(queue->pair, queue->first, &refused);
        }
        ibv_recv_wr* refused = nullptr;
        if (to_post) ibv_post_srq_recv(receives_, to_post, &refused);
        return count > 0;
    }

    rdma_event_channel* events_;
    ibv_pd* domain_ = nullptr;
    ibv_cq* completions_ = nullptr;
    ibv_srq* receives_ = nullptr;
    std::array<Queue, 1024> queues_{};
    std::array<Slot, slot_count> slots_{};
    std::array<std::byte, 1 << 20> data_{};
};

}  // namespace

int main() {
    std::make_unique<BareLoop>()->run();
}
