#pragma once

#include <atomic>

#include "tests/bench/host/support.hpp"

namespace bench {

/// What each position of the namespace must hold. It outlasts connections, and in a file the process too.
///
/// Writes to a position are numbered from 1. Each 64-bit word written holds that number above its own index
/// in the namespace. A sector may hold any write from the last that was acknowledged to the last that was
/// sent.
class Ledger {
public:
    /// Each command slot has this many positions to itself, and takes them in turn.
    static constexpr uint32_t positions_per_slot = 4;

    /// In memory only if `file` is empty.
    Ledger(const std::string& file, size_t positions);

    size_t positions() const { return entries_.size(); }
    bool is_written(uint64_t position) const { return entries_[position].acknowledged != 0; }

    void begin_write(uint64_t position, Bytes data);
    void acknowledge_write(uint64_t position);
    void check_read(uint64_t position, Bytes data);

    uint64_t verified() const { return verified_.load(std::memory_order_relaxed); }

private:
    struct Entry {
        uint32_t acknowledged, sent;
    };

    std::span<Entry> entries_;
    std::atomic<uint64_t> verified_ = 0;
};

Ledger& ledger();

}  // namespace bench
