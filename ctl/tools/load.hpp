#pragma once

#include <random>

#include "ctl/tools/histogram.hpp"
#include "nvmf/host/controller.hpp"

namespace nvmeofd::tools {

struct Workload {
    uint32_t nsid = 0;
    uint32_t block_bytes = 0;
    uint32_t io_bytes = 0;
    uint64_t positions = 0;  ///< how many commands' worth of the namespace to use
    bool random = false;
    unsigned read_percent = 100;
    bool verify = false;
};

struct LoadResult {
    Histogram reads;
    Histogram writes;
    uint64_t verified_bytes = 0;
    std::optional<std::string> failure;  ///< the first, which stops the load

    uint64_t commands() const { return reads.count() + writes.count(); }
};

/// Keeps every I/O queue of a controller full. It must outlive its commands.
class Load {
public:
    /// Verifying writes takes one byte of memory for each position.
    static constexpr uint64_t max_verified_positions = uint64_t{1} << 26;

    /// Registers the buffers. Throws Error. `idle` is called whenever the last command has ended.
    Load(host::Controller& controller, std::shared_ptr<rdma::Device> device, const Workload& workload,
         const Clock& clock, Random& random, std::function<void()> idle);

    void start();

    /// Lets the outstanding commands finish.
    void stop() { phase_ = Phase::stopped; }

    /// Once idle: checks every position that was written, without timing it.
    void read_back();

    const LoadResult& result() const { return result_; }

private:
    enum class Phase { measuring, reading_back, stopped };

    /// One command at a time.
    struct Slot {
        host::Queue* queue;
        host::Buffer read_buffer;
        host::Buffer write_buffer;
        uint64_t position = 0;
        bool writing = false;
        bool timed = false;
        Time started{};
    };

    struct Written {
        uint8_t generation : 7;  ///< 0 is never
        uint8_t busy : 1;        ///< overlapping commands would make the contents undefined
    };

    void begin(Phase phase);
    std::optional<uint64_t> next_position();
    void issue(Slot& slot);
    void complete(Slot& slot, const host::Reply& reply);
    void check(const Slot& slot);
    void fail(std::string reason);

    host::Controller& controller_;
    Workload workload_;
    const Clock& clock_;
    std::function<void()> idle_;
    uint64_t run_tag_;
    std::mt19937_64 generator_;
    host::BufferPool buffers_;
    std::vector<Slot> slots_;
    std::vector<Written> written_;  ///< empty unless writes are verified
    Phase phase_ = Phase::stopped;
    uint64_t cursor_ = 0;
    size_t outstanding_ = 0;
    LoadResult result_;
};

}  // namespace nvmeofd::tools
