#pragma once

#include "nvmf/host/host.hpp"
#include "rdma/memory_region.hpp"
#include "rdma/verbs/plain_completion_queue.hpp"

namespace nvmeofd::host {

struct Route {
    Address target;
    Address source;  ///< empty leaves it to the routing table
    std::optional<uint8_t> type_of_service;
};

/// What resolving a route found.
struct Path {
    Address source;
    std::string device;
    rdma::Provider provider{};
    std::optional<uint32_t> mtu_bytes;
    std::optional<uint8_t> traffic_class;
};

/// The RDMA objects behind one Queue. Every function that can fail throws Error. Once it is
/// destroyed, the device no longer touches any command's buffer.
class Connection {
public:
    /// Starts to resolve the address. The events carry `context`.
    Connection(Host& host, void* context, const Route& route, Duration timeout);
    ~Connection();

    /// Call these on ADDR_RESOLVED and ROUTE_RESOLVED, respectively.
    void resolve_route(Duration timeout);
    void request(uint16_t depth, std::span<const std::byte> private_data,
                 std::optional<rdma::ReadDepths> read_depths);

    Path path() const;

    /// Null until the address is resolved.
    std::shared_ptr<rdma::Device> device() const { return channel_ ? channel_->device : nullptr; }

    /// All the rest exists once request() has succeeded.
    rdma::QueuePair& queue_pair() { return *queue_pair_; }
    rdma::PlainCompletionQueue& completions() { return *completions_; }

    /// Registered room for one command in each slot.
    std::byte* command_buffer(size_t slot) { return memory_.data() + slot * sizeof(spec::Command); }
    uint32_t command_key() const { return region_.local_key(); }

    /// Work request ids: one of these bits, and the number of a slot or of a response buffer.
    static constexpr uint64_t send_bit = uint64_t{1} << 33;
    static constexpr uint64_t receive_bit = uint64_t{1} << 32;

    /// The data of a completed receive. It is valid until the receive is posted again.
    std::span<const std::byte> received(const ibv_wc& completion) const;
    void post_receive(uint64_t id);

private:
    const std::byte* response_buffer(uint64_t id) const;

    Host& host_;
    rdma::ConnectionId id_;
    std::shared_ptr<Host::DeviceChannel> channel_;
    size_t depth_ = 0;
    std::vector<std::byte> memory_;
    rdma::MemoryRegion region_;
    std::unique_ptr<rdma::PlainCompletionQueue> completions_;
    std::unique_ptr<rdma::QueuePair> queue_pair_;
    bool requested_ = false;
};

}  // namespace nvmeofd::host
