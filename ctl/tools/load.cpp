#include "ctl/tools/load.hpp"

#include <fmt/format.h>

#include "ctl/tools/stamp.hpp"

namespace nvmeofd::tools {
namespace {

size_t slot_count(host::Controller& controller) {
    return controller.io_queue_count() * controller.io(0).depth();
}

/// A mixed load has separate write buffers, or it would write what it has just read to other offsets.
size_t buffers_per_slot(const Workload& workload) {
    return workload.read_percent == 0 || workload.read_percent == 100 ? 1 : 2;
}

}  // namespace

Load::Load(host::Controller& controller, std::shared_ptr<rdma::Device> device, const Workload& workload,
           const Clock& clock, Random& random, std::function<void()> idle)
    : controller_(controller),
      workload_(workload),
      clock_(clock),
      idle_(std::move(idle)),
      run_tag_(random.make<uint64_t>()),
      generator_(random.make<uint64_t>()),
      buffers_(std::move(device), slot_count(controller) * buffers_per_slot(workload), workload.io_bytes) {
    const size_t stride = buffers_per_slot(workload);
    for (size_t index = 0; index < slot_count(controller); ++index) {
        slots_.push_back({.queue = &controller.io(index % controller.io_queue_count()),
                          .read_buffer = buffers_[index * stride],
                          .write_buffer = buffers_[(index + 1) * stride - 1]});
        // Zeroes would overstate the speed of a disk that compresses.
        if (workload.read_percent < 100) random.fill(slots_.back().write_buffer.bytes());
    }
    if (!workload.verify || workload.read_percent == 100) return;
    workload_.positions = std::min(workload.positions, max_verified_positions);
    if (workload_.positions < slots_.size()) {
        throw Error(fmt::format("the namespace is too small to verify {} commands at once: lower the depth",
                                slots_.size()));
    }
    written_.resize(workload_.positions);
}

void Load::start() {
    begin(Phase::measuring);
}

void Load::read_back() {
    begin(result_.failure ? Phase::stopped : Phase::reading_back);
}

void Load::begin(Phase phase) {
    phase_ = phase;
    cursor_ = 0;
    for (Slot& slot : slots_) issue(slot);
    if (outstanding_ == 0) idle_();
}

std::optional<uint64_t> Load::next_position() {
    if (phase_ == Phase::stopped) return std::nullopt;
    if (phase_ == Phase::reading_back) {
        while (cursor_ < written_.size() && written_[cursor_].generation == 0) ++cursor_;
        return cursor_ < written_.size() ? std::optional(cursor_++) : std::nullopt;
    }
    uint64_t position = (workload_.random ? generator_() : cursor_++) % workload_.positions;
    while (!written_.empty() && written_[position].busy) position = (position + 1) % workload_.positions;
    return position;
}

void Load::issue(Slot& slot) {
    const std::optional<uint64_t> position = next_position();
    if (!position) return;
    slot.position = *position;
    slot.timed = phase_ == Phase::measuring;
    slot.writing = slot.timed && generator_() % 100 >= workload_.read_percent;
    const uint64_t offset = slot.position * workload_.io_bytes;
    if (!written_.empty()) {
        Written& state = written_[slot.position];
        state.busy = 1;
        if (slot.writing) {
            state.generation = state.generation % 127 + 1;
            stamp(slot.write_buffer.bytes(), offset, run_tag_ + state.generation);
        }
    }
    // Clear the buffer, or a read that transferred nothing could pass verification with old data.
    if (workload_.verify && !slot.writing) {
        std::fill_n(slot.read_buffer.bytes().data(), workload_.io_bytes, std::byte{});
    }
    ++outstanding_;
    slot.started = clock_.now();
    slot.queue->submit(
        {host::command::blocks(slot.writing ? nvme_cmd_write : nvme_cmd_read, workload_.nsid,
                               offset / workload_.block_bytes, workload_.io_bytes / workload_.block_bytes),
         slot.writing ? slot.write_buffer : slot.read_buffer,
         [this, &slot](const host::Reply& reply) { complete(slot, reply); }});
}

void Load::complete(Slot& slot, const host::Reply& reply) {
    --outstanding_;
    if (reply.ok()) {
        if (slot.timed) (slot.writing ? result_.writes : result_.reads).add(clock_.now() - slot.started);
        if (workload_.verify && !slot.writing) check(slot);
    } else if (const std::optional<host::Failure>& lost = controller_.failure(); lost && !reply.answered) {
        fail(lost->reason);
    } else {
        const std::string what = fmt::format("the {} at byte {}", slot.writing ? "write" : "read",
                                             slot.position * workload_.io_bytes);
        fail(reply.failure(host::Step::running, what).reason);
    }
    if (!written_.empty()) written_[slot.position].busy = 0;
    issue(slot);
    if (outstanding_ == 0) idle_();
}

void Load::check(const Slot& slot) {
    std::optional<uint64_t> tag;
    if (!written_.empty()) {
        if (written_[slot.position].generation == 0) return;
        tag = run_tag_ + written_[slot.position].generation;
    }
    const StampCheck found = check_stamps(slot.read_buffer.bytes(), slot.position * workload_.io_bytes, tag);
    result_.verified_bytes += found.good_bytes;
    if (found.fault) fail("verification failed: " + *found.fault);
}

void Load::fail(std::string reason) {
    if (!result_.failure) result_.failure = std::move(reason);
    stop();
}

}  // namespace nvmeofd::tools
