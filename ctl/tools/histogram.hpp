#pragma once

#include <array>
#include <cstdint>

#include "core/clock.hpp"

namespace nvmeofd::tools {

inline double to_microseconds(Duration duration) {
    return std::chrono::duration<double, std::micro>(duration).count();
}

/// Latencies in constant memory, to within 1%.
class Histogram {
public:
    void add(Duration latency);

    uint64_t count() const { return count_; }
    Duration total() const { return total_; }

    /// All are zero while it is empty.
    Duration least() const { return count_ ? least_ : Duration(); }
    Duration greatest() const { return greatest_; }
    Duration mean() const { return count_ ? total_ / static_cast<int64_t>(count_) : Duration(); }
    Duration percentile(double percent) const;

private:
    /// Each doubling is cut into 2^precision_bits buckets.
    static constexpr unsigned precision_bits = 7;

    std::array<uint64_t, (64 - precision_bits) << precision_bits> buckets_{};
    uint64_t count_ = 0;
    Duration total_{};
    Duration least_ = Duration::max();
    Duration greatest_{};
};

}  // namespace nvmeofd::tools
