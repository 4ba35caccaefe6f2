#include "nvmf/transport/rdma/resources.hpp"

#include <algorithm>

namespace nvmeofd::transport {
namespace {

constexpr size_t zeroes_bytes = target::limits::transfer_bytes;

size_t most_shared_receives(const ResourceOptions& options, size_t cap_bytes) {
    return std::min(options.shared_receives, cap_bytes / 4 / RingSetup::bytes_each);
}

}  // namespace

struct RdmaResources::Ring {
    Ring(const std::shared_ptr<rdma::Device>& device, std::shared_ptr<rdma::ThreadDomain> domain, uint64_t id,
         uint32_t size, int numa_node)
        : pinned(device, size * RingSetup::bytes_each, numa_node),
          queue(rdma::SharedReceiveQueue::create(device, std::move(domain), size)),
          setup{id, pinned.memory, pinned.region.local_key(), size, queue.get()} {}

    PinnedMemory pinned;
    const std::unique_ptr<rdma::SharedReceiveQueue> queue;
    const RingSetup setup;
    size_t connections = 0;
    bool depleted = false;
};

/// It has room for all that its queue pairs can complete at once, as they do when they are flushed.
struct RdmaResources::Completions {
    Completions(const std::shared_ptr<rdma::Device>& device, uint32_t entries,
                rdma::CompletionChannel& channel, uint32_t vector)
        : queue(rdma::CompletionQueue::create(device, {entries, &channel, vector})), free(entries) {}

    const std::unique_ptr<rdma::CompletionQueue> queue;
    uint32_t free;
    std::map<uint64_t, size_t> rings;  ///< the shared ones that it has room for, with their connections here
};

struct RdmaResources::Share {
    explicit Share(const std::shared_ptr<rdma::Device>& device)
        : device(device), thread_domain(rdma::ThreadDomain::create(device)), channel(device) {}

