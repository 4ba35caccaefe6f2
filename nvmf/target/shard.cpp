#include "nvmf/target/shard.hpp"

#include "core/error.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/target.hpp"

namespace nvmeofd::target {

Shard::Shard(Target& target, storage::Engine& engine, BufferPool& pool)
    : target_(target),
      poller_(engine.poller()),
      engine_(engine),
      buffers_(pool, fetches_),
      attachments_(*this) {
    target_.add(*this);
}

Shard::~Shard() {
    NVMEOFD_ASSERT(queues_.empty());
    target_.remove(*this);
}

void Shard::add(Queue& queue) {
    queues_[queue.address().id] = &queue;
}

void Shard::remove(Queue& queue) {
    queues_.erase(queue.address().id);
    attachments_.prune_soon();
}

void Shard::for_each_request(const std::function<void(Request&)>& visit) const {
    for (const auto& [id, queue] : queues_) {
        for (Request* request : queue->requests()) visit(*request);
    }
}

void Shard::refresh() {
    attachments_.refresh();
    for (const auto& [id, queue] : queues_) queue->refresh();
}

bool Shard::serve_turnstiles() {
    bool any = false;
    for (auto turnstile = congested_.begin(); turnstile != congested_.end();) {
        any |= turnstile->serve();
        turnstile = turnstile->has_waiters() ? std::next(turnstile) : congested_.erase(turnstile);
    }
    return any;
}

void QueueAddress::post(std::function<void(Queue*)> visit) const {
    poller->post([shard = shard, id = id, visit = std::move(visit)] {
        const auto found = shard->queues().find(id);
        visit(found == shard->queues().end() || found->second->closed() ? nullptr : found->second);
    });
}

void QueueAddress::close(Ending ending) const {
    post([ending = std::move(ending)](Queue* queue) {
        if (queue) queue->close(ending);
    });
}

}  // namespace nvmeofd::target
