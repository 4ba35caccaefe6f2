#include "nvmf/host/queue.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "nvmf/host/replies.hpp"
#include "rdma/providers.hpp"

namespace nvmeofd::host {
namespace {

/// A command id is a slot number plus a generation, so that a duplicate completion is detected.
constexpr uint16_t slot_mask = 0x0fff;
constexpr uint16_t one_generation = 0x1000;

std::string describe_failed_work(ibv_wc_status status) {
    switch (status) {
    case IBV_WC_WR_FLUSH_ERR: return "the connection broke";
    case IBV_WC_RETRY_EXC_ERR:
        return "the target stopped acknowledging packets: it is down, or the network drops them (compare the "
               "MTU of both ends and of every switch)";
    case IBV_WC_LOC_LEN_ERR: return "the target sent a response longer than 16 bytes";
    case IBV_WC_REM_INV_REQ_ERR: return "the target's device refused a capsule, perhaps as too long";
    default: return fmt::format("RDMA failed: {}", ibv_wc_status_str(status));
    }
}

}  // namespace

Queue::Queue(Host& host) : host_(host), timer_(host.poller(), [this] { expire(); }) {
    host_.queues_.push_back(this);
}

Queue::~Queue() {
    connection_.reset();
    std::erase(host_.queues_, this);
    host_.forget(this);
}

void Queue::connect(QueueOptions options, QueueEvents events) {
    NVMEOFD_ASSERT(options.depth >= 1 && options.depth <= max_depth);
    close();
    options_ = std::move(options);
    events_ = std::move(events);
    failure_.reset();
    in_capsule_limit_ = 0;
    slots_.assign(options_.depth, {});
    free_slots_.clear();
    unposted_.reserve(options_.depth);
    for (uint16_t index = options_.depth; index-- > 0;) {
        slots_[index].id = index;
        free_slots_.push_back(index);
    }
    state_ = State::routing;
    timer_.start(options_.timeout);
    try {
        connection_ = std::make_unique<Connection>(host_, this, options_.route, options_.timeout);
    } catch (const Error& error) {
        end(error.what());
    }
}

void Queue::close() {
    state_ = State::closed;
    timer_.cancel();
    connection_.reset();
    unposted_.clear();
    for (Slot& slot : slots_) {
        if (slot.busy) finish(slot);
    }
    for (Waiting& waiting : backlog_) host_.defer(this, std::move(waiting.request.done), {});
    backlog_.clear();
}

void Queue::end(std::string reason) {
    if (closed()) return;
    // A response often explains the failure, so deliver it first even if its send is still unacknowledged.
    for (Slot& slot : slots_) {
        if (slot.busy && slot.reply.answered) finish(slot);
    }
    failure_ = Failure{.step = step(), .reason = std::move(reason), .connection_ended = true};
    if (events_.ended) host_.defer(this, [ended = events_.ended, failure = *failure_] { ended(failure); });
    close();
}

Step Queue::step() const {
    if (state_ == State::routing) return Step::route;
    return state_ == State::connecting ? Step::rdma_connect : Step::running;
}

void Queue::handle(const rdma::ConnectionEvent& event) {
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL && device()) host_.devices_.erase(device()->context());
    if (event.ends_connection()) {
        while (reap()) continue;  // the target's last answers
        return end(describe_close(event, options_.route.target));
    }
    try {
        advance(event);
    } catch (const Error& error) {
        end(error.what());
    }
}

void Queue::advance(const rdma::ConnectionEvent& event) {
    switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED: return connection_->resolve_route(options_.timeout);
    case RDMA_CM_EVENT_ROUTE_RESOLVED: return send_request();
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED: return establish(event);
    default: return;
    }
}

void Queue::send_request() {
    path_ = connection_->path();
    state_ = State::connecting;
    timer_.start(options_.timeout);
    host_.defer(this, events_.routed);
    const spec::CmRequest request{.queue_id = options_.queue_id,
                                  .host_receive_entries = static_cast<uint16_t>(options_.depth + 1),
                                  .host_last_send_entry = options_.depth,
                                  .controller_id = options_.controller_id};
    std::span<const std::byte> private_data = std::as_bytes(std::span(&request, 1));
    if (options_.private_data) private_data = *options_.private_data;
    connection_->request(options_.depth, private_data, options_.read_depths);
}

