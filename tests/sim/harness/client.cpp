#include "tests/sim/harness/client.hpp"

namespace nvmeofd::sim {
namespace {

/// A command's memory, for as long as the command lasts.
struct Parcel {
    Bytes data;
    rdma::MemoryRegion region;
    std::optional<host::BufferPool> capsule;
    host::Buffer copy;  ///< of `data`, on TCP
};

void describe_keyed(World& world, host::Queue& queue, const Order& order, Parcel& parcel,
                    spec::Command& command) {
    parcel.region = rdma::MemoryRegion(queue.device(), parcel.data, rdma::Access::remote);
    const bool invalidating = order.carriage == Carriage::keyed_invalidate;
    if (invalidating) world.fabric().allow_invalidation(parcel.region.remote_key());
    command.sgl = spec::Sgl::keyed(reinterpret_cast<uint64_t>(parcel.data.data()), parcel.data.size(),
                                   parcel.region.remote_key(),
                                   invalidating ? spec::SglType::keyed_invalidate : spec::SglType::keyed);
}

/// The initiator is given the finished capsule, so that it does not correct what a test has spoilt.
host::Buffer pack_capsule(host::Queue& queue, const spec::Command& command, size_t bytes, Parcel& parcel) {
    Bytes whole = bytes_of(command);
    if (!parcel.region) whole.insert(whole.end(), parcel.data.begin(), parcel.data.end());
    whole.resize(bytes);
    const host::Buffer buffer =
        parcel.capsule.emplace(queue.device(), 1, std::max<size_t>(bytes, 1))[0].first(bytes);
    std::ranges::copy(whole, buffer.bytes().begin());
    return buffer;
}

host::Request prepare(World& world, host::Queue& queue, Order order, AnswerHandler done) {
    auto parcel = std::make_shared<Parcel>();
    parcel->data = std::move(order.data);
    host::Request request{.command = order.command};
    request.done = [parcel, done = std::move(done)](const host::Reply& reply) {
        parcel->region = {};
        if (parcel->copy && reply.answered) std::ranges::copy(parcel->copy.bytes(), parcel->data.begin());
        done({reply, std::move(parcel->data)});
    };
    if (!queue.device() && !queue.route().is_tcp()) return request;

    const bool in_capsule = order.carriage == Carriage::in_capsule;
    if (in_capsule) {
        request.command.sgl = spec::Sgl::in_capsule(0, parcel->data.size());
    } else if (!parcel->data.empty() && queue.route().is_tcp()) {
        request.buffer = parcel->copy = parcel->capsule.emplace(nullptr, 1, parcel->data.size())[0];
        std::ranges::copy(parcel->data, parcel->copy.bytes().begin());
        request.placement = host::Placement::keyed;
    } else if (!parcel->data.empty()) {
        describe_keyed(world, queue, order, *parcel, request.command);
    }
    if (order.spoil) order.spoil(request.command);
    if (order.capsule_bytes || (in_capsule && order.spoil)) {
        const size_t natural = sizeof(spec::Command) + parcel->data.size();
        request.buffer = pack_capsule(queue, request.command, order.capsule_bytes.value_or(natural), *parcel);
        request.placement = host::Placement::whole_capsule;
    } else if (in_capsule && !parcel->data.empty()) {
        request.buffer = parcel->capsule.emplace(queue.device(), 1, parcel->data.size())[0];
        std::ranges::copy(parcel->data, request.buffer.bytes().begin());
        request.placement = host::Placement::in_capsule;
    }
    return request;
}

template <class Options>
Options with_transport(const World& world, Options options) {
    options.route.transport = world.transport_at(options.route.target);
    return options;
}

}  // namespace

std::optional<uint16_t> submit(World& world, host::Queue& queue, Order order, AnswerHandler done) {
    return queue.submit(prepare(world, queue, std::move(order), std::move(done)));
}

void submit_fused(World& world, host::Queue& queue, Order first, Order second, AnswerHandler first_done,
                  AnswerHandler second_done) {
    host::Request prepared = prepare(world, queue, std::move(first), std::move(first_done));
    queue.submit_fused(std::move(prepared), prepare(world, queue, std::move(second), std::move(second_done)));
}

Pending::Pending(World& world, host::Queue& queue, Order order)
    : world_(&world), id_(submit(world, queue, std::move(order), handler())) {}

std::pair<Pending, Pending> Pending::fused(World& world, host::Queue& queue, Order first, Order second) {
    std::pair both{Pending(world), Pending(world)};
    submit_fused(world, queue, std::move(first), std::move(second), both.first.handler(),
                 both.second.handler());
    return both;
}

AnswerHandler Pending::handler() const {
    return [kept = answer_](Answer answer) { *kept = std::move(answer); };
}

Answer Pending::wait() {
    world_->run_until([this] { return ended(); });
    return answer_->value_or(Answer{});
}

host::Identity identity_of(unsigned host) {
    return {.nqn = host_nqn(host), .id = {0x1d, static_cast<uint8_t>(host)}};
}

host::Route route_of(unsigned host, target::PortId port) {
    return {.target = Address::parse(target_address(port), default_port),
            .source = Address::parse(host_address(host, port))};
}

host::ControllerOptions options_of(unsigned host, target::PortId port) {
    return {.route = route_of(host, port), .subsystem_nqn = subsystem_nqn, .identity = identity_of(host)};
}

Client::Client(World& world, host::ControllerOptions options, bool wants_notices)
    : world_(world),
      controller_(world.hosts(), with_transport(world, std::move(options)),
                  {.notice = wants_notices ? [this](uint32_t result) { notices.push_back(result); }
                                           : std::function<void(uint32_t)>()}) {
    connect();
}

bool Client::connect() {
    controller_.connect();
    world_.settle();
    world_.run_until([this] { return ready() || failure(); });
    return ready();
}

BareQueue::BareQueue(World& world, host::QueueOptions options)
    : world_(world), options_(with_transport(world, std::move(options))), queue_(world.hosts()) {
    queue_.connect(options_);
    world_.run_until([this] { return queue_.connected() || queue_.closed(); });
}

Answer BareQueue::connect(unsigned host, const std::string& nqn, uint32_t keep_alive_ms) {
    const uint16_t controller = options_.queue_id ? options_.controller_id : spec::any_controller;
    return run({host::command::connect(options_.queue_id, options_.depth, keep_alive_ms),
                host::command::connect_data(identity_of(host), nqn, controller)});
}

Answer BareQueue::enable() {
    return run({host::command::set_property(NVME_REG_CC, spec::cc_enable | spec::cc_standard_entry_sizes)});
}

std::vector<uint32_t> connections_of(World& world, unsigned host, target::PortId port) {
    return world.connections(host_address(host, port));
}

}  // namespace nvmeofd::sim
