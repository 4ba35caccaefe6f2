#include "nvmf/target/io/pool_memory.hpp"

#include "core/error.hpp"
#include "core/storage/ring.hpp"
#include "core/text.hpp"

namespace nvmeofd::target {
namespace {

constexpr size_t first_region_bytes = 2 * MiB;
constexpr std::chrono::seconds shrink_period{5};
constexpr std::chrono::seconds pause_after_failed_growth{1};

}  // namespace

PoolMemory::PoolMemory(Poller& poller, Poller& listener, storage::Engine& engine, const PoolOptions& options)
    : poller_(poller),
      listener_(listener),
      options_(options),
      engine_(engine),
      pool_(options.pool_bytes),
      growth_pause_(poller, [this] { may_grow_ = true; }),
      shrinking_(poller, [this] { shrink(); }) {}

// On the poller's thread

void PoolMemory::request_region() {
    may_grow_ = false;
    growing_ = true;
    listener_.post([this, bytes = pool_.next_region_bytes()] { grow(bytes); });
}

/// `memory` is null if the request failed.
void PoolMemory::use_region(const std::shared_ptr<Mapping>& memory) {
    growing_ = false;
    if (!memory) return growth_pause_.start(pause_after_failed_growth);
    may_grow_ = true;
    in_use_.push_back({memory, engine_.register_memory(memory->bytes())});
    pool_.add_region(memory->bytes(), in_use_.back().key);
    if (in_use_.size() > 1) shrinking_.start(shrink_period);
}

void PoolMemory::shrink() {
    // io_uring keeps unregistered memory pinned until every earlier operation has ended. Behind a hung
    // operation, repeated shrinking and growing would pin more than the cap.
    const bool would_be_freed = !engine_.ring() || engine_.ring()->idle();
    if (!growing_ && would_be_freed) pool_.shrink();
    if (pool_.regions() > 1) shrinking_.start(shrink_period);
    if (pool_.regions() == in_use_.size()) return;
    for (; in_use_.size() > pool_.regions(); in_use_.pop_back())
        engine_.unregister_memory(in_use_.back().key);
    listener_.post([this, kept = in_use_.size()] { unmap_regions(kept); });
}

// On the listener thread

void PoolMemory::ensure_first_region() {
    if (mapped_.empty()) map_region(first_region_bytes);
}

size_t PoolMemory::allocated() const {
    size_t bytes = 0;
    for (const auto& region : mapped_) bytes += region->size();
    for (const PoolUser* user : users_) bytes += user->own_bytes();
    return bytes;
}

void PoolMemory::grow(size_t bytes) {
    // The receive buffers of a second device reduce what is left for the pool.
    bytes = std::min(bytes, (options_.cap_bytes - std::min(options_.cap_bytes, allocated())) / MiB * MiB);
    // A smaller region may still fit under the limit on locked memory.
    for (; bytes; bytes = bytes / 2 / MiB * MiB) {
        try {
            return map_region(bytes);
        } catch (const Error& error) {
            if (bytes == MiB && growth_failures_.allows(listener_.now())) {
                log::warning("commands wait for buffers, which stay at {}: {}", format_bytes(allocated()),
                             error.what());
            }
        }
    }
    poller_.post([this] { use_region(nullptr); });
}

void PoolMemory::map_region(size_t bytes) {
    const auto memory = std::make_shared<Mapping>(bytes, options_.numa_node);
    try {
        for (PoolUser* user : users_) user->add_region(*memory, mapped_.size());
    } catch (const Error&) {
        unmap_regions(mapped_.size());
        throw;
    }
    mapped_.push_back(memory);
    poller_.post([this, memory] { use_region(memory); });
}

void PoolMemory::unmap_regions(size_t kept) {
    for (PoolUser* user : users_) user->remove_regions(kept);
    mapped_.resize(kept);
}

}  // namespace nvmeofd::target
