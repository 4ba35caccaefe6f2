#pragma once

#include <functional>
#include <map>

#include "core/storage/engine.hpp"
#include "nvmf/target/attachments.hpp"
#include "nvmf/target/end_reason.hpp"

namespace nvmeofd::target {

class Target;

/// The target's part of one poller. A transport's turn is: Queue::submit() for each command and
/// proceed() for each finished fetch, then run(), then take the fetches and the answers.
class Shard {
public:
    Shard(Target& target, storage::Engine& engine, BufferPool& pool);
    ~Shard();

    /// Moves on what has waited, and what the disks have finished. Returns whether there was any.
    bool run();

    /// Requests whose data the transport is to read from the host. It then calls proceed(), or
    /// abandon() once the NIC has let go of the buffer.
    Fifo<storage::Io>& fetches() { return fetches_; }

    /// Requests that have ended. The transport calls release() once the NIC has let go of them.
    Fifo<storage::Io>& answers() { return answers_; }

    void release(Request& request) {
        if (request.buffer) buffers_.give_back(request);
    }

    // For the rest of the target.

    Target& target() const { return target_; }
    Poller& poller() const { return poller_; }
    storage::Engine& engine() const { return engine_; }
    BufferDesk& buffers() { return buffers_; }
    Attachments& attachments() { return attachments_; }
    Turnstile::Congested& congested() { return congested_; }
    Turnstile& key_exchanges() { return key_exchanges_; }

    /// Whether a message that hosts or disks can cause may be logged now.
    bool may_log() { return log_limit_.allows(poller_.now()); }

    const std::map<uint64_t, Queue*>& queues() const { return queues_; }
    void add(Queue& queue);
    void remove(Queue& queue);
    void for_each_request(const std::function<void(Request&)>& visit) const;

    /// After the settings, or a namespace's record, have changed.
    void refresh();

private:
    bool serve_turnstiles();

    Target& target_;
    Poller& poller_;
    storage::Engine& engine_;
    Fifo<storage::Io> fetches_;
    Fifo<storage::Io> answers_;
    BufferDesk buffers_;
    Turnstile::Congested congested_;
    Turnstile key_exchanges_{4, congested_};
    Attachments attachments_;
    std::map<uint64_t, Queue*> queues_;
    log::RateLimit log_limit_;
};

/// Reaches a queue from any thread, if it is still there.
struct QueueAddress {
    Poller* poller = nullptr;
    Shard* shard = nullptr;
    uint64_t id = 0;

    /// `visit` runs on the queue's thread, and gets null if the queue has closed.
    void post(std::function<void(Queue*)> visit) const;
    void close(Ending ending) const;
};

}  // namespace nvmeofd::target
