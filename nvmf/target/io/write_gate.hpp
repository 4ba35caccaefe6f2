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
/// Disk offsets map, modulo its size, to a table of words. The low half of a word has a bit for each 4 KiB of
/// a 128 KiB range, set while a command that touches it is inside. The high half counts the commands that
/// wait for the word, which makes new commands queue behind them. Entering and leaving cost one atomic
/// operation for each word; the lock is taken only if a command waits. Different ranges that map to the same
/// bits also wait for each other, which costs time but never breaks the order.
///
/// A *wide* ticket, such as a large Deallocate's, would share bits with most of the disk. It sets none.
/// It stays in the queue while it is inside, and later tickets are compared with its exact ranges.
class WriteGate {
public:
    /// The disk ranges that one command locks. It belongs to that command's thread.
    class Ticket : public boost::intrusive::list_base_hook<> {
    public:
        /// Each cover call replaces the ticket's earlier ranges. Lengths are in bytes, and not 0.
        [[gnu::always_inline]] void cover(uint64_t offset, uint64_t length) {
            const uint64_t first = offset / granule_bytes;
            const uint64_t last = (offset + length - 1) / granule_bytes;
            if ((first ^ last) >= granules) [[unlikely]] {
                return cover_across_words(offset, length);
            }
            only_ = {slot_of(first), mask_of(first, last)};
            first_granule_ = first;
        }

        struct Range {
            uint64_t offset;
            uint64_t length;

            uint64_t end() const { return offset + length; }
        };
        void cover_many(std::span<const Range> ranges);

        /// The ticket enters only after every earlier command that modifies data has left.
        void cover_everything() { cover_across_words(0, UINT64_MAX); }

        /// Covers no data. It serializes changes to the NamespaceRecord (reservations, write protection).
        void cover_record() { only_ = {data_slots, 1}; }

    private:
        friend class WriteGate;

        struct Claim {
            uint32_t slot;
            uint32_t mask;
        };

        enum class Stage : uint8_t { not_waiting, behind_waiters, behind_holders };

        [[gnu::noinline]] void cover_across_words(uint64_t offset, uint64_t length);
        void join_ranges();
        void join_claims();
        void claim_every_word();

        bool is_wide() const { return claims().size() > most_narrow_claims; }

        /// The ticket's ranges. If it uses only_, the result points to `room`.
        std::span<const Range> covered(Range& room) const;
        bool overlaps(const Ticket& other) const;

        static uint32_t slot_of(uint64_t granule) { return granule / granules % data_slots; }
        static uint32_t mask_of(uint64_t first, uint64_t last) {
            return (~0U << (first % granules)) & (~0U >> (granules - 1 - last % granules));
        }

        std::span<const Claim> claims() const { return only_.mask ? std::span(&only_, 1) : several_; }

        Claim only_{};                ///< the usual case; without a mask, several_ holds the claims
        uint64_t first_granule_ = 0;  ///< of only_
        std::span<const Claim> several_;
        std::vector<Claim> many_;
        std::vector<Range> ranges_;  ///< of several_: sorted, and apart from each other

        // The gate's lock guards these while the ticket is queued.
        Stage stage_ = Stage::not_waiting;
        std::vector<Claim> awaited_;  ///< behind_holders: the bits that it has not yet seen clear
        Ticket* next_admitted_ = nullptr;
        Task admitted_;
    };

    WriteGate() : words_(slots) {}

    /// Enters if nothing is in the way and nobody waits for the same words. A wide ticket never does.
    [[gnu::always_inline]] bool try_enter(const Ticket& ticket) {
        if (ticket.only_.mask) [[likely]] {
            return try_claim(ticket.only_);
        }
        return try_claim_all(ticket);
    }

    /// Returns true if the ticket entered at once. Otherwise `admitted` runs when it has, on any thread.
    [[nodiscard]] bool wait(Ticket& ticket, Task admitted);

    /// Removes a waiting ticket from the queue. Returns false if it has already entered.
    bool give_up(Ticket& ticket);

    [[gnu::always_inline]] void leave(Ticket& ticket) {
        if (!ticket.only_.mask) [[unlikely]] {
            return leave_all(ticket);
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
    static constexpr size_t most_narrow_claims = 16;  // more than any Write has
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

    bool try_claim_all(const Ticket& ticket);
    void release_all(std::span<const Claim> claims);
    void leave_all(Ticket& ticket);
    void dequeue(Ticket& ticket, std::unique_lock<std::mutex> lock);
    [[gnu::noinline]] void wake();
    static void notify(Ticket* admitted);

    // These expect the lock to be held.
    /// Returns those that have entered, to be notified once the lock is released.
    Ticket* admit_waiters();
    bool wide_may_enter(Ticket& ticket);

    std::vector<std::atomic<uint64_t>> words_;

    std::mutex mutex_;
    boost::intrusive::list<Ticket> waiters_;
    std::vector<uint32_t> wanted_;            ///< by slot: scratch for admit_waiters(), zero between calls
    std::vector<const Ticket*> exact_ahead_;  ///< also scratch: wide tickets, and those behind them
};

}  // namespace nvmeofd::target
