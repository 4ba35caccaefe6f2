#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "core/fifo.hpp"
#include "core/log.hpp"
#include "core/storage/io.hpp"
#include "core/storage/nvme/identify.hpp"

namespace nvmeofd::storage::nvme {

/// An I/O queue pair. It cuts operations into commands that the SSD takes, and keeps each command until it
/// is answered, so that it can be sent again after a reset.
///
/// It usually has one poller, which takes its lock once in a turn. Nothing slow happens under that lock.
class Queue {
public:
    /// A thread that submits. If another thread finishes one of its operations, that calls `wake`.
    struct Client {
        Fifo<Io> submitted;  ///< only its own thread uses this
        Fifo<Io> finished;   ///< under the queue's lock
        std::function<void()> wake = [] {};
    };

    /// Whose an operation is, and for which namespace.
    struct Origin {
        Origin(Client& client, const NamespaceInfo& space)
            : client(client),
              nsid(space.nsid),
              block_shift(std::countr_zero(space.geometry.smallest_block)),
              deallocate(space.write_zeroes_deallocates ? spec::deallocate : 0) {}

        Client& client;
        uint32_t nsid;
        unsigned block_shift;
        uint32_t deallocate;
    };

    /// It starts suspended. `name` is for the log.
    Queue(std::string name, PciDevice& device, const Admin& admin, uint16_t id, const Limits& limits);

    /// For the client's next exchange(). `address` is where the SSD finds the data. With 0, the data is
    /// copied through the queue's own memory. Not for a copy, or for a discard that the SSD lacks.
    [[gnu::always_inline]] static void submit(Io& io, const Origin& origin, uint64_t address) {
        io.scratch = {reinterpret_cast<uintptr_t>(&origin), address, 1};
        io.error = 0;
        origin.client.submitted.push(io);
    }

    /// Takes completions, and sends what has been submitted, with one write to each doorbell. Returns the
    /// client's finished operations, chained. Each has an errno value, or 0, as its `error`.
    Io* exchange(Client& client);

    unsigned vector() const { return rings_.id - 1; }
    const Rings& rings() const { return rings_; }

    /// Interrupts are masked while every poller that uses the queue is busy.
    void count_pollers(int may_sleep, int busy);

    // For the controller. Between suspend() and resume(), no poller touches the device.

    /// Takes completions, in case no poller does. Returns why the controller needs a reset, or nothing. A
    /// command is late once it has been outstanding for more than `patience` of these calls.
    std::string check(unsigned patience);
    bool has_slow_commands();
    void suspend();

    /// Whether a command is outstanding that was sent again after the last reset.
    bool has_resent_commands();

    /// Only while it is suspended, and the controller is disabled.
    void clear_rings() { rings_.clear(); }
    void resume();

    /// Fails all operations from now on, but flushes only if writes may have been lost. Call it once the SSD
    /// can no longer reach memory.
    void abandon(bool writes_are_safe);

private:
    static constexpr size_t list_entries = Limits::largest_transfer / page_bytes;
    static constexpr size_t bounce_pages = 512;

    /// A command's identifier is its slot's index, and above that a count of the slot's uses.
    static constexpr uint16_t id_step = Rings::most_entries;
    static constexpr uint16_t id_mask = 0x7fff;  // 0xffff means no command in the error log

    struct Slot {
        spec::Command command;
        Io* io = nullptr;  ///< null while it is free
        Slot* next_free = nullptr;
        uint32_t sent_at = 0;  ///< in calls of check()
        bool resent = false;
        bool awaits_retry = false;  ///< the SSD has failed it, and the next check() sends it again
        uint8_t retries = 0;

        uint32_t bounced_bytes = 0;
        std::byte* bounced_data = nullptr;
        std::array<uint16_t, list_entries> pages;
    };

    enum class State { suspended, running, abandoned };

    void send_waiting();
    uint64_t build(Slot& slot, const Io& io);
    uint64_t build_other(Slot& slot, const Io& io, uint64_t first_block, uint64_t bytes);
    template <class AddressOfPage>
    void point_at(Slot& slot, uint64_t bytes, AddressOfPage address_of);
    bool bounce(Slot& slot, const Io& io, uint64_t bytes);
    void end_bounce(Slot& slot, bool copy_back);

    void reap(const Client* caller);
    bool note_failure(Slot& slot, spec::Status status);
    void send_again(Slot& slot);
    void release(Slot& slot, const Client* caller);
    void end_part(Io& io, const Client* caller);
    void fail_waiting(const Client* caller);
    int abandoned_error(const Io& io) const;
    void update_mask();

    size_t list_offset(const Slot& slot) const { return slot.command.id % id_step * list_entries * 8; }
    std::byte* bounce_page(size_t page) const { return bounce_.at<std::byte>(page * page_bytes); }

    const std::string name_;
    PciDevice& device_;  ///< gone once the queue is abandoned
    const Limits limits_;

    std::mutex mutex_;
    State state_ = State::suspended;
    Rings rings_;
    DmaMemory lists_;   ///< each slot's PRP list, or its range to discard
    DmaMemory bounce_;  ///< its first page stays zero
    std::vector<uint16_t> free_pages_;
    std::vector<Slot> slots_;
    Slot* free_slots_ = nullptr;

    Fifo<Io> waiting_;
    uint64_t sent_bytes_ = 0;  ///< of the first that is waiting

    uint32_t checks_ = 0;
    bool unknown_completion_ = false;
    bool writes_are_safe_ = false;
    int may_sleep_ = 0;
    int busy_ = 0;
    bool masked_ = false;
    log::RateLimit failure_reports_{5};
};

}  // namespace nvmeofd::storage::nvme
