#pragma once

namespace nvmeofd::rdma {

/// The result of posting a chain of work requests.
template <class Request>
struct [[nodiscard]] Posting {
    /// An errno value, or 0.
    int error = 0;

    /// After an error: the first request that the device did not take, from which the others are
    /// chained. Null if it took them all and then failed to ring its doorbell.
    Request* unposted = nullptr;

    bool ok() const { return error == 0; }
};

}  // namespace nvmeofd::rdma
