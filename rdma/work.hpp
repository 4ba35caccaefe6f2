#pragma once

#include <infiniband/verbs.h>

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>

/// What every provider posts and completes. See providers.hpp.
namespace nvmeofd::rdma {

/// Comes back in the request's completion.
using WorkId = uint64_t;

/// A send request with this id has a completion only if it fails. Every other id asks for one.
inline constexpr WorkId unsignalled = 0;

struct RemoteBuffer {
    uint64_t address;
    uint32_t key;
};

/// The peer's key that a SEND invalidates, if any.
using Invalidate = std::optional<uint32_t>;

/// The send requests for one doorbell. A provider builds each in its final form as it is added.
///
/// Add at least one, within the queue pair's capacity, and then call post(). Meanwhile, do nothing with the
/// queue pair and its completion queue but post receives. An inline message must stay as it is until post(),
/// which returns an errno value or 0. After an error, the device may have taken the first of the requests.
template <class Batch>
concept SendBatch = requires(Batch batch, WorkId id, ibv_sge local, RemoteBuffer remote,
                             std::span<const std::byte> message, Invalidate invalidate) {
    batch.write(id, local, remote);
    batch.read(id, local, remote);
    batch.send(id, local, invalidate);
    batch.send_inline(id, message, invalidate);
    { batch.post() } -> std::same_as<int>;
};

struct FinishedWork {
    WorkId id;
    uint64_t status;  ///< an ibv_wc_status; with padding, GCC merges it into a register in four instructions
};

/// The most completions that one poll takes.
inline constexpr int poll_limit = 256;

}  // namespace nvmeofd::rdma
