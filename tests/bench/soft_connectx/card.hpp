// The card as a whole: its objects, its doorbell pages, and one step of its work.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "tests/bench/host/measurement.hpp"
#include "tests/bench/soft_connectx/queue_pair.hpp"

namespace bench::soft_connectx {

/// Roughly a ConnectX-6's.
namespace limits {
constexpr uint32_t send_entry_bytes = 512;
constexpr uint32_t receive_entry_bytes = 512;
constexpr uint32_t queue_entries = 32768;
constexpr uint32_t completions = (1 << 22) - 1;
constexpr uint32_t read_depth = 16;
constexpr uint32_t blue_flame_bytes = 512;  ///< a register, which has two halves
constexpr uint32_t page_bytes = 4096;
constexpr uint32_t doorbell_pages = 256;
}  // namespace limits

/// Not std::mutex, which ThreadSanitizer would take for an ordering between the target's threads.
class SpinLock {
public:
    bool try_lock() { return !held_.test_and_set(std::memory_order_acquire); }
    void lock() {
        while (!try_lock()) usleep(1);
    }
    void unlock() { held_.clear(std::memory_order_release); }

private:
    std::atomic_flag held_;
};

struct Card {
    Card();

    /// Guards the card and the host.
    SpinLock lock;

    /// The doorbell pages (UARs) are pages of this file, which the target maps as it would the device's.
    int registers_file;
    std::byte* registers;
    uint32_t pages_in_use = 0;

    MemoryKeys keys;
    std::map<uint32_t, uint32_t> domain_users;
    std::map<uint32_t, CompletionQueue> completion_queues;
    std::map<uint32_t, ReceiveQueue> shared_receive_queues;
    std::vector<std::unique_ptr<QueuePair>> queue_pairs;  ///< by number; null where one is free

    std::atomic<uint32_t> open_channels = 0;  ///< completion channels whose descriptors the target holds

    Counts counts;
    uint64_t wake_ups = 0;       ///< completion events
    uint16_t failed_status = 0;  ///< of a response, until the host has seen it
    bool removed = false;        ///< it does nothing, and the kernel answers every command with EIO
    bool host_pauses = false;
    bool retries_run_out = false;  ///< whether a send to a host that has gone fails, or waits

    static constexpr uint32_t first_queue_pair = 0x100;
    QueuePair* find_queue_pair(uint32_t number);

    /// Does all that can be done now. Returns whether anything completed.
    bool step();
    void take_doorbells();

    /// No queue pair is left, and each shared receive queue is as full as it ever was.
    bool drained() const;

    bool has_queue_pairs() const;

    /// The target holds nothing of it.
    bool released() const;
    void describe() const;

    /// A card that was removed comes back as a new one.
    void reinsert();

private:
    void take_send_doorbells(uint32_t page);
    uint64_t take_register(uint32_t page, uint32_t offset);

    size_t first_served_ = 0;
};

inline Card& card() {
    static Card& one = *new Card;
    return one;
}

}  // namespace bench::soft_connectx
