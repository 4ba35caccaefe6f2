#pragma once

// A preloadable RDMA device that costs almost nothing, so that what is left to measure is
// an unmodified target's own work per command. See tests/bench/README.md.
//
// A queue pair is driven by the thread that polls its completion queue: commands are delivered from
// ibv_poll_cq and work requests execute as they are posted. Objects live until the process ends.

#include <rdma/rdma_cma.h>

#include <array>
#include <atomic>
#include <bit>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "tests/bench/host/queue.hpp"

namespace bench::null_nic {

inline constexpr uint32_t first_qp_number = 0x100;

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

struct Qp {
    ibv_qp_ex verbs;
    ibv_qp_cap cap;
    bool signal_all;
    Ring<Receive> own_receives;
    Ring<Receive>* receives;
    uint32_t send_slots_used, unsignalled;
    ibv_send_wr building;  // the ibv_wr_* request that awaits its data

    std::unique_ptr<HostQueue> host;  // once it is accepted
    bool warm;
    Counter commands, requests, doorbells, completions;
};

struct EventChannel {
    rdma_event_channel cm;
    std::mutex lock;
    std::deque<rdma_cm_event*> events;
};

struct Id {
    rdma_cm_id cm;
    PrivateData private_data;
};

inline std::array<std::atomic<Qp*>, 4096> all_qps;
inline std::atomic<uint32_t> qp_total;
inline rdma_cm_id* listener;
inline Controller controller;

inline Bytes bytes_of(const ibv_sge& sge) {
    return {reinterpret_cast<std::byte*>(sge.addr), sge.length};
}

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
    return qp.host->has_capsule() && !qp.receives->empty();
}

// device.cpp
ibv_context* device();
ibv_qp* create_qp(const ibv_qp_init_attr_ex& attributes);
void wake(Cq* cq);

// cm.cpp
void request_connection(uint16_t queue_id);

// host.cpp
void deliver(Qp& qp);
void take_response(Qp& qp, Bytes response, std::optional<uint32_t> invalidated);

}  // namespace bench::null_nic
