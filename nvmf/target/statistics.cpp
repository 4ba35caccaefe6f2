#include "nvmf/target/statistics.hpp"

#include <algorithm>
#include <numeric>

namespace nvmeofd::target {

uint64_t Traffic::commands() const {
    return std::accumulate(latencies.begin(), latencies.end(), uint64_t{0});
}

Traffic& Traffic::operator+=(const Traffic& other) {
    bytes += other.bytes;
    errors += other.errors;
    total_latency += other.total_latency;
    for (size_t bucket = 0; bucket < buckets; ++bucket) latencies[bucket] += other.latencies[bucket];
    return *this;
}

Activity& Activity::operator+=(const Activity& other) {
    reads += other.reads;
    writes += other.writes;
    others += other.others;
    media_errors += other.media_errors;
    buffer_waits += other.buffer_waits;
    throttled += other.throttled;
    in_flight += other.in_flight;
    oldest_in_flight = std::max(oldest_in_flight, other.oldest_in_flight);
    return *this;
}

}  // namespace nvmeofd::target
