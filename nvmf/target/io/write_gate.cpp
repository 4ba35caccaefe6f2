#include "nvmf/target/io/write_gate.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace nvmeofd::target {

void WriteGate::Ticket::cover_many(std::span<const Range> ranges) {
    ranges_.assign(ranges.begin(), ranges.end());
    if (ranges_.size() > 1) join_ranges();
    only_ = {};
    many_.clear();
    for (const Range& range : ranges_) {
        const uint64_t last = (range.end() - 1) / granule_bytes;
        uint64_t first = range.offset / granule_bytes;
        if (many_.size() + (last / granules - first / granules) >= data_slots) return claim_every_word();
        while (first <= last) {
            const uint64_t end_of_word = std::min(last, first | (granules - 1));
            many_.push_back({slot_of(first), mask_of(first, end_of_word)});
            first = end_of_word + 1;
        }
    }
    if (ranges_.size() > 1) join_claims();
    several_ = many_;
}

void WriteGate::Ticket::join_ranges() {
    std::ranges::sort(ranges_, {}, &Range::offset);
    size_t kept = 0;
    for (const Range range : ranges_) {
        if (kept && range.offset <= ranges_[kept - 1].end()) {
            Range& last = ranges_[kept - 1];
            last.length = std::max(last.end(), range.end()) - last.offset;
        } else {
            ranges_[kept++] = range;
        }
    }
    ranges_.resize(kept);
}

