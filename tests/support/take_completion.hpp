#pragma once

#include "rdma/queue_pair.hpp"

namespace nvmeofd::rdma {

/// The same call for every provider.
FinishedWork take_completion(const auto& completion, QueuePair& queue_pair) {
    if constexpr (requires { completion.take(); }) {
        return completion.take();
    } else {
        return completion.take(queue_pair);
    }
}

}  // namespace nvmeofd::rdma
