#pragma once

#include <functional>
#include <map>

#include "nvmf/target/close_reason.hpp"
#include "nvmf/target/io/drains.hpp"
#include "nvmf/target/io/namespace_channels.hpp"
#include "nvmf/target/io/pool_memory.hpp"
#include "nvmf/target/peer.hpp"

namespace nvmeofd::target {

/// The target's part of one poller: its storage engine, buffers, namespace channels and queues. All
/// transports on the poller share it. Create and destroy it while the pollers are stopped.
class PollGroup {
public:
    PollGroup(Target& target, Poller& poller, Poller& listener, const PoolOptions& pool,
              const storage::EngineOptions& storage);
    ~PollGroup();

    // For transports: see TransportPoller.

    /// Resumes waiting commands and handles disk completions. Returns whether there were any.
    bool run();

    PoolMemory& memory() { return memory_; }

    [[gnu::always_inline]] void release(Request& request) {
        if (request.buffer) buffers_.give_back(request);
    }

    // For the rest of the target.

    Target& target() const { return target_; }
    Poller& poller() const { return poller_; }
    storage::Engine& engine() { return engine_; }
    BufferAllocator& buffers() { return buffers_; }
    Drains& drains() { return drains_; }
    Semaphore::Congested& congested() { return congested_; }
    Semaphore& key_exchanges() { return key_exchanges_; }

    /// Rate-limits the log messages that hosts or disks can cause.
    bool may_log() { return log_limit_.allows(poller_.now()); }

    const std::map<uint64_t, Queue*>& queues() const { return queues_; }
    Peer& add(Queue& queue);
    void remove(Queue& queue);

    /// By NQN. An entry is made on demand, and erases itself once it holds nothing.
    std::map<std::string, NamespaceChannels>& subsystems() { return subsystems_; }
    NamespaceChannels& subsystem(const std::string& nqn);

    /// By host NQN: the buffer memory that the host's quotas have borrowed, in all subsystems together.
    std::map<std::string, std::weak_ptr<Borrowed>>& borrowed_by_host() { return borrowed_by_host_; }

    /// Call it after a subsystem has been changed or removed.
    void refresh(const std::string& nqn);

private:
    bool serve_semaphores();

    Target& target_;
    Poller& poller_;
    PoolMemory memory_;  ///< outlives the engine, which has it registered
    storage::Engine engine_;
    BufferAllocator buffers_;
    Semaphore::Congested congested_;
    Semaphore key_exchanges_{4, congested_};
    std::map<std::string, std::weak_ptr<Borrowed>> borrowed_by_host_;
    std::map<std::string, NamespaceChannels> subsystems_;
    Drains drains_;
    std::map<uint64_t, Queue*> queues_;
    std::map<std::string, Peer> peers_;  ///< by address
    log::RateLimit log_limit_;
};

/// A handle for sending messages to a queue from any thread. It stays valid after the queue is destroyed.
struct QueueAddress {
    Poller* poller = nullptr;
    PollGroup* poll_group = nullptr;
    uint64_t id = 0;

    /// `visit` runs on the queue's thread, and gets null if the queue has closed.
    void post(std::function<void(Queue*)> visit) const;
    void close(CloseReason reason) const;
};

}  // namespace nvmeofd::target
