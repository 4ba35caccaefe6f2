#pragma once

#include <list>

#include "nvmf/transport/rdma/rdma_poll_group.hpp"
#include "rdma/memory_region.hpp"

namespace nvmeofd::transport {

/// Memory, and its registration with one device.
struct PinnedMemory {
    PinnedMemory() = default;
    PinnedMemory(const std::shared_ptr<rdma::Device>& device, size_t bytes, int numa_node);

    std::shared_ptr<Mapping> memory;
    rdma::MemoryRegion region;
};

struct ResourceOptions {
    size_t shared_receives = 0;
    uint32_t first_cq_entries = 0;
};

/// The verbs objects that the listener thread has made for one poll group, on each device that the group has
/// connections on: memory registrations, completion queues and shared receive queues.
class RdmaResources final : private target::PoolUser {
public:
    /// One connection's part of the resources. Release it after the poller has reported `forgotten`.
    struct QueueResources {
        DeviceNumber device = 0;
        rdma::CompletionQueue* completions = nullptr;
        uint32_t cq_entries = 0;
        std::shared_ptr<rdma::ThreadDomain> thread_domain;
        RingSetup ring;  ///< without memory where the device has no shared receive queues
    };

    RdmaResources(RdmaPollGroup& group, Poller& listener, size_t index, const ResourceOptions& options);
    ~RdmaResources() override { memory_.remove_user(*this); }

    /// How much of `cap_bytes` one device needs for the zeroes and the shared receives.
    static size_t bytes_needed(const ResourceOptions& options, size_t cap_bytes);

    RdmaPollGroup& group() const { return group_; }
    int numa_node() const { return memory_.options().numa_node; }

    /// Throws Error.
    QueueResources reserve(DeviceNumber number, const std::shared_ptr<rdma::Device>& device, uint32_t sends,
                           uint32_t receives);
    void release(const QueueResources& reserved, bool ring_depleted);

    /// Call it once the poll group has no connection on the device.
    void drop_device(DeviceNumber number);

private:
    struct Ring;
    struct Completions;
    struct Share;

    void add_region(const Mapping& region, size_t index) override;
    void remove_regions(size_t kept) override;
    size_t own_bytes() const override;

    Share& share_of(DeviceNumber number, const std::shared_ptr<rdma::Device>& device);
    Ring* shared_ring(Share& share);
    Completions& completions_for(Share& share, uint32_t entries, const Ring* ring);

    /// Runs `forget` on the poller, and then destroys `object` here.
    template <class Object, class Forget>
    void retire(Object object, Forget forget);

    RdmaPollGroup& group_;
    target::PoolMemory& memory_;
    Poller& listener_;
    const size_t index_;
    const ResourceOptions options_;
    Mapping zeroes_;
    std::map<DeviceNumber, std::unique_ptr<Share>> shares_;
    uint64_t rings_made_ = 0;
};

}  // namespace nvmeofd::transport
