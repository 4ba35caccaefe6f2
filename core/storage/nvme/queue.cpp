#include "core/storage/nvme/queue.hpp"

#include <algorithm>

#include "core/storage/blocking_io.hpp"
#include "nvmf/spec/status.hpp"

namespace nvmeofd::storage::nvme {
namespace {

const Queue::Origin& origin_of(const Io& io) {
    return *reinterpret_cast<const Queue::Origin*>(io.scratch[0]);
}

uint64_t dma_address_of(const Io& io) {
    return io.scratch[1];
}

/// Its outstanding commands, and one more while a part has yet to be sent.
uint64_t& parts_of(Io& io) {
    return io.scratch[2];
}

size_t pages_in(uint64_t bytes) {
    return (bytes + page_bytes - 1) / page_bytes;
}

[[gnu::always_inline]] inline void set_blocks(spec::Command& command, const Io& io, uint64_t first,
                                              uint64_t count) {
    command.cdw10 = static_cast<uint32_t>(first);
    command.cdw11 = first >> 32;
    command.cdw12 = static_cast<uint32_t>(count - 1) | (io.durable ? spec::force_unit_access : 0);
}

int errno_of(spec::Status status) {
    switch (spec::status::code_of(status)) {
    case NVME_SC_CAP_EXCEEDED: return ENOSPC;
    case NVME_SC_NS_WRITE_PROTECTED:
    case spec::status::of_type(NVME_SCT_CMD_SPECIFIC, NVME_SC_READ_ONLY): return EROFS;
    case NVME_SC_INVALID_NS:
    case NVME_SC_NS_NOT_READY:
    case NVME_SC_LBA_RANGE: return past_the_end;
    default: return EIO;
    }
}

constexpr unsigned most_retries = 5;

/// A failed Flush is remembered for good, so a passing fault must not cause one. A host retries media errors
/// itself.
bool may_pass(spec::Status status) {
    if (status & NVME_SC_DNR || (status >> NVME_SCT_SHIFT & NVME_SCT_MASK) == NVME_SCT_MEDIA) return false;
    return errno_of(status) == EIO || spec::status::code_of(status) == NVME_SC_NS_NOT_READY;
}

}  // namespace

Queue::Queue(std::string name, PciDevice& device, const Admin& admin, uint16_t id, const Limits& limits)
    : name_(std::move(name)),
      device_(device),
      limits_(limits),
      rings_(device, id, std::min(admin.most_queue_entries(), Rings::most_entries), admin.doorbell_stride()),
      lists_(device, Rings::most_entries * list_entries * sizeof(uint64_t)),
      bounce_(device, bounce_pages * page_bytes),
      slots_(rings_.entries - 1) {
    for (size_t page = bounce_pages - 1; page > 0; --page) free_pages_.push_back(page);
    for (size_t index = slots_.size(); index-- > 0;) {
        slots_[index].command = {.flags = 0, .id = static_cast<uint16_t>(index)};
        slots_[index].next_free = std::exchange(free_slots_, &slots_[index]);
    }
}

Io* Queue::exchange(Client& client) {
    const std::lock_guard lock(mutex_);
    waiting_.append(client.submitted);
    if (state_ == State::running) [[likely]] {
        reap(&client);
        send_waiting();
    } else if (state_ == State::abandoned) {
        fail_waiting(&client);
    }
    return client.finished.take_all();
}

// Sending

/// Section 4.1.1: the second entry is the second page, or a list of all pages but the first.
template <class AddressOfPage>
[[gnu::always_inline]] inline void Queue::point_at(Slot& slot, uint64_t bytes, AddressOfPage address_of) {
    slot.command.sgl = prp(address_of(0));
    if (bytes <= page_bytes) return;
    const size_t pages = pages_in(bytes);
    auto* const list = lists_.at<uint64_t>(list_offset(slot));
    for (size_t page = 1; page < pages; ++page) list[page - 1] = address_of(page);
    slot.command.sgl.rest = pages == 2 ? list[0] : lists_.address + list_offset(slot);
}

/// Returns how many bytes of the operation the command covers, or `UINT64_MAX` if it has to wait.
[[gnu::always_inline]] inline uint64_t Queue::build(Slot& slot, const Io& io) {
    const Origin& origin = origin_of(io);
    const uint64_t first_block = (io.offset + sent_bytes_) >> origin.block_shift;
    slot.command.nsid = origin.nsid;
    if (io.operation > Operation::write) [[unlikely]] {
        return build_other(slot, io, first_block, io.length - sent_bytes_);
    }
    const uint64_t bytes = std::min(io.length - sent_bytes_, limits_.transfer);
    slot.command.opcode = io.operation == Operation::read ? nvme_cmd_read : nvme_cmd_write;
    set_blocks(slot.command, io, first_block, bytes >> origin.block_shift);
    if (!dma_address_of(io)) return bounce(slot, io, bytes) ? bytes : UINT64_MAX;
    const uint64_t start = dma_address_of(io) + sent_bytes_;
    point_at(slot, bytes, [start](size_t page) { return start + page * page_bytes; });
    return bytes;
}

uint64_t Queue::build_other(Slot& slot, const Io& io, uint64_t first_block, uint64_t bytes) {
    const Origin& origin = origin_of(io);
    spec::Command& command = slot.command;
    command.sgl = prp(0);
    command.cdw10 = command.cdw11 = command.cdw12 = 0;
    if (io.operation == Operation::flush) {
        command.opcode = nvme_cmd_flush;
    } else if (io.operation == Operation::discard) {
        bytes = std::min(bytes, uint64_t{limits_.discard_blocks} << origin.block_shift);
        *lists_.at<nvme_dsm_range>(list_offset(slot)) = {
            .nlb = static_cast<uint32_t>(bytes >> origin.block_shift), .slba = first_block};
        command.opcode = nvme_cmd_dsm;
        command.sgl = prp(lists_.address + list_offset(slot));
        command.cdw11 = NVME_DSMGMT_AD;
    } else if (limits_.write_zeroes) {
        bytes = std::min(bytes, limits_.write_zeroes);
        command.opcode = nvme_cmd_write_zeroes;
        set_blocks(command, io, first_block, bytes >> origin.block_shift);
        if (io.may_discard) command.cdw12 |= origin.deallocate;
    } else {
        bytes = std::min(bytes, limits_.transfer);
        command.opcode = nvme_cmd_write;
        set_blocks(command, io, first_block, bytes >> origin.block_shift);
        point_at(slot, bytes, [this](size_t) { return bounce_.address; });
    }
    return bytes;
}

/// Returns false if too few pages are free.
bool Queue::bounce(Slot& slot, const Io& io, uint64_t bytes) {
    if (free_pages_.size() < pages_in(bytes)) return false;
    slot.bounced_data = io.data + sent_bytes_;
    slot.bounced_bytes = bytes;
    for (size_t done = 0; done < bytes; done += page_bytes) {
        const uint16_t page = slot.pages[done / page_bytes] = free_pages_.back();
        free_pages_.pop_back();
        if (io.operation == Operation::write)
            std::memcpy(bounce_page(page), slot.bounced_data + done, std::min(bytes - done, page_bytes));
    }
    point_at(slot, bytes, [&](size_t index) { return bounce_.address + slot.pages[index] * page_bytes; });
    return true;
}

void Queue::end_bounce(Slot& slot, bool copy_back) {
    const size_t bytes = std::exchange(slot.bounced_bytes, 0);
    for (size_t done = 0; done < bytes; done += page_bytes) {
        const uint16_t page = free_pages_.emplace_back(slot.pages[done / page_bytes]);
        if (copy_back)
            std::memcpy(slot.bounced_data + done, bounce_page(page), std::min(bytes - done, page_bytes));
    }
}

void Queue::send_waiting() {
    const uint32_t tail = rings_.tail();
    while (!waiting_.empty() && free_slots_) {
        Io& io = waiting_.front();
        Slot& slot = *free_slots_;
        const uint64_t bytes = build(slot, io);
        if (bytes == UINT64_MAX) break;
        free_slots_ = slot.next_free;
        slot.io = &io;
        slot.sent_at = checks_;
        rings_.push(slot.command);
        if ((sent_bytes_ += bytes) < io.length) {
            ++parts_of(io);
        } else {
            sent_bytes_ = 0;
            waiting_.pop();
        }
    }
    if (rings_.tail() != tail) device_.ring_doorbell(rings_.submission_doorbell, rings_.tail());
}

// Completing

[[gnu::always_inline]] inline void Queue::end_part(Io& io, const Client* caller) {
    if (--parts_of(io) != 0) return;
    Client& client = origin_of(io).client;
    if (&client != caller && client.finished.empty()) [[unlikely]] {
        client.wake();
    }
    client.finished.push(io);
}

[[gnu::always_inline]] inline void Queue::release(Slot& slot, const Client* caller) {
    Io& io = *std::exchange(slot.io, nullptr);
    if (slot.bounced_bytes) end_bounce(slot, io.operation == Operation::read && !io.error);
    slot.command.id = (slot.command.id + id_step) & id_mask;
    slot.resent = false;
    slot.retries = 0;
    slot.next_free = std::exchange(free_slots_, &slot);
    end_part(io, caller);
}

void Queue::reap(const Client* caller) {
    bool any = false;
    while (const spec::Completion* const completion = rings_.pop()) {
        any = true;
        const size_t index = completion->command_id % id_step;
        Slot* const slot = index < rings_.entries - 1 ? &slots_[index] : nullptr;
        if (!slot || !slot->io || slot->command.id != completion->command_id) [[unlikely]] {
            unknown_completion_ = true;
            continue;
        }
        if (completion->status()) [[unlikely]] {
            if (!note_failure(*slot, completion->status())) continue;
        }
        release(*slot, caller);
    }
    if (any) device_.ring_doorbell(rings_.completion_doorbell, rings_.head());
}

/// Returns whether the failure is final.
bool Queue::note_failure(Slot& slot, spec::Status status) {
    slot.awaits_retry = may_pass(status) && slot.retries++ < most_retries;
    if (slot.awaits_retry) return false;
    slot.io->error = static_cast<int16_t>(errno_of(status));
    if (failure_reports_.allows(SystemClock().now())) {
        log::warning("{} has failed the command {:#04x} on namespace {}: {}", name_, slot.command.opcode,
                     slot.command.nsid, spec::status::describe(status));
    }
    return true;
}

// Interrupts

void Queue::count_pollers(int may_sleep, int busy) {
    const std::lock_guard lock(mutex_);
    may_sleep_ += may_sleep;
    busy_ += busy;
    const bool masked = busy_ > 0 && may_sleep_ == 0;
    if (std::exchange(masked_, masked) != masked) update_mask();
}

void Queue::update_mask() {
    if (state_ == State::running) device_.mask(vector(), masked_);
}

// Recovery

std::string Queue::check(unsigned patience) {
    const std::lock_guard lock(mutex_);
    const uint32_t tail = rings_.tail();
    for (Slot& slot : slots_) {
        if (slot.awaits_retry) send_again(slot);
    }
    if (rings_.tail() != tail) device_.ring_doorbell(rings_.submission_doorbell, rings_.tail());
    reap(nullptr);
    send_waiting();
    if (unknown_completion_) return "has completed a command that it never got";
    ++checks_;
    const auto is_late = [&](const Slot& slot) { return slot.io && checks_ - slot.sent_at > patience; };
    return std::ranges::any_of(slots_, is_late) ? "has not answered a command in time" : "";
}

void Queue::send_again(Slot& slot) {
    slot.awaits_retry = false;
    slot.sent_at = checks_;
    rings_.push(slot.command);
}

bool Queue::has_slow_commands() {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(slots_,
                               [&](const Slot& slot) { return slot.io && checks_ - slot.sent_at > 1; });
}

void Queue::suspend() {
    const std::lock_guard lock(mutex_);
    state_ = State::suspended;
}

bool Queue::has_resent_commands() {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(slots_, &Slot::resent);
}

/// A write is still inside its namespace's gate, so sending it again cannot overwrite a newer one.
void Queue::resume() {
    const std::lock_guard lock(mutex_);
    state_ = State::running;
    unknown_completion_ = false;
    update_mask();
    for (Slot& slot : slots_) {
        if (!slot.io) continue;
        slot.resent = true;
        send_again(slot);
    }
    if (rings_.tail() != 0) device_.ring_doorbell(rings_.submission_doorbell, rings_.tail());
    send_waiting();
}

int Queue::abandoned_error(const Io& io) const {
    return io.operation == Operation::flush && writes_are_safe_ ? 0 : ENODEV;
}

void Queue::fail_waiting(const Client* caller) {
    sent_bytes_ = 0;
    waiting_.consume([&](Io& io) {
        io.error = static_cast<int16_t>(abandoned_error(io));
        end_part(io, caller);
    });
}

void Queue::abandon(bool writes_are_safe) {
    const std::lock_guard lock(mutex_);
    state_ = State::abandoned;
    writes_are_safe_ = writes_are_safe;
    for (Slot& slot : slots_) {
        if (!slot.io) continue;
        slot.io->error = static_cast<int16_t>(abandoned_error(*slot.io));
        release(slot, nullptr);
    }
    fail_waiting(nullptr);
}

}  // namespace nvmeofd::storage::nvme
