#pragma once

#include "core/buffer_pool.hpp"
#include "core/log.hpp"
#include "core/mapping.hpp"
#include "core/storage/engine.hpp"

namespace nvmeofd::target {

struct PoolOptions {
    size_t cap_bytes = 0;   ///< for the pool and the transports' own buffers together
    size_t pool_bytes = 0;  ///< for the pool alone
    int numa_node = -1;
};

/// A transport that registers the pool's memory or has buffers of its own. Called on the listener thread.
class PoolUser {
public:
    virtual ~PoolUser() = default;

    /// Messages that it posts to the poller arrive before the region is used. Throws Error.
    virtual void add_region(const Mapping& region, size_t index) = 0;
    virtual void remove_regions(size_t kept) = 0;

    /// The size of its own buffers, which count against the cap.
    virtual size_t own_bytes() const = 0;
};

/// A poll group's buffer pool, which grows on demand and shrinks when unused. The poller decides when. The
/// listener thread maps and registers the regions, because that is slow.
class PoolMemory {
public:
    PoolMemory(Poller& poller, Poller& listener, storage::Engine& engine, const PoolOptions& options);

    // On the poller's thread.

    BufferPool& pool() { return pool_; }
    void grow_if_short() {
        if (pool_.wants_growth() && may_grow_) [[unlikely]] {
            request_region();
        }
    }
    void stop_shrinking() { shrinking_.cancel(); }

    // On the listener thread.

    void add_user(PoolUser& user) { users_.push_back(&user); }
    void remove_user(PoolUser& user) { std::erase(users_, &user); }

    /// Call it before giving the poll group a queue. Throws Error.
    void ensure_first_region();

    const std::vector<std::shared_ptr<Mapping>>& regions() const { return mapped_; }
    size_t allocated() const;
    const PoolOptions& options() const { return options_; }

private:
    struct Region {
        std::shared_ptr<Mapping> memory;
        storage::MemoryKey key;
    };

    void request_region();
    void use_region(const std::shared_ptr<Mapping>& memory);
    void shrink();

    void grow(size_t bytes);
    void map_region(size_t bytes);
    void unmap_regions(size_t kept);

    Poller& poller_;
    Poller& listener_;
    const PoolOptions options_;

    // Used by the poller's thread.
    storage::Engine& engine_;
    std::vector<Region> in_use_;
    BufferPool pool_;
    bool may_grow_ = false;  ///< false while a region is requested, and for a while after a failure
    bool growing_ = true;    ///< the first region comes without a request
    Timer growth_pause_;
    Timer shrinking_;

    // Used by the listener thread.
    std::vector<std::shared_ptr<Mapping>> mapped_;
    std::vector<PoolUser*> users_;
    log::RateLimit growth_failures_{1, std::chrono::minutes(10)};
};

}  // namespace nvmeofd::target
