#pragma once

#include <chrono>
#include <cstdint>

namespace bench {

struct Counts {
    uint64_t commands = 0, requests = 0, doorbells = 0, completions = 0;
};

/// Returns when the host is to connect.
void await_start();

/// Prints the line that says that every I/O queue is connected.
void report_connected();

/// The part of a run that is counted, by us and by callgrind.
class Measurement {
public:
    void start(const Counts& now);
    bool is_long_enough(const Counts& now) const;

    /// Prints the line of figures.
    void finish(const Counts& now) const;

private:
    Counts start_;
    std::chrono::steady_clock::time_point started_;
};

}  // namespace bench
