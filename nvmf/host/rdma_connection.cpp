#include "nvmf/host/rdma_connection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "nvmf/host/replies.hpp"
#include "rdma/providers.hpp"

namespace nvmeofd::host {
namespace {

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

RdmaConnection::RdmaConnection(Host& host, Events& events, void* context, const QueueOptions& options)
    : host_(host), events_(events), options_(options), id_(host.event_channel(), context) {
    const Route& route = options.route;
    if (route.type_of_service) id_.set_type_of_service(*route.type_of_service);
    unposted_.reserve(options.depth);
    // The kernel can miss an immediate ARP or ND reply, and checks again only when its timeout ends.
    id_.resolve_address(route.source, route.target,
                        std::min<Duration>(options.timeout / 2, std::chrono::seconds(3)));
}

/// Nothing needs draining: the completion queue goes with its only queue pair.
RdmaConnection::~RdmaConnection() {
    if (requested_) queue_pair_->disconnect();
}

void RdmaConnection::advance(const rdma::ConnectionEvent& event) {
    switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        channel_ = host_.channel_for(id_);
        return id_.resolve_route(options_.timeout);
    case RDMA_CM_EVENT_ROUTE_RESOLVED: events_.routed(); return request();
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        if (!requested_ || established_) return;
        queue_pair_->complete_connect(event);
        parse_accept(event.private_data);
        established_ = true;
        return events_.established();
    default: return;
    }
}

Path RdmaConnection::path() const {
    return {id_.local_address(), channel_->device->name(), channel_->device->provider(), id_.path_mtu_bytes(),
            id_.traffic_class()};
}

void RdmaConnection::request() {
    const uint16_t depth = options_.depth;
    const uint32_t receives = depth + 1U;  // as many as the queue has entries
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

    const spec::CmRequest usual_request{.queue_id = options_.queue_id,
                                        .host_receive_entries = static_cast<uint16_t>(receives),
                                        .host_last_send_entry = depth,
                                        .controller_id = options_.controller_id};
    std::span<const std::byte> private_data = std::as_bytes(std::span(&usual_request, 1));
    if (options_.private_data) private_data = *options_.private_data;
    const rdma::ReadDepths usual_depths{.responder = channel_->device->limits().read_depths.responder};
    queue_pair_->connect(private_data, options_.read_depths.value_or(usual_depths));
    requested_ = true;
}

void RdmaConnection::add(Request& request) {
    const Buffer& buffer = request.buffer;
    if (buffer && (!buffer.region_ || &buffer.region_->device() != &queue_pair_->device()))
        throw Error("a command's buffer is registered on another RDMA device");
    unposted_.push_back({static_cast<uint16_t>(request.command.id & slot_mask), build_capsule(request)});
}

ibv_sge RdmaConnection::build_capsule(Request& request) {
    spec::Command& command = request.command;
    const Buffer& buffer = request.buffer;
    std::byte* start = &memory_[(command.id & slot_mask) * sizeof command];
    uint32_t length = sizeof command;
    uint32_t key = region_.local_key();

    if (buffer && request.placement == Placement::whole_capsule)
        return {reinterpret_cast<uintptr_t>(buffer.bytes().data()), buffer.size(),
                buffer.region_->local_key()};
    if (buffer && request.placement == Placement::in_capsule) {
        command.sgl = spec::Sgl::in_capsule(0, buffer.size());
        start = buffer.bytes().data() - sizeof command;
        length += buffer.size();
        key = buffer.region_->local_key();
    } else if (buffer) {
        command.sgl = buffer.keyed();
    }
    std::memcpy(start, &command, sizeof command);
    return {reinterpret_cast<uintptr_t>(start), length, key};
}

const std::byte* RdmaConnection::response_buffer(uint64_t id) const {
    return &memory_[options_.depth * sizeof(spec::Command) + (id & ~receive_bit) * sizeof(spec::Completion)];
}

void RdmaConnection::post_receive(uint64_t id) {
    rdma::ReceiveRequest receive(
        *channel_->device, id,
        {reinterpret_cast<uintptr_t>(response_buffer(id)), sizeof(spec::Completion), region_.local_key()});
    if (const int code = queue_pair_->post_receives(receive).error)
        throw_errno("cannot post a receive", code);
}

void RdmaConnection::take(const ibv_wc& completion) {
    if (completion.status != IBV_WC_SUCCESS) throw Error(describe_failed_work(completion.status));
    if (!(completion.wr_id & receive_bit)) return events_.sent(completion.wr_id & slot_mask);
    events_.answered(parse_completion({response_buffer(completion.wr_id),
                                       std::min<size_t>(completion.byte_len, sizeof(spec::Completion))}));
    post_receive(completion.wr_id);
}

bool RdmaConnection::reap() {
    if (!established_) return false;
    std::array<ibv_wc, 32> batch;
    const int count = completions_->poll_into(batch);
    if (count < 0) throw Error("the RDMA completion queue failed");
    for (const ibv_wc& completion : std::span(batch.data(), count)) take(completion);
    return count > 0;
}

void RdmaConnection::add_capsules(rdma::SendBatch auto& batch) {
    const uint32_t inline_bytes = queue_pair_->capacities().inline_bytes;
    for (const auto& [slot, memory] : unposted_) {
        if (memory.length && memory.length <= inline_bytes) {
            batch.send_inline(send_bit | slot,
                              {reinterpret_cast<const std::byte*>(memory.addr), memory.length}, {});
        } else {
            batch.send(send_bit | slot, memory, {});
        }
    }
    unposted_.clear();
}

bool RdmaConnection::flush() {
    if (unposted_.empty()) return false;
    const int code = rdma::visit(*queue_pair_, [this](auto& queue_pair) {
        auto batch = queue_pair.begin_batch();
        add_capsules(batch);
        return batch.post();
    });
    if (code) throw_errno("cannot send a command", code);
    return true;
}

void RdmaConnection::arm() {
    if (established_ && !completions_->arm()) throw Error("cannot wait for RDMA completions");
}

}  // namespace nvmeofd::host
