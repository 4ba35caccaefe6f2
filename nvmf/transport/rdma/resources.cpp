#include "nvmf/transport/supplies.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace nvmeofd::transport {
namespace {

constexpr size_t first_region_bytes = 2 * MiB;
constexpr size_t zeroes_bytes = target::limits::transfer_bytes;

size_t most_shared_receives(const SuppliesOptions& options) {
    return std::min(options.shared_receives, options.cap_bytes / 4 / RingSetup::bytes_each);
}

}  // namespace

struct Supplies::Ring {
    Ring(const std::shared_ptr<rdma::Device>& device, uint64_t id, uint32_t size, int numa_node)
        : pinned(device, size * RingSetup::bytes_each, numa_node),
          queue(device, size, 2),
          setup{id, pinned.memory, pinned.region.local_key(), size, &queue} {}

    PinnedMemory pinned;
    rdma::SharedReceiveQueue queue;
    const RingSetup setup;
    size_t connections = 0;
    bool worn_out = false;
};

/// It has room for all that its queue pairs can complete at once, as they do when they are flushed.
struct Supplies::Completions {
    Completions(const std::shared_ptr<rdma::Device>& device, uint32_t entries,
                rdma::CompletionChannel& channel, uint32_t vector)
        : queue(device, entries, &channel, vector), free(entries) {}

    rdma::CompletionQueue queue;
    uint32_t free;
    std::map<uint64_t, size_t> rings;  ///< the shared ones that it has room for, with their connections here
};

struct Supplies::Share {
    explicit Share(const std::shared_ptr<rdma::Device>& device) : device(device), channel(device) {}

    const std::shared_ptr<rdma::Device> device;
    rdma::MemoryRegion zeroes;
    std::vector<rdma::MemoryRegion> regions;
    rdma::CompletionChannel channel;
    std::list<Completions> completions;
    std::vector<std::unique_ptr<Ring>> rings;
};

PinnedMemory::PinnedMemory(const std::shared_ptr<rdma::Device>& device, size_t bytes, int numa_node)
    : memory(std::make_shared<Mapping>(bytes, numa_node)),
      region(device, memory->bytes(), rdma::Access::local) {}

Supplies::Supplies(Reactor& reactor, Poller& listener, size_t index, const SuppliesOptions& options)
    : reactor_(reactor),
      listener_(listener),
      index_(index),
      options_(options),
      zeroes_(zeroes_bytes, options.numa_node) {}

Supplies::~Supplies() = default;

size_t Supplies::pool_bytes(const SuppliesOptions& options) {
    return options.cap_bytes - zeroes_bytes - most_shared_receives(options) * RingSetup::bytes_each;
}

size_t Supplies::allocated() const {
    size_t bytes = shares_.empty() ? 0 : zeroes_.size();
    for (const auto& region : regions_) bytes += region->size();
    for (const auto& [number, share] : shares_) {
        for (const auto& ring : share->rings) bytes += ring->pinned.memory->size();
    }
    return bytes;
}

template <class Object, class Forget>
void Supplies::retire(Object object, Forget forget) {
    reactor_.post([&listener = listener_, object = std::move(object), forget](Reactor& reactor) mutable {
        forget(reactor);
        listener.post([last_use = std::move(object)] {});
    });
}

Supplies::Share& Supplies::share_of(DeviceNumber number, const std::shared_ptr<rdma::Device>& device) {
    if (const auto found = shares_.find(number); found != shares_.end()) return *found->second;

    auto share = std::make_unique<Share>(device);
    share->zeroes = rdma::MemoryRegion(device, zeroes_.bytes(), rdma::Access::local);
    StationSetup setup{number, &share->channel, zeroes_.data(), share->zeroes.local_key(), {}};
    for (const auto& region : regions_) {
        setup.region_keys.push_back(
            share->regions.emplace_back(device, region->bytes(), rdma::Access::read_sink).local_key());
    }
    reactor_.post([setup = std::move(setup)](Reactor& reactor) { reactor.add_station(setup); });
    return *(shares_[number] = std::move(share));
}

void Supplies::drop_device(DeviceNumber number) {
    auto share = shares_.extract(number);
    if (!share) return;

    // The pool may shrink before these registrations are gone, so they take their memory along.
    struct Departing {
        std::vector<std::shared_ptr<Mapping>> memory;
        std::unique_ptr<Share> share;
    };
    retire(Departing{regions_, std::move(share.mapped())},
           [number](Reactor& reactor) { reactor.drop_station(number); });
}

