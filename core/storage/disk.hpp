#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "core/storage/io.hpp"

namespace nvmeofd::storage {

class Engine;

/// What a host should know to use a disk well. All are in bytes; 0 is unknown.
struct Geometry {
    uint64_t size = 0;
    uint32_t smallest_block = 512;  ///< the least block size that this disk can be served with
    uint32_t physical_block = 0;
    uint32_t optimal_io = 0;
    uint32_t discard_granularity = 0;
    bool read_only = false;
    /// A discard, or a write_zeroes that may discard, gives space back and leaves exactly its range
    /// reading as zeroes.
    bool discard_zeroes = false;

    bool operator==(const Geometry&) const = default;
};

/// What an SSD says of its condition, from its SMART log page.
struct Health {
    uint8_t critical_warning = 0;  ///< the page's bits
    uint16_t kelvin = 0;
    uint8_t percent_spare = 0;
    uint8_t percent_spare_threshold = 0;
    uint8_t percent_used = 0;  ///< of its rated endurance; it can pass 100
    uint64_t bytes_written = 0;
    uint64_t power_cycles = 0;
    uint64_t power_on_hours = 0;
    uint64_t unsafe_shutdowns = 0;
    uint64_t media_errors = 0;

    int celsius() const { return kelvin - 273; }
};

/// One poller's I/O channel to one disk. Creating, using and destroying it never blocks. It must be destroyed
/// with nothing in flight, and before its disk.
class Channel {
public:
    /// The most operations that a caller has in flight on one channel.
    static constexpr unsigned max_in_flight = 1024;

    virtual ~Channel() = default;

    /// Starts `io`. The engine reports its completion exactly once. Its range must be within the size
    /// that the disk last reported.
    virtual void submit(Io& io) = 0;
};

/// An open disk, shared by all pollers. Destroying it closes it, which can block.
class Disk {
public:
    virtual ~Disk() = default;

    /// Called on the engine's thread.
    virtual std::unique_ptr<Channel> attach(Engine& engine) = 0;

    /// Queries the disk again. This can block, and throws Error when the disk has gone.
    virtual Geometry measure() = 0;

    /// Makes a file, RAM or null disk at least `size` bytes long, while it serves. It never shrinks
    /// one, and leaves alone a disk that is read-only or of another type. Blocks; throws Error.
    virtual void grow(uint64_t /*size*/) {}

    /// The latest reading, for a disk that only this process can ask. It does not block.
    virtual std::optional<Health> health() const { return std::nullopt; }

    /// Blocks until every completed write is on stable media. Throws Error.
    virtual void sync() = 0;

    /// After a failed flush the kernel may have dropped dirty pages, so that a later flush would
    /// succeed without them. The mark lasts until the disk is opened again.
    bool flush_failed() const { return flush_failed_.load(); }
    void mark_flush_failed() { flush_failed_.store(true); }

private:
    std::atomic<bool> flush_failed_ = false;
};

}  // namespace nvmeofd::storage
