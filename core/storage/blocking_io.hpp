#pragma once

#include <cerrno>
#include <cstdint>

#include "core/storage/engine.hpp"

/// Whole operations on a descriptor, in plain system calls. Each returns an errno value, or 0.
namespace nvmeofd::storage {

/// The range lies past the end of the disk, which must have shrunk or been unplugged.
inline constexpr int past_the_end = ENXIO;

/// A copy that the kernel cannot do for us.
inline constexpr int cannot_copy = EXDEV;

int read_fully(int descriptor, std::byte* data, uint64_t length, uint64_t offset);

/// `flags` are those of pwritev2().
int write_fully(int descriptor, const std::byte* data, uint64_t length, uint64_t offset, int flags = 0);

/// The range then reads as zeroes. EOPNOTSUPP where that cannot be done by giving space back.
int punch_hole(int descriptor, uint64_t offset, uint64_t length);

/// punch_hole() for tmpfs, in small steps: pollers write there directly, and wait for the step in progress.
int release_memory(int descriptor, uint64_t offset, uint64_t length);

/// Uses the cheapest way that the disk has, down to writing zeroes.
int zero_range(int descriptor, uint64_t offset, uint64_t length, bool may_discard);

/// Shares extents where the filesystem can, and else copies inside the kernel.
int copy_range(int descriptor, uint64_t source, uint64_t destination, uint64_t length);

Outcome outcome_of(int error);

/// Hands `io` back with the outcome that an errno value, or 0, stands for.
inline void complete_with(Engine& engine, Io& io, int error) {
    io.error = static_cast<int16_t>(error);
    engine.complete(io, error == 0 ? Outcome::done : outcome_of(error));
}

}  // namespace nvmeofd::storage
