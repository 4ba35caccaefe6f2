#pragma once

// A preloadable RDMA device and NVMe host that cost almost nothing, so that what is left to measure is
// an unmodified target's own work per command. See tests/bench/README.md.
//
// A queue pair is driven by the thread that polls its completion queue: commands are delivered from
// ibv_poll_cq and work requests execute as they are posted. I/O payloads are counted, never copied, as
// a NIC's DMA costs the processor nothing either. Objects live until the process ends.

#include <rdma/rdma_cma.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#pragma GCC visibility push(hidden)
namespace null_nic {

/// From the environment.
struct Settings {
    std::string nqn;
    bool writing;
    bool sequential;
    bool prefill;
    bool is_mlx5;
    uint32_t io_bytes;
    uint32_t depth;
    uint32_t io_queues;
    uint32_t idle_queues;
    uint64_t commands;
    uint32_t duration_ms;
    uint32_t delay_ms;
};
extern const Settings settings;

inline constexpr uint16_t io_queue_entries = 128;
inline constexpr uint32_t first_qp_number = 0x100;

/// How often, in commands of one queue, the measurement is looked at.
inline constexpr uint64_t check_every = 4096;

[[noreturn]] void fail(const char* why, uint64_t value = 0);

template <class T>
void put(void* base, size_t at, T value) {
    std::memcpy(static_cast<char*>(base) + at, &value, sizeof value);
}

template <class T>
T get(const void* base, size_t at) {
    T value;
    std::memcpy(&value, static_cast<const char*>(base) + at, sizeof value);
    return value;
}

template <class T>
class Ring {
public:
    void reserve(size_t count) {
        std::vector<T> next(std::bit_ceil(count + 1));
        size_t kept = 0;
        while (!empty()) next[kept++] = pop();
        slots_.swap(next);
        head_ = 0, tail_ = kept, limit_ = count, mask_ = slots_.size() - 1;
    }
    bool empty() const { return head_ == tail_; }
    T& push(const char* overflow) {
        if (tail_ - head_ >= limit_) fail(overflow, limit_);
        return slots_[tail_++ & mask_];
    }
    const T& pop() { return slots_[head_++ & mask_]; }

private:
    std::vector<T> slots_;
    size_t head_ = 0, tail_ = 0, limit_ = 0, mask_ = 0;
};

// Written by one thread, read by any.
struct Counter {
    std::atomic<uint64_t> value;
    uint64_t read() const { return value.load(std::memory_order_relaxed); }
    void add() { value.store(read() + 1, std::memory_order_relaxed); }
};

struct Receive {
    uint64_t id;
    int sge_count;
    ibv_sge sge[2];
};

struct Qp;

struct Completion {
    uint64_t id;
    Qp* qp;
    ibv_wc_opcode opcode;
    uint32_t bytes;
    uint32_t frees_send_slots;
};

struct Channel {
    ibv_comp_channel verbs;
    std::mutex lock;
    std::deque<ibv_cq*> events;
};

struct Cq {
    ibv_cq verbs;
    Ring<Completion> completions;
    std::array<Qp*, 1024> qps;
    std::atomic<uint32_t> qp_count;
    uint32_t next_qp;
    std::atomic<bool> armed;
};

struct Srq {
    ibv_srq verbs;
    Ring<Receive> receives;
};

enum class Step { connect, enable, await_ready, identify, identify_namespace, set_queues, idle, io };

struct Qp {
    ibv_qp_ex verbs;
    ibv_qp_cap cap;
    bool signal_all;
    Ring<Receive> own_receives;
    Ring<Receive>* receives;
    uint32_t send_slots_used, unsignalled;
    ibv_send_wr building;  // the ibv_wr_* request that awaits its data

    uint16_t qid;
    Step step;
    bool warm;
    Ring<uint16_t> unsent;
    std::array<int64_t, io_queue_entries> bytes_due;  // -1: not outstanding
    uint64_t random = 88172645463325252;
    alignas(8) uint8_t page[4096];
    Counter commands, requests, doorbells, completions;
};

struct EventChannel {
    rdma_event_channel cm;
    std::mutex lock;
    std::deque<rdma_cm_event*> events;
};

struct Id {
    rdma_cm_id cm;
    uint16_t private_data[28];
};

inline std::array<std::atomic<Qp*>, 4096> all_qps;
inline std::atomic<uint32_t> qp_total;
inline rdma_cm_id* listener;

inline Cq* cq_of(ibv_cq* cq) {
    return reinterpret_cast<Cq*>(cq);
}

template <class T>
Qp* qp_of(T* qp) {
    return reinterpret_cast<Qp*>(qp);
}

inline void complete(ibv_cq* cq, const Completion& completion) {
    cq_of(cq)->completions.push("completion queue overflow") = completion;
    completion.qp->completions.add();
}

inline bool can_deliver(const Qp& qp) {
    return !qp.unsent.empty() && !qp.receives->empty();
}

// device.cpp
ibv_context* device();
ibv_qp* create_qp(const ibv_qp_init_attr_ex& attributes);
void wake(Cq* cq);

// cm.cpp
void request_connection(uint16_t qid, uint16_t controller_id);

// host.cpp
void deliver(Qp& qp);
void take_response(Qp& qp, const void* response, uint32_t bytes);
bool prefilling();

// measurement.cpp
void note_connected();
void check_progress(Qp& qp);

}  // namespace null_nic
#pragma GCC visibility pop
