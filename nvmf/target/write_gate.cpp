#include "nvmf/target/write_gate.hpp"

#include <algorithm>
#include <array>

namespace nvmeofd::target {

void WriteGate::Ticket::cover_many(std::span<const Range> ranges) {
    many_.clear();
    for (const Range& range : ranges) {
        const uint64_t last = (range.offset + range.length - 1) / granule_bytes;
        uint64_t first = range.offset / granule_bytes;
        if (many_.size() + (last / granules - first / granules) >= data_slots) return cover_everything();
        while (first <= last) {
            const uint64_t end_of_word = std::min(last, first | (granules - 1));
            many_.push_back({slot_of(first), mask_of(first, end_of_word)});
            first = end_of_word + 1;
        }
    }
    if (ranges.size() > 1) {
        // One claim a slot, or the ticket would be in its own way.
        std::ranges::sort(many_, {}, &Claim::slot);
        size_t kept = 0;
        for (const Claim claim : many_) {
            if (kept && many_[kept - 1].slot == claim.slot) {
                many_[kept - 1].mask |= claim.mask;
            } else {
                many_[kept++] = claim;
            }
        }
        many_.resize(kept);
    }
    only_ = {};
    several_ = many_;
}

void WriteGate::Ticket::cover_across_words(uint64_t offset, uint64_t length) {
    cover_many({{Range{offset, length}}});
}

void WriteGate::Ticket::cover_everything() {
    static const auto everything = [] {
        std::array<Claim, data_slots> claims{};
        for (uint32_t slot = 0; slot < data_slots; ++slot) claims[slot] = {slot, ~0U};
        return claims;
    }();
    only_ = {};
    several_ = everything;
}

void WriteGate::Ticket::cover_record() {
    only_ = {data_slots, 1};
}

bool WriteGate::try_claim_all(std::span<const Claim> claims) {
    for (size_t claimed = 0; claimed < claims.size(); ++claimed) {
        if (try_claim(claims[claimed])) continue;
        release_all(claims.first(claimed));
        return false;
    }
    return true;
}

void WriteGate::release_all(std::span<const Claim> claims) {
    bool awaited = false;
    for (const Claim claim : claims) awaited |= release(claim);
    if (awaited) wake();
}

void WriteGate::wait(Ticket& ticket, Task admitted) {
    const std::lock_guard lock(mutex_);
    ticket.admitted_ = std::move(admitted);
    for (const Claim claim : ticket.claims()) words_[claim.slot] += one_waiter;
    line_.push_back(ticket);
    admit_waiters();  // whoever was in the way may have left before we were counted
}

bool WriteGate::give_up(Ticket& ticket) {
    const std::lock_guard lock(mutex_);
    if (!ticket.is_linked()) return false;
    line_.erase(line_.iterator_to(ticket));
    ticket.admitted_ = {};
    for (const Claim claim : ticket.claims()) words_[claim.slot] -= one_waiter;
    admit_waiters();
    return true;
}

void WriteGate::wake() {
    const std::lock_guard lock(mutex_);
    admit_waiters();
}

// A word that someone waits for is closed to try_claim(), so under the lock its bits can only clear.
void WriteGate::admit_waiters() {
    wanted_.resize(slots);
    const auto blocked = [this](Claim claim) {
        return (words_[claim.slot] | wanted_[claim.slot]) & claim.mask;
    };
    for (auto next = line_.begin(); next != line_.end();) {
        Ticket& ticket = *next;
        if (std::ranges::any_of(ticket.claims(), blocked)) {
            for (const Claim claim : ticket.claims()) wanted_[claim.slot] |= claim.mask;
            ++next;
            continue;
        }
        for (const Claim claim : ticket.claims()) words_[claim.slot] += claim.mask - one_waiter;
        next = line_.erase(next);
        std::exchange(ticket.admitted_, {})();
    }
    for (const Ticket& ticket : line_) {
        for (const Claim claim : ticket.claims()) wanted_[claim.slot] = 0;
    }
}

}  // namespace nvmeofd::target
