#include "ctl/tools/histogram.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace nvmeofd::tools {

void Histogram::add(Duration latency) {
    const auto value = static_cast<uint64_t>(latency.count());
    const uint64_t shift = std::bit_width(value >> (precision_bits + 1));
    ++buckets_[(shift << precision_bits) + (value >> shift)];
    ++count_;
    total_ += latency;
    least_ = std::min(least_, latency);
    greatest_ = std::max(greatest_, latency);
}

Duration Histogram::percentile(double percent) const {
    const auto rank = static_cast<uint64_t>(std::ceil(static_cast<double>(count_) * percent / 100));
    uint64_t seen = 0;
    for (uint64_t bucket = 0; bucket < buckets_.size(); ++bucket) {
        seen += buckets_[bucket];
        if (seen == 0 || seen < rank) continue;
        const uint64_t shift = std::max<uint64_t>(bucket >> precision_bits, 1) - 1;
        const uint64_t top = ((bucket - (shift << precision_bits) + 1) << shift) - 1;
        return std::min(greatest_, Duration(top));
    }
    return greatest_;
}

}  // namespace nvmeofd::tools
