#include "nvmf/host/queue.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "nvmf/host/rdma_connection.hpp"
#include "nvmf/host/replies.hpp"
#include "nvmf/host/tcp_connection.hpp"

namespace nvmeofd::host {
namespace {

constexpr uint16_t one_generation = slot_mask + 1;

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
    for (uint16_t index = options_.depth; index-- > 0;) {
        slots_[index].id = index;
        free_slots_.push_back(index);
    }
    state_ = State::routing;
    timer_.start(options_.timeout);
    try {
        Events& own = *this;
        if (options_.route.is_tcp()) {
            connection_ = std::make_unique<TcpConnection>(host_, own, options_);
            routed();
        } else {
            connection_ = std::make_unique<RdmaConnection>(host_, own, this, options_);
        }
    } catch (const Error& error) {
        end(error.what());
    }
}

void Queue::close() {
    state_ = State::closed;
    timer_.cancel();
    connection_.reset();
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
    return state_ == State::connecting ? connect_step(options_.route.transport) : Step::running;
}

template <class Use>
bool Queue::with_connection(Use use) {
    try {
        return connection_ && use(*connection_);
    } catch (const Error& error) {
        end(error.what());
        return true;
    }
}

void Queue::handle(const rdma::ConnectionEvent& event) {
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL && device()) host_.devices_.erase(device()->context());
    if (event.ends_connection()) {
        while (reap()) continue;  // the target's last answers
        return end(describe_close(event, options_.route.target));
    }
    with_connection([&](Connection& connection) {
        static_cast<RdmaConnection&>(connection).advance(event);
        return true;
    });
    start_waiting();
}

void Queue::routed() {
    path_ = connection_->path();
    state_ = State::connecting;
    timer_.start(options_.timeout);
    host_.defer(this, events_.routed);
}

void Queue::established() {
    state_ = State::connected;
    timer_.cancel();
    host_.defer(this, events_.connected);
}

void Queue::expire() {
    const double seconds = to_seconds(options_.timeout);
    if (!connected()) {
        const char* const request =
            options_.route.is_tcp() ? "NVMe/TCP's handshake" : "the RDMA connection request";
        return end(fmt::format("{} did not answer {} within {:g} s", options_.route.target.to_string(),
                               state_ == State::routing ? "address resolution" : request, seconds));
    }
    host_.poll_sockets();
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

    const bool open_ended = options_.queue_id == 0 && request.command.opcode == nvme_admin_async_event;
    slot.deadline = open_ended ? Time::max() : host_.poller().clock().now() + options_.timeout;
    if (!open_ended && !timer_.running()) timer_.start_at(slot.deadline);

    request.command.id = slot.id;
    choose_placement(request);
    with_connection([&](Connection& connection) {
        connection.add(request);
        return true;
    });
    return slot.id;
}

void Queue::choose_placement(Request& request) const {
    const spec::Command& command = request.command;
    const Buffer& buffer = request.buffer;
    constexpr size_t id_offset = offsetof(spec::Command, id);
    if (request.placement == Placement::whole_capsule && buffer.size() >= id_offset + sizeof command.id)
        std::memcpy(&buffer.bytes()[id_offset], &command.id, sizeof command.id);
    if (request.placement != Placement::automatic) return;

    const bool is_tcp_admin = options_.route.is_tcp() && (options_.queue_id == 0 || command.is_fabrics());
    const uint32_t limit = is_tcp_admin ? spec::tcp::admin_capsule_bytes : in_capsule_limit_;
    const bool fits = command.sends_data() && buffer.size() > 0 && buffer.size() <= limit;
    request.placement = fits ? Placement::in_capsule : Placement::keyed;
}

/// An answer can overtake the acknowledgement of its capsule, which may yet be sent again.
void Queue::sent(uint16_t index) {
    Slot& slot = slots_[index];
    slot.sent = true;
    if (slot.reply.answered) finish(slot);
}

void Queue::answered(const spec::Completion& completion) {
    const size_t index = completion.command_id & slot_mask;
    if (index >= slots_.size() || !slots_[index].busy || slots_[index].id != completion.command_id ||
        slots_[index].reply.answered) {
        throw Error(fmt::format("the target completed command {:#06x}, which is not outstanding",
                                completion.command_id));
    }
    slots_[index].reply = {true, completion};
    if (slots_[index].sent) finish(slots_[index]);
}

void Queue::finish(Slot& slot) {
    slot.busy = false;
    free_slots_.push_back(slot.id & slot_mask);
    host_.defer(this, std::exchange(slot.done, nullptr), slot.reply);
}

bool Queue::reap() {
    if (!with_connection([](Connection& connection) { return connection.reap(); })) return false;
    start_waiting();
    return true;
}

bool Queue::flush() {
    return with_connection([](Connection& connection) { return connection.flush(); });
}

void Queue::arm() {
    with_connection([](Connection& connection) {
        connection.arm();
        return true;
    });
}

}  // namespace nvmeofd::host