void Queue::establish(const rdma::ConnectionEvent& reply) {
    if (state_ != State::connecting) return;
    connection_->queue_pair().complete_connect(reply);
    parse_accept(reply.private_data);
    state_ = State::connected;
    timer_.cancel();
    host_.defer(this, events_.connected);
    start_waiting();
}

void Queue::expire() {
    const double seconds = to_seconds(options_.timeout);
    if (!connected()) {
        return end(fmt::format(
            "{} did not answer {} within {:g} s", options_.route.target.to_string(),
            state_ == State::routing ? "address resolution" : "the RDMA connection request", seconds));
    }
    while (reap()) continue;  // it may be this process that was held up
    Time first = Time::max();
    for (const Slot& slot : slots_) {
        if (slot.busy) first = std::min(first, slot.deadline);
    }
    if (first <= host_.poller().now())
        return end(fmt::format("a command got no answer within {:g} s", seconds));
    if (first != Time::max()) timer_.start_at(first);
}

std::optional<uint16_t> Queue::submit(Request request) {
    if (connected() && backlog_.empty() && !free_slots_.empty()) return start(request);
    if (closed()) {
        host_.defer(this, std::move(request.done), {});
    } else {
        backlog_.push_back({std::move(request), 1});
    }
    return std::nullopt;
}

void Queue::submit_fused(Request first, Request second) {
    NVMEOFD_ASSERT(options_.depth >= 2);
    first.command.flags |= spec::fuse_first;
    second.command.flags |= spec::fuse_second;
    if (closed() || (connected() && backlog_.empty() && free_slots_.size() >= 2)) {
        submit(std::move(first));
        submit(std::move(second));
        return;
    }
    backlog_.push_back({std::move(first), 2});
    backlog_.push_back({std::move(second), 1});
}

void Queue::exchange(const spec::Command& command, std::span<const std::byte> data, DataHandler done) {
    if (!connected()) return host_.defer(this, [done = std::move(done)] { done({}, {}); });
    std::shared_ptr<BufferPool> pool;
    try {
        if (!data.empty()) pool = std::make_shared<BufferPool>(device(), 1, data.size());
    } catch (const Error& error) {
        end(error.what());
    }
    const Buffer buffer = pool ? (*pool)[0] : Buffer();
    if (pool) std::memcpy(buffer.bytes().data(), data.data(), data.size());
    submit({command, buffer,
            [pool, buffer, done = std::move(done)](const Reply& reply) { done(reply, buffer.bytes()); }});
}

void Queue::fetch(const spec::Command& command, size_t bytes, DataHandler done) {
    exchange(command, std::vector<std::byte>(bytes), std::move(done));
}

void Queue::start_waiting() {
    while (connected() && !backlog_.empty() && free_slots_.size() >= backlog_.front().slots_needed) {
        Request request = std::move(backlog_.front().request);
        backlog_.pop_front();
        start(request);
    }
}

uint16_t Queue::start(Request& request) {
    Slot& slot = slots_[free_slots_.back()];
    free_slots_.pop_back();
    slot.id += one_generation;
    slot.busy = true;
    slot.sent = false;
    slot.reply = {};
    slot.done = std::move(request.done);
    if (request.buffer.region_ && &request.buffer.region_->device() != &connection_->queue_pair().device()) {
        end("a command's buffer is registered on another RDMA device");
        return slot.id;
    }

    const bool open_ended = options_.queue_id == 0 && request.command.opcode == nvme_admin_async_event;
    slot.deadline = open_ended ? Time::max() : host_.poller().clock().now() + options_.timeout;
    if (!open_ended && !timer_.running()) timer_.start_at(slot.deadline);

    slot.capsule = build_capsule(request, slot.id);
    unposted_.push_back(slot.id & slot_mask);
    return slot.id;
}

