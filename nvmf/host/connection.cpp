#include "nvmf/host/connection.hpp"

#include <algorithm>

namespace nvmeofd::host {

Connection::Connection(Host& host, void* context, const Route& route, Duration timeout)
    : host_(host), id_(host.event_channel(), context) {
    if (route.type_of_service) id_.set_type_of_service(*route.type_of_service);
    // The kernel can miss an immediate ARP or ND reply, and checks again only when its timeout ends.
    id_.resolve_address(route.source, route.target, std::min<Duration>(timeout / 2, std::chrono::seconds(3)));
}

/// Nothing needs draining: the completion queue goes with its only queue pair.
Connection::~Connection() {
    if (requested_) queue_pair_->disconnect();
}

void Connection::resolve_route(Duration timeout) {
    channel_ = host_.channel_for(id_);
    id_.resolve_route(timeout);
}

Path Connection::path() const {
    return {id_.local_address(), channel_->device->name(), channel_->device->provider(), id_.path_mtu_bytes(),
            id_.traffic_class()};
}

void Connection::request(uint16_t depth, std::span<const std::byte> private_data,
                         std::optional<rdma::ReadDepths> read_depths) {
    const uint32_t receives = depth + 1U;  // as many as the queue has entries
    depth_ = depth;
    memory_.resize(depth * sizeof(spec::Command) + receives * sizeof(spec::Completion));
    region_ = rdma::MemoryRegion(device(), memory_, rdma::Access::local);
    completions_ = std::make_unique<rdma::PlainCompletionQueue>(
        device(), rdma::CompletionQueueOptions{depth + receives, &channel_->channel});
    queue_pair_ = rdma::QueuePair::create(
        device(), id_,
        {.completions = completions_.get(),
         .capacities = {.sends = depth, .receives = receives, .inline_bytes = sizeof(spec::Command)},
         .remote_access = true});
    for (uint64_t index = 0; index < receives; ++index) post_receive(receive_bit | index);
    const rdma::ReadDepths usual{.responder = channel_->device->limits().read_depths.responder};
    queue_pair_->connect(private_data, read_depths.value_or(usual));
    requested_ = true;
}

const std::byte* Connection::response_buffer(uint64_t id) const {
    return memory_.data() + depth_ * sizeof(spec::Command) + (id & ~receive_bit) * sizeof(spec::Completion);
}

std::span<const std::byte> Connection::received(const ibv_wc& completion) const {
    return {response_buffer(completion.wr_id),
            std::min<size_t>(completion.byte_len, sizeof(spec::Completion))};
}

void Connection::post_receive(uint64_t id) {
    rdma::ReceiveRequest receive(
        *channel_->device, id,
        {reinterpret_cast<uintptr_t>(response_buffer(id)), sizeof(spec::Completion), region_.local_key()});
    if (const int code = queue_pair_->post_receives(receive).error)
        throw_errno("cannot post a receive", code);
}

}  // namespace nvmeofd::host
