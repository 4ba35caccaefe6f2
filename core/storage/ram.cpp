#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>
#include <vector>

#include "core/error.hpp"
#include "core/storage/blocking_io.hpp"
#include "core/storage/open.hpp"
#include "core/storage/work_queue.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace nvmeofd::storage {
namespace {

/// A mapping of the whole disk, and a bitmap of the pages that are known to be allocated.
///
/// Touching a missing page through the mapping would allocate it, even for a read, and raise SIGBUS
/// if that fails. So those go through the descriptor. Both ways reach the same bytes with one copy,
/// so the bitmap is only a hint and needs no memory ordering.
class RamView {
public:
    RamView(int descriptor, uint64_t size) : size_(size), present_(size / page_bytes / 64 + 1) {
        void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
        if (memory == MAP_FAILED) throw_errno("cannot map a RAM disk");
        madvise(memory, size, MADV_DONTDUMP);
        data_ = static_cast<std::byte*>(memory);
    }
    RamView(const RamView&) = delete;
    RamView& operator=(const RamView&) = delete;
    ~RamView() { munmap(data_, size_); }

    uint64_t size() const { return size_; }
    std::byte* at(uint64_t offset) const { return data_ + offset; }

    bool present(const Io& io) const {
        for (uint64_t page = io.offset / page_bytes; page * page_bytes < io.offset + io.length; ++page) {
            if (!(present_[page / 64].load(std::memory_order_relaxed) & bit(page))) return false;
        }
        return true;
    }

    void mark(uint64_t offset, uint64_t length, bool present) {
        for (uint64_t page = offset / page_bytes; page * page_bytes < offset + length; ++page) {
            std::atomic<uint64_t>& word = present_[page / 64];
            const bool noted = word.load(std::memory_order_relaxed) & bit(page);
            if (present && !noted) word.fetch_or(bit(page), std::memory_order_relaxed);
            if (!present && noted) word.fetch_and(~bit(page), std::memory_order_relaxed);
        }
    }

private:
    static uint64_t bit(uint64_t page) { return uint64_t{1} << (page % 64); }

    uint64_t size_;
    std::vector<std::atomic<uint64_t>> present_;
    std::byte* data_ = nullptr;
};

void check_fits_in_memory(uint64_t size) {
    struct sysinfo machine {};
    if (sysinfo(&machine) != 0) return;
    const uint64_t total = (uint64_t{machine.totalram} + machine.totalswap) * machine.mem_unit;
    if (size <= total) return;
    throw Error(fmt::format("a RAM disk of {} cannot fit in this machine's {} of memory and swap; make it "
                            "smaller, or use a file",
                            format_bytes(size), format_bytes(total)),
                ENOMEM);
}

class RamDisk final : public Disk {
public:
    explicit RamDisk(FileDescriptor memory) : memory_(std::move(memory)) {}

    std::unique_ptr<Channel> attach(Engine& engine) override;
    void sync() override {}

    Geometry measure() override {
        return {.size = view().size(),
                .physical_block = page_bytes,
                .discard_granularity = page_bytes,
                .discard_zeroes = true};
    }

    void grow(uint64_t size) override {
        const std::lock_guard lock(growth_mutex_);
        struct stat status {};
        if (fstat(memory_.get(), &status) != 0) throw_errno("cannot measure a RAM disk");
        const auto held = static_cast<uint64_t>(status.st_size);
        if (size > held) {
            check_fits_in_memory(size);
            if (ftruncate(memory_.get(), size) != 0) throw_errno("cannot grow a RAM disk");
        }
        size = std::max(size, held);
        if (!views_.empty() && views_.back().size() >= size) return;
        view_.store(&views_.emplace_back(memory_.get(), size), std::memory_order_release);
    }

    int read(const Io& io) {
        const RamView& mapped = view();
        if (!mapped.present(io)) return read_fully(memory_.get(), io.data, io.length, io.offset);
        std::memcpy(io.data, mapped.at(io.offset), io.length);
        return 0;
    }

    int write(const Io& io) {
        RamView& mapped = view();
        if (mapped.present(io)) {
            std::memcpy(mapped.at(io.offset), io.data, io.length);
            return 0;
        }
        const int error = write_fully(memory_.get(), io.data, io.length, io.offset);
        if (error == 0) mapped.mark(io.offset, io.length, true);
        return error == ENOMEM ? ENOSPC : error;
    }

    int release(const Io& io) {
        view().mark(io.offset, io.length, false);
        return release_memory(memory_.get(), io.offset, io.length);
    }

private:
    RamView& view() const { return *view_.load(std::memory_order_acquire); }

    const FileDescriptor memory_;
    std::mutex growth_mutex_;
    std::deque<RamView> views_;  ///< a poller may still be in an earlier one, which shows the same pages
    std::atomic<RamView*> view_ = nullptr;
};

class RamChannel final : public Channel {
public:
    RamChannel(RamDisk& disk, Engine& engine)
        : disk_(disk),
          engine_(engine),
          releases_(
              engine, 1, [&disk](Io& io) { return disk.release(io); },
              [&engine](Io& io, int error) { complete_with(engine, io, error); }) {}

    void submit(Io& io) override {
        switch (io.operation) {
        case Operation::read: return complete_with(engine_, io, disk_.read(io));
        case Operation::write: return complete_with(engine_, io, disk_.write(io));
        case Operation::flush: return complete_with(engine_, io, 0);
        case Operation::copy: return complete_with(engine_, io, cannot_copy);
        case Operation::discard:
        case Operation::write_zeroes: return releases_.push(io);
        }
    }

private:
    RamDisk& disk_;
    Engine& engine_;
    WorkQueue releases_;
};

std::unique_ptr<Channel> RamDisk::attach(Engine& engine) {
    return std::make_unique<RamChannel>(*this, engine);
}

}  // namespace

FileDescriptor create_ram(const std::string& name) {
    constexpr size_t longest_name = 249;  // memfd_create(2); it is only a label in /proc
    FileDescriptor memory(
        memfd_create(name.substr(0, longest_name).c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!memory || fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
        throw_errno("cannot create a RAM disk");
    }
    return memory;
}

OpenedDisk open_ram(const FileDescriptor& memory, uint64_t size) {
    const int seals = fcntl(memory.get(), F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK)) {
        throw Error("the descriptor given for a RAM disk is not sealed memory; create the disk anew", EINVAL);
    }
    FileDescriptor copy(fcntl(memory.get(), F_DUPFD_CLOEXEC, 0));
    if (!copy) throw_errno("cannot open a RAM disk");
    const bool blank = lseek(copy.get(), 0, SEEK_END) == 0;
    OpenedDisk opened{.disk = std::make_unique<RamDisk>(std::move(copy)),
                      .fingerprint = {.description = "a RAM disk"},
                      .access = "memory",
                      .created = blank};
    opened.disk->grow(size);
    opened.geometry = opened.disk->measure();
    return opened;
}

}  // namespace nvmeofd::storage
