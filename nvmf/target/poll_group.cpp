#include "nvmf/target/poll_group.hpp"

#include "core/error.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

namespace nvmeofd::target {
namespace {

std::string peer_address_of(const Queue& queue) {
    const std::string& with_port = queue.origin().peer;
    return with_port.substr(0, with_port.rfind(':'));
}

}  // namespace

PollGroup::PollGroup(Target& target, Poller& poller, Poller& listener, const PoolOptions& pool,
                     const storage::EngineOptions& storage)
    : target_(target),
      poller_(poller),
      memory_(poller, listener, engine_, pool),
      engine_(poller, target.workers(), storage),
      buffers_(poller_, memory_.pool()),
      drains_(*this) {
    target_.add(*this);
}

PollGroup::~PollGroup() {
    NVMEOFD_ASSERT(queues_.empty());
    target_.remove(*this);
}

Peer& PollGroup::add(Queue& queue) {
    queues_[queue.address().id] = &queue;
    Peer& peer = peers_.try_emplace(peer_address_of(queue), congested_).first->second;
    ++peer.queues;
    return peer;
}

void PollGroup::remove(Queue& queue) {
    queues_.erase(queue.address().id);
    const auto peer = peers_.find(peer_address_of(queue));
    if (--peer->second.queues == 0) peers_.erase(peer);
    if (queue.subsystem()) subsystem(queue.subsystem()->nqn()).remove(queue);
}

NamespaceChannels& PollGroup::subsystem(const std::string& nqn) {
    return subsystems_.try_emplace(nqn, *this, nqn).first->second;
}

void PollGroup::refresh(const std::string& nqn) {
    if (const auto found = subsystems_.find(nqn); found != subsystems_.end()) found->second.refresh();
}

bool PollGroup::serve_semaphores() {
    bool any = false;
    for (auto semaphore = congested_.begin(); semaphore != congested_.end();) {
        any |= semaphore->serve();
        semaphore = semaphore->has_waiters() ? std::next(semaphore) : congested_.erase(semaphore);
    }
    return any;
}

void QueueAddress::post(std::function<void(Queue*)> visit) const {
    poller->post([poll_group = poll_group, id = id, visit = std::move(visit)] {
        const auto found = poll_group->queues().find(id);
        visit(found == poll_group->queues().end() || found->second->closed() ? nullptr : found->second);
    });
}

void QueueAddress::close(CloseReason reason) const {
    post([reason = std::move(reason)](Queue* queue) {
        if (queue) queue->close(reason);
    });
}

}  // namespace nvmeofd::target
