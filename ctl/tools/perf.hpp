#pragma once

#include "ctl/tools/target_options.hpp"

namespace nvmeofd::tools {

struct PerfOptions {
    TargetOptions target;
    std::string pattern = "randread";  ///< read, randread, write, randwrite or mixed
    unsigned read_percent = 70;        ///< of the pattern mixed, which is random
    uint64_t io_bytes = 4096;
    unsigned depth = 32;  ///< of each queue
    unsigned queues = 1;
    std::chrono::milliseconds duration = std::chrono::seconds(10);
    bool allow_writes = false;  ///< without it, a pattern that writes is refused
    bool verify = false;        ///< stamp what is written, and check stamps on reading
    bool progress = true;       ///< a line a second on standard error
};

/// Runs the load and prints the result on standard output. SIGINT and SIGTERM end it early.
/// Returns the exit status: 0, or 1 if connecting, a command or verification failed. Throws Error
/// for options that make no sense.
int run_perf(const PerfOptions& options);

}  // namespace nvmeofd::tools
