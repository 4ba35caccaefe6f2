#pragma once

#include <algorithm>
#include <cstring>

#include "nvmf/target/io/data_path.hpp"

namespace nvmeofd::target {

/// Memory for reading the disk into. Await the namespace channel's `scratch` semaphore first.
class Scratch {
public:
    Scratch(Request& request, uint64_t wanted)
        : place_(request.host_channel->ns.scratch),
          bytes_(std::min<uint64_t>((wanted + page_bytes - 1) & ~(page_bytes - 1),
                                    NamespaceChannel::scratch_bytes)),
          memory_(static_cast<std::byte*>(operator new(bytes_, alignment))) {}
    ~Scratch() { operator delete(memory_, alignment); }

    /// Reads as much of `range` as fits; the request's `length` says how much that is.
    Progress read(Request& request, WriteGate::Ticket::Range range) const {
        request.operation = storage::Operation::read;
        request.durable = false;
        request.offset = range.offset;
        request.length = std::min(range.length, bytes_);
        request.data = memory_;
        request.memory = storage::unregistered_memory;
        return perform(request);
    }

    /// What was just read.
    const std::byte* contents(const Request& request) const {
        if (request.outcome == storage::Outcome::zeroes) std::memset(memory_, 0, request.length);
        return memory_;
    }

private:
    static constexpr std::align_val_t alignment{page_bytes};

    Semaphore::Place place_;
    uint64_t bytes_;
    std::byte* memory_;
};

}  // namespace nvmeofd::target
