#include "tests/sim/harness/model_disk.hpp"

#include <algorithm>
#include <cstring>

#include "core/error.hpp"
#include "core/storage/engine.hpp"
#include "core/units.hpp"
#include "tests/sim/fabric/quiet_lock.hpp"

namespace nvmeofd::sim {
namespace {

constexpr size_t sector_bytes = 512;

bool is_all_zeroes(std::span<const std::byte> bytes) {
    return bytes[0] == std::byte{} && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

}  // namespace

class ModelDisk::Lane final : public storage::Channel {
public:
    Lane(ModelDisk& model, storage::Engine& engine, unsigned& siblings)
        : model_(model), engine_(engine), siblings_(siblings) {
        const QuietLock lock(model_.mutex_);
        ++siblings_;
    }

    ~Lane() override {
        NVMEOFD_ASSERT(in_flight_ == 0);
        const QuietLock lock(model_.mutex_);
        --siblings_;
    }

    void submit(storage::Io& io) override {
        NVMEOFD_ASSERT(in_flight_ < max_in_flight);
        ++in_flight_;
        model_.submit(*this, io);
    }

    void complete(storage::Io& io, storage::Outcome outcome) {
        engine_.poller().post([this, &io, outcome] {
            --in_flight_;
            io.error = outcome > storage::Outcome::unsupported ? EIO : 0;
            engine_.complete(io, outcome);
        });
    }

private:
    ModelDisk& model_;
    storage::Engine& engine_;
    unsigned& siblings_;
    unsigned in_flight_ = 0;
};

class ModelDisk::Opening final : public storage::Disk {
public:
    explicit Opening(ModelDisk& model) : model_(model) {}

    ~Opening() override {
        const QuietLock lock(model_.mutex_);
        NVMEOFD_ASSERT(lanes_ == 0);
        --model_.openings_;
    }

    std::unique_ptr<storage::Channel> attach(storage::Engine& engine) override {
        return std::make_unique<Lane>(model_, engine, lanes_);
    }

    storage::Geometry measure() override { return model_.geometry; }