/// Merges claims on the same slot, or the ticket would conflict with itself.
void WriteGate::Ticket::join_claims() {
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

void WriteGate::Ticket::claim_every_word() {
    static const auto everything = [] {
        std::array<Claim, data_slots> claims{};
        for (uint32_t slot = 0; slot < data_slots; ++slot) claims[slot] = {slot, ~0U};
        return claims;
    }();
    several_ = everything;
}

void WriteGate::Ticket::cover_across_words(uint64_t offset, uint64_t length) {
    cover_many({{Range{offset, length}}});
}

std::span<const WriteGate::Ticket::Range> WriteGate::Ticket::covered(Range& room) const {
    if (!only_.mask) return ranges_;
    if (only_.slot == data_slots) return {};
    room = {first_granule_ * granule_bytes, std::popcount(only_.mask) * granule_bytes};
    return {&room, 1};
}

bool WriteGate::Ticket::overlaps(const Ticket& other) const {
    Range room{};
    Range others_room{};
    const std::span<const Range> own = covered(room);
    return std::ranges::any_of(other.covered(others_room), [own](Range range) {
        const auto next = std::ranges::upper_bound(own, range.offset, {}, &Range::end);
        return next != own.end() && next->offset < range.end();
    });
}

bool WriteGate::try_claim_all(const Ticket& ticket) {
    if (ticket.is_wide()) return false;
    const std::span<const Claim> claims = ticket.several_;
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

void WriteGate::leave_all(Ticket& ticket) {
    if (!ticket.is_wide()) return release_all(ticket.several_);
    dequeue(ticket, std::unique_lock(mutex_));
}

bool WriteGate::wait(Ticket& ticket, Task admitted) {
    ticket.admitted_ = std::move(admitted);
    for (const Claim claim : ticket.claims()) words_[claim.slot] += one_waiter;

    std::unique_lock lock(mutex_);
    ticket.stage_ = Ticket::Stage::behind_waiters;
    waiters_.push_back(ticket);
    Ticket* const first = admit_waiters();  // the holder may have left before our waiter count was added
    const bool inside = ticket.stage_ == Ticket::Stage::not_waiting;
    lock.unlock();

    if (inside) ticket.admitted_ = {};
    notify(first);
    return inside;
}

bool WriteGate::give_up(Ticket& ticket) {
    std::unique_lock lock(mutex_);
    if (std::exchange(ticket.stage_, Ticket::Stage::not_waiting) == Ticket::Stage::not_waiting) return false;
    dequeue(ticket, std::move(lock));
    ticket.admitted_ = {};
    return true;
}

void WriteGate::dequeue(Ticket& ticket, std::unique_lock<std::mutex> lock) {
    waiters_.erase(waiters_.iterator_to(ticket));
    Ticket* const first = admit_waiters();
    lock.unlock();
    for (const Claim claim : ticket.claims()) words_[claim.slot] -= one_waiter;
    notify(first);
}

void WriteGate::wake() {
    std::unique_lock lock(mutex_);
    Ticket* const first = admit_waiters();
    lock.unlock();
    notify(first);
}

/// A ticket may be reused as soon as its callback runs, so the next pointer is read first.
void WriteGate::notify(Ticket* admitted) {
    while (admitted) {
        Task task = std::exchange(admitted->admitted_, {});
        admitted = admitted->next_admitted_;
        if (task) task();
    }
}

/// Once no overlapping ticket is ahead in the queue, every command to wait for is inside the gate and holds
/// some of this ticket's bits. A bit has one holder at a time, so a bit that is seen clear once needs no
/// further waiting, even if a later command takes it.
bool WriteGate::wide_may_enter(Ticket& ticket) {
    if (ticket.stage_ == Ticket::Stage::behind_waiters) {
        const auto in_the_way = [&ticket](const Ticket& ahead) { return ticket.overlaps(ahead); };
        if (std::any_of(waiters_.begin(), waiters_.iterator_to(ticket), in_the_way)) return false;
        ticket.stage_ = Ticket::Stage::behind_holders;
        ticket.awaited_.clear();
        for (const Claim claim : ticket.claims()) {
            if (words_[claim.slot] & claim.mask) ticket.awaited_.push_back(claim);
        }
    }
    for (Claim& claim : ticket.awaited_) claim.mask &= words_[claim.slot];
    std::erase_if(ticket.awaited_, [](Claim claim) { return claim.mask == 0; });
    return ticket.awaited_.empty();
}

// try_claim() fails on a word that has waiters, so under the lock its bits can only be cleared.
WriteGate::Ticket* WriteGate::admit_waiters() {
    Ticket* first = nullptr;
    Ticket** last = &first;
    const auto admit = [&last](Ticket& ticket) {
        ticket.stage_ = Ticket::Stage::not_waiting;
        ticket.next_admitted_ = nullptr;
        *std::exchange(last, &ticket.next_admitted_) = &ticket;
    };

    const auto taken = [this](Claim claim) {
        return (words_[claim.slot] | wanted_[claim.slot]) & claim.mask;
    };

    wanted_.resize(slots);
    exact_ahead_.clear();
    for (auto next = waiters_.begin(); next != waiters_.end();) {
        Ticket& ticket = *next++;
        const auto in_the_way = [&ticket](const Ticket* ahead) { return ahead->overlaps(ticket); };
        if (ticket.is_wide()) {
            if (ticket.stage_ != Ticket::Stage::not_waiting && wide_may_enter(ticket)) admit(ticket);
            exact_ahead_.push_back(&ticket);
        } else if (std::ranges::any_of(exact_ahead_, in_the_way)) {
            exact_ahead_.push_back(&ticket);  // it may wait a long time, so it reserves no bits yet
        } else if (std::ranges::none_of(ticket.claims(), taken)) {
            for (const Claim claim : ticket.claims()) words_[claim.slot] += claim.mask - one_waiter;
            waiters_.erase(waiters_.iterator_to(ticket));
            admit(ticket);
        } else {
            for (const Claim claim : ticket.claims()) wanted_[claim.slot] |= claim.mask;
        }
    }
    for (const Ticket& ticket : waiters_) {
        if (ticket.is_wide()) continue;
        for (const Claim claim : ticket.claims()) wanted_[claim.slot] = 0;
    }
    return first;
}

}  // namespace nvmeofd::target
