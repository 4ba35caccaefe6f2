#include "tests/bench/host/ledger.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "tests/bench/host/workload.hpp"

namespace bench {
namespace {

constexpr size_t sector_bytes = 512;

uint64_t word_at(uint64_t offset, uint64_t write) {
    return write << 32 | static_cast<uint32_t>(offset / sizeof(uint64_t));
}

}  // namespace

Ledger::Ledger(const std::string& file, size_t positions) {
    const size_t bytes = positions * sizeof(Entry);
    const int descriptor = file.empty() ? memfd_create("ledger", MFD_CLOEXEC)
                                        : open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (descriptor < 0 || ftruncate(descriptor, bytes)) fail("cannot create the ledger", errno);
    void* const mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (mapped == MAP_FAILED) fail("cannot map the ledger", errno);
    close(descriptor);
    entries_ = {static_cast<Entry*>(mapped), positions};
}

void Ledger::begin_write(uint64_t position, Bytes data) {
    const uint32_t write = ++entries_[position].sent;
    for (size_t at = 0; at < data.size(); at += sizeof(uint64_t)) {
        put(data.data(), at, word_at(position * data.size() + at, write));
    }
}

void Ledger::acknowledge_write(uint64_t position) {
    entries_[position].acknowledged = entries_[position].sent;
}

void Ledger::check_read(uint64_t position, Bytes data) {
    const Entry& entry = entries_[position];
    for (size_t at = 0; at < data.size(); at += sizeof(uint64_t)) {
        const uint64_t offset = position * data.size() + at;
        const uint64_t write = get<uint64_t>(data.data(), at - at % sector_bytes) >> 32;
        if (write < entry.acknowledged || write > entry.sent ||
            get<uint64_t>(data.data(), at) != word_at(offset, write)) {
            fail("a read differs from what was written, at byte", offset);
        }
    }
    verified_.fetch_add(1, std::memory_order_relaxed);
}

Ledger& ledger() {
    static Ledger& one =
        *new Ledger(workload().ledger_file,
                    size_t{workload().busy_queues} * workload().depth * Ledger::positions_per_slot);
    return one;
}

}  // namespace bench