    void sync() override {
        const QuietLock lock(model_.mutex_);
        model_.flushed_through_ = model_.changes_;
    }

private:
    ModelDisk& model_;
    unsigned lanes_ = 0;
};

ModelDisk::ModelDisk(uint64_t bytes, uint64_t seed)
    : geometry{.size = bytes}, dice_(seed), contents_(bytes), sectors_(bytes / sector_bytes) {}

std::shared_ptr<storage::Disk> ModelDisk::open() {
    auto opening = std::make_shared<Opening>(*this);
    const QuietLock lock(mutex_);
    ++openings_;
    flush_failed_ = false;
    return opening;
}

bool ModelDisk::is_open() const {
    const QuietLock lock(mutex_);
    return openings_ > 0;
}

void ModelDisk::submit(Lane& lane, storage::Io& io) {
    const auto is_within = [&](uint64_t offset) {
        return offset % sector_bytes == 0 && offset <= contents_.size() &&
               io.length <= contents_.size() - offset;
    };
    if (io.operation != storage::Operation::flush) {
        NVMEOFD_ASSERT(io.length > 0 && io.length % sector_bytes == 0 && is_within(io.offset));
        NVMEOFD_ASSERT(io.operation != storage::Operation::copy || is_within(io.source_offset));
    }
    if (io.operation == storage::Operation::read || io.operation == storage::Operation::write) {
        NVMEOFD_ASSERT(io.length <= MiB && reinterpret_cast<uintptr_t>(io.data) % page_bytes == 0);
    }
    const QuietLock lock(mutex_);
    NVMEOFD_ASSERT(std::ranges::count(submitted_, &io, &Submitted::io) == 0);
    submissions_.push_back({io.operation, io.offset});
    const auto wish = std::ranges::find(to_stall_, io.operation);
    submitted_.push_back({&io, &lane, changes_, wish != to_stall_.end()});
    if (wish != to_stall_.end()) to_stall_.erase(wish);
}

bool ModelDisk::step() {
    const QuietLock lock(mutex_);
    const auto ready = std::ranges::count(submitted_, false, &Submitted::stalled);
    if (stalled_ || ready == 0) return false;
    uint64_t to_skip = dice_.below(ready);
    const auto chosen = std::ranges::find_if(
        submitted_, [&](const Submitted& each) { return !each.stalled && to_skip-- == 0; });
    const Submitted submitted = *chosen;
    submitted_.erase(chosen);

    storage::Outcome outcome = planned_outcome(submitted.io->operation);
    if (outcome == storage::Outcome::done) {
        outcome = perform(submitted);
    } else {
        ++failures_;
        flush_failed_ |= submitted.io->operation == storage::Operation::flush;
    }
    history_.emplace_back(*submitted.io).outcome = outcome;
    submitted.lane->complete(*submitted.io, outcome);
    return true;
}

storage::Outcome ModelDisk::planned_outcome(storage::Operation operation) {
    storage::Outcome outcome = storage::Outcome::done;
    std::erase_if(faults_, [&](PlannedFault& fault) {
        if (fault.operation != operation || --fault.countdown) return false;
        outcome = fault.outcome;
        return true;
    });
    return outcome;
}

storage::Outcome ModelDisk::perform(const Submitted& submitted) {
    const storage::Io& io = *submitted.io;
    switch (io.operation) {
    case storage::Operation::read:
        if (reports_zeroes && is_all_zeroes(contents().subspan(io.offset, io.length)))
            return storage::Outcome::zeroes;
        std::memcpy(io.data, &contents_[io.offset], io.length);
        break;
    case storage::Operation::write: change(io, io.data); break;
    case storage::Operation::write_zeroes: change(io, nullptr); break;
    case storage::Operation::discard:
        if (discards) change(io, nullptr);
        break;
    case storage::Operation::copy:
        if (!offloads_copy) return storage::Outcome::unsupported;
        change(io, &contents_[io.source_offset]);
        break;
    case storage::Operation::flush:
        // What was written while the flush was under way is not covered.
        flushed_through_ = std::max(flushed_through_, submitted.changes_before);
        break;
    }
    return storage::Outcome::done;
}

void ModelDisk::change(const storage::Io& io, const std::byte* source) {
    if (source) {
        std::memmove(&contents_[io.offset], source, io.length);
    } else {
        std::memset(&contents_[io.offset], 0, io.length);
    }
    ++changes_;
    for (Sector& sector : std::span(sectors_).subspan(io.offset / sector_bytes, io.length / sector_bytes)) {
        sector.changed = changes_;
        if (io.durable) sector.written_through = changes_;
    }
    if (on_change) on_change(io.offset, io.length, changes_);
}

void ModelDisk::stall(bool stalled) {
    const QuietLock lock(mutex_);
    stalled_ = stalled;
    if (stalled) return;
    to_stall_.clear();
    for (Submitted& submitted : submitted_) submitted.stalled = false;
}

void ModelDisk::stall_next(storage::Operation operation) {
    const QuietLock lock(mutex_);
    to_stall_.push_back(operation);
}

void ModelDisk::fail(storage::Operation operation, storage::Outcome outcome, unsigned nth) {
    faults_.push_back({operation, outcome, nth});
}

size_t ModelDisk::in_flight() const {
    const QuietLock lock(mutex_);
    return submitted_.size();
}

std::vector<ModelDisk::Submission> ModelDisk::take_submissions() {
    const QuietLock lock(mutex_);
    return std::exchange(submissions_, {});
}

bool ModelDisk::holds_for_good(uint64_t offset, Serial serial) const {
    return serial <= std::max(flushed_through_, sectors_.at(offset / sector_bytes).written_through);
}

bool ModelDisk::is_stable(uint64_t offset, uint64_t length) const {
    for (uint64_t at = offset; at < offset + length; at += sector_bytes) {
        if (!holds_for_good(at, sectors_.at(at / sector_bytes).changed)) return false;
    }
    return true;
}

void ModelStore::save(const target::NamespaceRecord& record) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(failing_, false)) throw Error("the model store fails this save", ENOSPC);
    saved_.push_back(record);
}

target::NamespaceRecord ModelStore::saved() const {
    const std::lock_guard lock(mutex_);
    return saved_.empty() ? target::NamespaceRecord{} : saved_.back();
}

std::vector<target::NamespaceRecord> ModelStore::saved_after(size_t known) const {
    const QuietLock lock(mutex_);
    const auto later = std::span(saved_).subspan(known);
    return {later.begin(), later.end()};
}

void ModelStore::fail_next_save(bool fail) {
    const std::lock_guard lock(mutex_);
    failing_ = fail;
}

}  // namespace nvmeofd::sim
