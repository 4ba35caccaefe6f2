#pragma once

#include <list>

#include "nvmf/transport/reactor.hpp"
#include "rdma/memory_region.hpp"

namespace nvmeofd::transport {

/// Memory, and its registration with one device.
struct PinnedMemory {
    PinnedMemory() = default;
    PinnedMemory(const std::shared_ptr<rdma::Device>& device, size_t bytes, int numa_node);

    std::shared_ptr<Mapping> memory;
    rdma::MemoryRegion region;
};

struct SuppliesOptions {
    size_t cap_bytes = 0;  ///< for the buffer pool, the zeroes and the shared receives together
    size_t shared_receives = 0;
    uint32_t first_completion_entries = 0;
    int numa_node = -1;
};

/// The listener's record of what it has made for one poller: buffer memory and, on each device that
/// the poller has connections on, its registrations, completion queues and shared receives.
class Supplies {
public:
    /// A connection's share of them. It is to be given back once the poller has forgotten it.
    struct Berth {
        DeviceNumber device = 0;
        rdma::CompletionQueue* completions = nullptr;
        uint32_t completion_entries = 0;
        RingSetup ring;  ///< without memory where the device has no shared receive queues
    };

    Supplies(Reactor& reactor, Poller& listener, size_t index, const SuppliesOptions& options);
    ~Supplies();

    /// What is left of `options` for the pool.
    static size_t pool_bytes(const SuppliesOptions& options);

    Reactor& reactor() const { return reactor_; }
    int numa_node() const { return options_.numa_node; }
    size_t connections() const { return connections_; }
    size_t allocated() const;
    size_t cap() const { return options_.cap_bytes; }

    /// Throws Error.
    Berth reserve(DeviceNumber number, const std::shared_ptr<rdma::Device>& device, uint32_t sends,
                  uint32_t receives);
    void release(const Berth& berth, bool ring_worn_out);

    /// Once it has no connection on it.
    void drop_device(DeviceNumber number);

    void grow(size_t bytes);
    void shrink(size_t regions);

private:
    struct Ring;
    struct Completions;
    struct Share;

    Share& share_of(DeviceNumber number, const std::shared_ptr<rdma::Device>& device);
    void add_region(size_t bytes);
    Ring* shared_ring(Share& share);
    Completions& completions_for(Share& share, uint32_t entries, const Ring* ring);

    /// Runs `forget` on the poller, and then destroys `object` here.
    template <class Object, class Forget>
    void retire(Object object, Forget forget);

    Reactor& reactor_;
    Poller& listener_;
    const size_t index_;
    const SuppliesOptions options_;
    Mapping zeroes_;
    std::vector<std::shared_ptr<Mapping>> regions_;
    std::map<DeviceNumber, std::unique_ptr<Share>> shares_;
    uint64_t rings_made_ = 0;
    size_t connections_ = 0;
    log::RateLimit growth_failures_{1, std::chrono::minutes(10)};
};

}  // namespace nvmeofd::transport
