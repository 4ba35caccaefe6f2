#include "daemon/tools/load.hpp"

#include <fmt/core.h>

#include "daemon/tools/stamp.hpp"

namespace nvmeofd::tools {
namespace {

size_t lane_count(host::Controller& controller) {
    return controller.io_queue_count() * controller.io(0).depth();
}

/// Writes have their own, or they would spread what was just read over the namespace.
size_t buffers_per_lane(const Workload& workload) {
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
      buffers_(std::move(device), lane_count(controller) * buffers_per_lane(workload), workload.io_bytes) {
    const size_t stride = buffers_per_lane(workload);
    for (size_t index = 0; index < lane_count(controller); ++index) {
        lanes_.push_back({.queue = &controller.io(index % controller.io_queue_count()),
                          .read_buffer = buffers_[index * stride],
                          .write_buffer = buffers_[(index + 1) * stride - 1]});
        // Zeros would flatter a disk that compresses.
        if (workload.read_percent < 100) random.fill(lanes_.back().write_buffer.bytes());
    }
    if (!workload.verify || workload.read_percent == 100) return;
    workload_.positions = std::min(workload.positions, max_verified_positions);
    if (workload_.positions < lanes_.size()) {
        throw Error(fmt::format("the namespace is too small to verify {} commands at once: lower the depth",
                                lanes_.size()));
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
    for (Lane& lane : lanes_) issue(lane);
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

void Load::issue(Lane& lane) {
    const std::optional<uint64_t> position = next_position();
    if (!position) return;
    lane.position = *position;
    lane.timed = phase_ == Phase::measuring;
    lane.writing = lane.timed && generator_() % 100 >= workload_.read_percent;
    const uint64_t offset = lane.position * workload_.io_bytes;
    if (!written_.empty()) {
        Written& state = written_[lane.position];
        state.busy = 1;
        if (lane.writing) {
            state.generation = state.generation % 127 + 1;
            stamp(lane.write_buffer.bytes(), offset, run_tag_ + state.generation);
        }
    }
    // Or a read that moved nothing could pass on what the buffer held.
    if (workload_.verify && !lane.writing) {
        std::fill_n(lane.read_buffer.bytes().data(), workload_.io_bytes, std::byte{});
    }
    ++outstanding_;
    lane.started = clock_.now();
    lane.queue->submit(
        {host::command::blocks(lane.writing ? nvme_cmd_write : nvme_cmd_read, workload_.nsid,
                               offset / workload_.block_bytes, workload_.io_bytes / workload_.block_bytes),
         lane.writing ? lane.write_buffer : lane.read_buffer,
         [this, &lane](const host::Reply& reply) { complete(lane, reply); }});
}

void Load::complete(Lane& lane, const host::Reply& reply) {
    --outstanding_;
    if (reply.ok()) {
        if (lane.timed) (lane.writing ? result_.writes : result_.reads).add(clock_.now() - lane.started);
        if (workload_.verify && !lane.writing) check(lane);
    } else if (const std::optional<host::Failure>& lost = controller_.failure(); lost && !reply.answered) {
        fail(lost->reason);
    } else {
        const std::string what = fmt::format("the {} at byte {}", lane.writing ? "write" : "read",
                                             lane.position * workload_.io_bytes);
        fail(reply.failure(host::Step::running, what).reason);
    }
    if (!written_.empty()) written_[lane.position].busy = 0;
    issue(lane);
    if (outstanding_ == 0) idle_();
}

void Load::check(const Lane& lane) {
    std::optional<uint64_t> tag;
    if (!written_.empty()) {
        if (written_[lane.position].generation == 0) return;
        tag = run_tag_ + written_[lane.position].generation;
    }
    const StampCheck found = check_stamps(lane.read_buffer.bytes(), lane.position * workload_.io_bytes, tag);
    result_.verified_bytes += found.good_bytes;
    if (found.fault) fail("verification failed: " + *found.fault);
}

void Load::fail(std::string reason) {
    if (!result_.failure) result_.failure = std::move(reason);
    stop();
}

}  // namespace nvmeofd::tools
