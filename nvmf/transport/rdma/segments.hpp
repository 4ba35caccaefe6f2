#pragma once

#include <array>
#include <span>

#include "nvmf/spec/capsule.hpp"
#include "nvmf/spec/status.hpp"
#include "nvmf/target/limits.hpp"
#include "rdma/work.hpp"

namespace nvmeofd::transport {

/// The host's memory for a command that describes it in several pieces: a list of keyed descriptors in
/// the capsule. Each piece takes a work request of its own.
class Segments {
public:
    /// Copies the list. After a refusal, and for a list of no bytes, it is empty.
    spec::Status read(std::span<const std::byte> list);
    void clear() { bytes_ = 0; }

    bool empty() const { return bytes_ == 0; }
    uint32_t bytes() const { return bytes_; }

    struct Piece {
        ibv_sge local;
        rdma::RemoteBuffer remote;
    };

    /// The next piece of `local`, which is the same for the whole transfer, and at most bytes() long.
    Piece next(const ibv_sge& local);

    /// Whether a transfer has had some of its work requests, and not yet the last.
    bool under_way() const { return next_ != 0; }

private:
    std::array<spec::Sgl, spec::rdma_traits.sgl_descriptors> descriptors_{};
    uint32_t bytes_ = 0;
    uint32_t next_ = 0;
    uint32_t offset_ = 0;
};

}  // namespace nvmeofd::transport
