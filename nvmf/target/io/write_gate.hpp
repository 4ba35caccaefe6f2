#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <mutex>
#include <span>
#include <vector>

#include "core/task.hpp"

namespace nvmeofd::target {

/// Orders the commands that modify one namespace, across pollers: of two that overlap, the one that
/// came to the gate first has left it before the other enters. So a write that its host gave up on
/// cannot land over the one that replaced it.
///
/// The disk is folded onto a table of words. The low half of a word has a bit for each 4 KiB of a
/// 128 KiB stretch, set while a command that touches it is inside. The high half counts commands that
/// wait for the word, and sends newcomers to the back of their line. Entering and leaving cost one
/// atomic operation a word; the lock is taken only when someone waits. Ranges that merely fold onto
/// the same bits wait for each other too, which costs time and never order.
class WriteGate {
public:
    /// What one command needs. It belongs to that command's thread.
    class Ticket : public boost::intrusive::list_base_hook<> {
    public:
        /// Each replaces what it covered. Lengths are in bytes, and not 0.
        [[gnu::always_inline]] void cover(uint64_t offset, uint64_t length) {
            const uint64_t first = offset / granule_bytes;
            const uint64_t last = (offset + length - 1) / granule_bytes;
            if ((first ^ last) >= granules) [[unlikely]] {
                return cover_across_words(offset, length);
            }
            only_ = {slot_of(first), mask_of(first, last)};
        }

        struct Range {
            uint64_t offset;
            uint64_t length;
        };
        void cover_many(std::span<const Range> ranges);

        /// Once inside, every command that came earlier has left.
        void cover_everything();

        /// No data, but excludes others that change the namespace's record.
        void cover_record();

    private:
        friend class WriteGate;

        struct Claim {
            uint32_t slot;
            uint32_t mask;
        };

        [[gnu::noinline]] void cover_across_words(uint64_t offset, uint64_t length);

        static uint32_t slot_of(uint64_t granule) { return granule / granules % data_slots; }
        static uint32_t mask_of(uint64_t first, uint64_t last) {
            return (~0U << (first % granules)) & (~0U >> (granules - 1 - last % granules));
        }

        std::span<const Claim> claims() const { return only_.mask ? std::span(&only_, 1) : several_; }

        Claim only_{};  ///< the usual case; without a mask, several_ holds the claims
        std::span<const Claim> several_;
        std::vector<Claim> many_;
        Task admitted_;
    };

    WriteGate() : words_(slots) {}

    /// Enters if nothing is in the way and nobody waits for the same words.
    [[gnu::always_inline]] bool try_enter(const Ticket& ticket) {
        if (ticket.only_.mask) [[likely]] {
            return try_claim(ticket.only_);
        }
        return try_claim_all(ticket.several_);
    }

    /// Joins the line. `admitted` runs once the ticket is inside, on any thread, under the gate's lock.
    void wait(Ticket& ticket, Task admitted);

    /// Leaves the line. False if it was admitted first.
    bool give_up(Ticket& ticket);

    [[gnu::always_inline]] void leave(const Ticket& ticket) {
        if (!ticket.only_.mask) [[unlikely]] {
            return release_all(ticket.several_);
        }
        if (release(ticket.only_)) [[unlikely]] {
            wake();
        }
    }

private:
    using Claim = Ticket::Claim;

    static constexpr uint64_t granule_bytes = 4096;
    static constexpr uint64_t granules = 32;
    static constexpr uint32_t data_slots = 4093;  // a prime, so that strided streams spread out
    static constexpr uint32_t slots = data_slots + 1;
    static constexpr uint64_t one_waiter = uint64_t{1} << granules;

    [[gnu::always_inline]] bool try_claim(Claim claim) {
        std::atomic<uint64_t>& word = words_[claim.slot];
        uint64_t seen = word.load(std::memory_order_relaxed);
        do {
            if (seen >= one_waiter || (seen & claim.mask)) return false;
        } while (!word.compare_exchange_weak(seen, seen | claim.mask));
        return true;
    }

    /// Returns whether anyone waits for the word.
    bool release(Claim claim) { return words_[claim.slot].fetch_sub(claim.mask) >= one_waiter; }

    bool try_claim_all(std::span<const Claim> claims);
    void release_all(std::span<const Claim> claims);
    [[gnu::noinline]] void wake();
    void admit_waiters();

    std::vector<std::atomic<uint64_t>> words_;

    std::mutex mutex_;
    boost::intrusive::list<Ticket> line_;
    std::vector<uint32_t> wanted_;  ///< by slot: admit_waiters()'s notes, zero between its calls
};

}  // namespace nvmeofd::target
