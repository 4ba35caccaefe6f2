#pragma once

#include "rdma/mlx5_direct/completion_ring.hpp"
#include "rdma/verbs/managed_queue_pair.hpp"
#include "rdma/verbs/plain_completion_queue.hpp"
#include "rdma/verbs_ex/extended_completion_queue.hpp"
#include "rdma/verbs_ex/extended_queue_pair.hpp"

/// The providers' classes, for a data path that is a template over them. Set-up and teardown need only the
/// base classes.
///
/// A queue pair's class has begin_batch(), which returns a SendBatch.
///
/// A completion queue's class has poll(visit), which returns how many completions it took, or a negative
/// number if the queue is broken. `visit` must not post or arm. It gets each completion as an object with:
///
/// - queue_pair(): the number
/// - take(): the FinishedWork. Call it once. mlx5_direct's needs the queue pair, which has the ids.
/// - bytes(): the length of a successful receive
namespace nvmeofd::rdma {

/// Calls `visitor` with the queue as its provider's class.
template <class Visitor>
decltype(auto) visit(QueuePair& queue, Visitor visitor) {
    switch (queue.device().provider()) {
    case Provider::verbs: return visitor(static_cast<ManagedQueuePair&>(queue));
    case Provider::mlx5_direct: return visitor(static_cast<mlx5::DirectQueuePair&>(queue));
    default: return visitor(static_cast<ExtendedQueuePair&>(queue));
    }
}

template <class Visitor>
decltype(auto) visit(CompletionQueue& queue, Visitor visitor) {
    if (auto* const ring = dynamic_cast<mlx5::CompletionRing*>(&queue)) return visitor(*ring);
    if (auto* const extended = dynamic_cast<ExtendedCompletionQueue*>(&queue)) return visitor(*extended);
    return visitor(static_cast<PlainCompletionQueue&>(queue));
}

}  // namespace nvmeofd::rdma
