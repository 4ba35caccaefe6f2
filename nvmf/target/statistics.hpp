#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "core/bits.hpp"
#include "core/clock.hpp"

namespace nvmeofd::target {

/// Counts of one kind of command. They only grow.
struct Traffic {
    /// Bucket i counts latencies below 1024 << i nanoseconds that no earlier one does. The last,
    /// from 69 s, has no upper end.
    static constexpr size_t buckets = 28;

    uint64_t bytes = 0;
    uint64_t errors = 0;
    Duration total_latency{};  ///< from a command's arrival to its response being queued
    std::array<uint64_t, buckets> latencies{};

    void count(Duration latency) {
        total_latency += latency;
        const auto nanoseconds = static_cast<uint64_t>(latency.count());
        if (nanoseconds >= uint64_t{1024} << (buckets - 2)) [[unlikely]] {
            ++latencies.back();
        } else {
            ++latencies[highest_bit(nanoseconds | 1023) - 9];
        }
    }

    /// Failed ones too.
    uint64_t commands() const;
    Traffic& operator+=(const Traffic& other);
};

struct Activity {
    Traffic reads;
    Traffic writes;
    Traffic others;
    uint64_t media_errors = 0;
    uint64_t buffer_waits = 0;  ///< commands that had to wait for a buffer
    uint64_t throttled = 0;     ///< commands that a rate limit held back
    uint64_t in_flight = 0;
    Duration oldest_in_flight{};

    Activity& operator+=(const Activity& other);
};

/// One host's use of one namespace, over all pollers, for as long as the namespace has existed.
struct Usage {
    std::string subsystem;
    uint32_t nsid = 0;
    std::string host;  ///< empty for the sum of hosts that left and were too many to remember
    Activity activity;
};

}  // namespace nvmeofd::target