void Supplies::add_region(size_t bytes) {
    RegionSetup setup{.memory = std::make_shared<Mapping>(bytes, options_.numa_node)};
    std::map<DeviceNumber, rdma::MemoryRegion> registered;
    for (const auto& [number, share] : shares_) {
        registered[number] =
            rdma::MemoryRegion(share->device, setup.memory->bytes(), rdma::Access::read_sink);
        setup.keys[number] = registered[number].local_key();
    }
    for (auto& [number, region] : registered) shares_[number]->regions.push_back(std::move(region));
    regions_.push_back(setup.memory);
    reactor_.post([setup = std::move(setup)](Reactor& reactor) { reactor.add_region(setup); });
}

void Supplies::grow(size_t bytes) {
    // The receives of a second device come out of the pool's share.
    bytes = std::min(bytes, (cap() - std::min(cap(), allocated())) / MiB * MiB);
    // Less may still fit under the limit on locked memory.
    for (; bytes; bytes = bytes / 2 / MiB * MiB) {
        try {
            return add_region(bytes);
        } catch (const Error& error) {
            if (bytes == MiB && growth_failures_.allows(listener_.now())) {
                log::warning("commands wait for buffers, which stay at {}: {}", format_bytes(allocated()),
                             error.what());
            }
        }
    }
    reactor_.post([](Reactor& reactor) { reactor.add_region({}); });
}

void Supplies::shrink(size_t regions) {
    for (const auto& [number, share] : shares_) share->regions.resize(regions);
    regions_.resize(regions);
}

Supplies::Ring* Supplies::shared_ring(Share& share) {
    // iWARP has no way to say "not ready": a capsule that found the ring empty would end its connection.
    const rdma::DeviceLimits& limits = share.device->limits();
    if (!limits.shared_receives || limits.shared_scatter_entries < 2 || limits.iwarp) return nullptr;
    if (share.rings.empty() || share.rings.back()->worn_out) {
        const size_t size = std::min<size_t>(
            {most_shared_receives(options_), limits.shared_receives, limits.completions / 4});
        // A further ring comes out of the pool's share, and leaves the pool about half of the cap. Where
        // there is no room, the connection brings receives of its own.
        size_t wanted = allocated() + size * RingSetup::bytes_each;
        if (wanted > cap()) return nullptr;
        for (const auto& region : regions_) wanted -= region->size();
        if (wanted > cap() / 2 + zeroes_bytes) return nullptr;
        share.rings.push_back(std::make_unique<Ring>(share.device, ++rings_made_, size, options_.numa_node));
    }
    return share.rings.back().get();
}

/// Another queue rather than a larger one, as not every device can resize.
Supplies::Completions& Supplies::completions_for(Share& share, uint32_t entries, const Ring* ring) {
    const auto needed_in = [&](const Completions* completions) {
        const bool has_ring = !ring || (completions && completions->rings.contains(ring->setup.id));
        return entries + (has_ring ? 0 : ring->setup.size);
    };
    auto found = std::ranges::find_if(share.completions,
                                      [&](const Completions& one) { return needed_in(&one) <= one.free; });
    if (found == share.completions.end()) {
        const size_t doubled = ((options_.first_completion_entries + size_t{1})
                                << std::min<size_t>(share.completions.size(), 6)) -
                               1;
        const size_t size = std::max<size_t>(needed_in(nullptr),
                                             std::min<size_t>(doubled, share.device->limits().completions));
        found = share.completions.emplace(found, share.device, size, share.channel, index_);
    }
    found->free -= needed_in(&*found);
    if (ring) ++found->rings[ring->setup.id];
    return *found;
}

Supplies::Berth Supplies::reserve(DeviceNumber number, const std::shared_ptr<rdma::Device>& device,
                                  uint32_t sends, uint32_t receives) {
    Share& share = share_of(number, device);
    if (regions_.empty()) add_region(first_region_bytes);
    Ring* const ring = shared_ring(share);
    const uint32_t entries = sends + (ring ? 0 : receives);
    Berth berth{number, &completions_for(share, entries, ring).queue, entries, {}};
    if (ring) {
        berth.ring = ring->setup;
        ++ring->connections;
    }
    ++connections_;
    return berth;
}

void Supplies::release(const Berth& berth, bool ring_worn_out) {
    --connections_;
    Share& share = *shares_.at(berth.device);
    Completions& completions =
        *std::ranges::find(share.completions, berth.completions, [](Completions& one) { return &one.queue; });
    completions.free += berth.completion_entries;
    if (!berth.ring.shared) return;
    if (--completions.rings[berth.ring.id] == 0) {
        completions.rings.erase(berth.ring.id);
        completions.free += berth.ring.size;
    }

    const auto ring =
        std::ranges::find(share.rings, berth.ring.id, [](const auto& one) { return one->setup.id; });
    (*ring)->worn_out |= ring_worn_out;
    if (--(*ring)->connections || !(*ring)->worn_out) return;
    retire(std::move(*ring),
           [device = berth.device, id = berth.ring.id](Reactor& reactor) { reactor.drop_ring(device, id); });
    share.rings.erase(ring);
}

}  // namespace nvmeofd::transport