    const std::shared_ptr<rdma::Device> device;
    const std::shared_ptr<rdma::ThreadDomain> thread_domain;
    rdma::MemoryRegion zeroes;
    std::vector<rdma::MemoryRegion> regions;
    rdma::CompletionChannel channel;
    std::list<Completions> completions;
    std::vector<std::unique_ptr<Ring>> rings;
};

PinnedMemory::PinnedMemory(const std::shared_ptr<rdma::Device>& device, size_t bytes, int numa_node)
    : memory(std::make_shared<Mapping>(bytes, numa_node)),
      region(device, memory->bytes(), rdma::Access::local) {}

RdmaResources::RdmaResources(RdmaPollGroup& group, Poller& listener, size_t index,
                             const ResourceOptions& options)
    : group_(group),
      memory_(group.poll_group().memory()),
      listener_(listener),
      index_(index),
      options_(options),
      zeroes_(zeroes_bytes, numa_node()) {
    memory_.add_user(*this);
}

size_t RdmaResources::bytes_needed(const ResourceOptions& options, size_t cap_bytes) {
    return zeroes_bytes + most_shared_receives(options, cap_bytes) * RingSetup::bytes_each;
}

size_t RdmaResources::own_bytes() const {
    size_t bytes = shares_.empty() ? 0 : zeroes_.size();
    for (const auto& [number, share] : shares_) {
        for (const auto& ring : share->rings) bytes += ring->pinned.memory->size();
    }
    return bytes;
}

template <class Object, class Forget>
void RdmaResources::retire(Object object, Forget forget) {
    group_.post([&listener = listener_, object = std::move(object), forget](RdmaPollGroup& group) mutable {
        forget(group);
        listener.post([last_use = std::move(object)] {});
    });
}

RdmaResources::Share& RdmaResources::share_of(DeviceNumber number,
                                              const std::shared_ptr<rdma::Device>& device) {
    if (const auto found = shares_.find(number); found != shares_.end()) return *found->second;

    auto share = std::make_unique<Share>(device);
    share->zeroes = rdma::MemoryRegion(device, zeroes_.bytes(), rdma::Access::local);
    DevicePollerSetup setup{number, &share->channel, zeroes_.data(), share->zeroes.local_key()};
    setup.shared_completions = device->features().shared_completion_queue;
    for (const auto& region : memory_.regions()) {
        setup.region_keys.push_back(
            share->regions.emplace_back(device, region->bytes(), rdma::Access::read_sink).local_key());
    }
    group_.post([setup = std::move(setup)](RdmaPollGroup& group) { group.add_device_poller(setup); });
    return *(shares_[number] = std::move(share));
}

void RdmaResources::drop_device(DeviceNumber number) {
    auto share = shares_.extract(number);
    if (!share) return;

    // The pool may shrink before these regions are deregistered, so their memory is kept alive with them.
    struct Departing {
        std::vector<std::shared_ptr<Mapping>> memory;
        std::unique_ptr<Share> share;
    };
    retire(Departing{memory_.regions(), std::move(share.mapped())},
           [number](RdmaPollGroup& group) { group.drop_device_poller(number); });
}

void RdmaResources::add_region(const Mapping& region, size_t index) {
    std::map<DeviceNumber, uint32_t> keys;
    for (const auto& [number, share] : shares_)
        keys[number] =
            share->regions.emplace_back(share->device, region.bytes(), rdma::Access::read_sink).local_key();
    group_.post([index, keys](RdmaPollGroup& group) { group.set_region_keys(index, keys); });
}

void RdmaResources::remove_regions(size_t kept) {
    for (const auto& [number, share] : shares_) share->regions.resize(kept);
}

RdmaResources::Ring* RdmaResources::shared_ring(Share& share) {
    if (!share.device->features().shared_receive_queue) return nullptr;
    const rdma::DeviceLimits& limits = share.device->limits();
    if (share.rings.empty() || share.rings.back()->depleted) {
        const size_t cap = memory_.options().cap_bytes;
        const size_t size = std::min<size_t>(
            {most_shared_receives(options_, cap), limits.shared_receives, limits.completions / 4});
        // Another ring reduces the pool, which keeps about half of the cap. If there is no room, the
        // connection gets a receive queue of its own.
        const size_t bytes = size * RingSetup::bytes_each;
        if (memory_.allocated() + bytes > cap || own_bytes() + bytes > cap / 2 + zeroes_bytes) return nullptr;
        share.rings.push_back(
            std::make_unique<Ring>(share.device, share.thread_domain, ++rings_made_, size, numa_node()));
    }
    return share.rings.back().get();
}

/// Another queue rather than a larger one, as not every device can resize.
RdmaResources::Completions& RdmaResources::completions_for(Share& share, uint32_t entries, const Ring* ring) {
    const auto needed_in = [&](const Completions* completions) {
        const bool has_ring = !ring || (completions && completions->rings.contains(ring->setup.id));
        return entries + (has_ring ? 0 : ring->setup.size);
    };
    const auto has_room = [&](const Completions& one) { return needed_in(&one) <= one.free; };
    auto found = share.completions.end();
    if (!share.device->features().shared_completion_queue) {
        found = share.completions.emplace(found, share.device, needed_in(nullptr), share.channel, index_);
    } else if (found = std::ranges::find_if(share.completions, has_room); found == share.completions.end()) {
        const size_t doublings = std::min<size_t>(share.completions.size(), 6);
        const size_t doubled = ((options_.first_cq_entries + size_t{1}) << doublings) - 1;
        const size_t allowed = std::min<size_t>(doubled, share.device->limits().completions);
        const size_t size = std::max<size_t>(needed_in(nullptr), allowed);
        found = share.completions.emplace(found, share.device, size, share.channel, index_);
    }
    found->free -= needed_in(&*found);
    if (ring) ++found->rings[ring->setup.id];
    return *found;
}

RdmaResources::QueueResources RdmaResources::reserve(DeviceNumber number,
                                                     const std::shared_ptr<rdma::Device>& device,
                                                     uint32_t sends, uint32_t receives) {
    Share& share = share_of(number, device);
    memory_.ensure_first_region();
    Ring* const ring = shared_ring(share);
    const uint32_t entries = sends + (ring ? 0 : receives);
    QueueResources reserved{
        number, completions_for(share, entries, ring).queue.get(), entries, share.thread_domain, {}};
    if (ring) {
        reserved.ring = ring->setup;
        ++ring->connections;
    }
    return reserved;
}

void RdmaResources::release(const QueueResources& reserved, bool ring_depleted) {
    Share& share = *shares_.at(reserved.device);
    const auto completions = std::ranges::find(share.completions, reserved.completions,
                                               [](Completions& one) { return one.queue.get(); });
    completions->free += reserved.cq_entries;
    if (reserved.ring.shared && --completions->rings[reserved.ring.id] == 0) {
        completions->rings.erase(reserved.ring.id);
        completions->free += reserved.ring.size;
    }
    if (!share.device->features().shared_completion_queue) share.completions.erase(completions);
    if (!reserved.ring.shared) return;

    const auto ring =
        std::ranges::find(share.rings, reserved.ring.id, [](const auto& one) { return one->setup.id; });
    (*ring)->depleted |= ring_depleted;
    if (--(*ring)->connections || !(*ring)->depleted) return;
    retire(std::move(*ring), [device = reserved.device, id = reserved.ring.id](RdmaPollGroup& group) {
        group.drop_ring(device, id);
    });
    share.rings.erase(ring);
}

}  // namespace nvmeofd::transport
