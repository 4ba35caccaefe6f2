#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace nvmeofd::storage {

enum class Operation : uint8_t {
    read,
    write,
    flush,         ///< makes every write that has completed, on any channel, stable
    discard,       ///< gives space back; a disk that cannot does nothing and succeeds
    write_zeroes,  ///< always works, by writing zeroes if nothing better does
    copy,          ///< from `source_offset` to `offset`; may be answered with `unsupported`
};

enum class Outcome : uint8_t {
    done,
    zeroes,       ///< a read found only zeroes, and left `data` as it was
    unsupported,  ///< a copy that the caller has to do by reading and writing
    no_space,
    read_only,
    gone,    ///< the disk was unplugged, or has shrunk below this range
    failed,  ///< any other error
};

/// Names memory that was given to Engine::register_memory().
using MemoryKey = int16_t;
inline constexpr MemoryKey unregistered_memory = -1;

/// The keys from here on are for memory that io_uring does not know.
inline constexpr MemoryKey ring_memory_keys = 4096;

constexpr bool is_in_ring(MemoryKey key) {
    return static_cast<uint16_t>(key) < ring_memory_keys;
}

/// One operation on a disk. The caller owns it, and leaves it and its data alone from submission
/// until it comes back from the engine. It is done whole or it fails: there are no short transfers.
struct Io {
    Io* next = nullptr;

    Operation operation = Operation::read;
    bool durable = false;      ///< write, write_zeroes, copy: complete only once it is on stable media
    bool may_discard = false;  ///< write_zeroes: space may be given back
    Outcome outcome = Outcome::done;
    MemoryKey memory = unregistered_memory;
    int16_t error = 0;  ///< the errno value behind a failure, for the log

    uint64_t offset = 0;        ///< in bytes, like the length; both are whole blocks
    uint64_t length = 0;        ///< at most 1 MiB for a read or write
    std::byte* data = nullptr;  ///< aligned to page_bytes
    uint64_t source_offset = 0;

    /// For the backend's use while the operation is in flight.
    std::array<uint64_t, 3> scratch{};
};

}  // namespace nvmeofd::storage