ibv_sge Queue::build_capsule(Request& request, uint16_t id) {
    spec::Command& command = request.command;
    const Buffer& buffer = request.buffer;
    std::byte* start = connection_->command_buffer(id & slot_mask);
    uint32_t length = sizeof command;
    uint32_t key = connection_->command_key();
    command.id = id;

    if (buffer.region_ && request.placement == Placement::whole_capsule) {
        constexpr size_t id_offset = offsetof(spec::Command, id);
        start = buffer.bytes().data();
        if (buffer.size() >= id_offset + sizeof id) std::memcpy(start + id_offset, &id, sizeof id);
        return {reinterpret_cast<uintptr_t>(start), buffer.size(), buffer.region_->local_key()};
    }
    if (buffer.region_) {
        const bool fits = command.sends_data() && buffer.size() > 0 && buffer.size() <= in_capsule_limit_;
        if (request.placement == Placement::in_capsule ||
            (request.placement == Placement::automatic && fits)) {
            command.sgl = spec::Sgl::in_capsule(0, buffer.size());
            start = buffer.bytes().data() - sizeof command;
            length += buffer.size();
            key = buffer.region_->local_key();
        } else {
            command.sgl = buffer.keyed();
        }
    }
    std::memcpy(start, &command, sizeof command);
    return {reinterpret_cast<uintptr_t>(start), length, key};
}

void Queue::take(const ibv_wc& completion) {
    if (completion.status != IBV_WC_SUCCESS) throw Error(describe_failed_work(completion.status));
    size_t index = completion.wr_id & slot_mask;
    if (completion.wr_id & Connection::receive_bit) {
        const spec::Completion answer = parse_completion(connection_->received(completion));
        index = answer.command_id & slot_mask;
        if (index >= slots_.size() || !slots_[index].busy || slots_[index].id != answer.command_id ||
            slots_[index].reply.answered) {
            throw Error(fmt::format("the target completed command {:#06x}, which is not outstanding",
                                    answer.command_id));
        }
        slots_[index].reply = {true, answer};
        connection_->post_receive(completion.wr_id);
    } else {
        slots_[index].sent = true;
    }
    // An answer can overtake the acknowledgement of its capsule, which may yet be sent again.
    if (Slot& slot = slots_[index]; slot.sent && slot.reply.answered) finish(slot);
}

void Queue::finish(Slot& slot) {
    slot.busy = false;
    free_slots_.push_back(slot.id & slot_mask);
    host_.defer(this, std::exchange(slot.done, nullptr), slot.reply);
}

bool Queue::reap() {
    if (!connected()) return false;
    std::array<ibv_wc, 32> batch;
    const int count = connection_->completions().poll_into(batch);
    if (count == 0) return false;
    try {
        if (count < 0) throw Error("the RDMA completion queue failed");
        for (const ibv_wc& completion : std::span(batch.data(), count)) take(completion);
    } catch (const Error& error) {
        end(error.what());
    }
    start_waiting();
    return true;
}

void Queue::add_capsules(rdma::SendBatch auto& batch) {
    const uint32_t inline_bytes = connection_->queue_pair().capacities().inline_bytes;
    for (const uint16_t index : unposted_) {
        const ibv_sge& capsule = slots_[index].capsule;
        const rdma::WorkId id = Connection::send_bit | index;
        if (capsule.length && capsule.length <= inline_bytes) {
            batch.send_inline(id, {reinterpret_cast<const std::byte*>(capsule.addr), capsule.length}, {});
        } else {
            batch.send(id, capsule, {});
        }
    }
    unposted_.clear();
}

bool Queue::flush() {
    if (unposted_.empty()) return false;
    const int code = rdma::visit(connection_->queue_pair(), [this](auto& queue_pair) {
        auto batch = queue_pair.begin_batch();
        add_capsules(batch);
        return batch.post();
    });
    if (code) end(fmt::format("cannot send a command: {}", errno_text(code)));
    return true;
}

void Queue::arm() {
    if (connected() && !connection_->completions().arm()) end("cannot wait for RDMA completions");
}

}  // namespace nvmeofd::host
