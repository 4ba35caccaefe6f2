#include "tests/unit/storage/model_ssd.hpp"

#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <array>
#include <atomic>
#include <cstring>

#include "core/error.hpp"

namespace nvmeofd::storage {
namespace {

constexpr uint32_t configuration_register = 0x14;
constexpr uint32_t status_register = 0x1c;
constexpr uint16_t invalid_field = 0x02;

template <class Value>
void put_at(void* base, size_t offset, Value value) {
    std::memcpy(static_cast<char*>(base) + offset, &value, sizeof value);
}

template <class Value>
Value get_at(const void* base, size_t offset) {
    Value value;
    std::memcpy(&value, static_cast<const char*>(base) + offset, sizeof value);
    return value;
}

}  // namespace

struct ModelSsd::Command {
    uint32_t dword(size_t index) const { return get_at<uint32_t>(bytes.data(), 4 * index); }
    uint64_t qword(size_t index) const { return get_at<uint64_t>(bytes.data(), 4 * index); }
    uint8_t opcode() const { return bytes[0]; }

    std::array<uint8_t, 64> bytes;
};

class ModelSsd::Device final : public nvme::PciDevice {
public:
    explicit Device(ModelSsd& ssd) : ssd_(ssd) {}

    ~Device() override {
        const std::lock_guard lock(ssd_.mutex_);
        ssd_.write_register(configuration_register, 0);
        ssd_.mappings_.clear();
        ssd_.counts_.is_open = false;
    }

    nvme::PciId id() const override { return ssd_.traits_.id; }
    unsigned vectors() const override { return 8; }
    void allow_dma() override {}
    void reset() override { write(configuration_register, 0); }

    uint32_t read(uint32_t offset) override {
        const std::lock_guard lock(ssd_.mutex_);
        if (ssd_.faults_.absent) return absent;
        if (offset == 0) return (ssd_.traits_.entries - 1) | 2 << 24;
        if (offset == 4) return 1 | 1 << 5;  // doorbells of 8 bytes, and the NVM command set
        if (offset == 8) return 0x0001'0400;
        return ssd_.registers_[offset] | (offset == status_register && ssd_.faults_.fatal ? 2 : 0);
    }

    void write(uint32_t offset, uint32_t value) override {
        const std::lock_guard lock(ssd_.mutex_);
        if (ssd_.faults_.absent) return;
        offset >= 0x1000 ? ssd_.ring(offset, value) : ssd_.write_register(offset, value);
    }

    void ring_doorbell(uint32_t offset, uint32_t value) override { write(offset, value); }

    void mask(unsigned index, bool masked) override {
        const std::lock_guard lock(ssd_.mutex_);
        Vector& vector = ssd_.vectors_.at(index);
        vector.masked = masked;
        if (std::exchange(vector.pending, false)) ssd_.interrupt(vector);
    }

    void route_interrupts(std::span<const FileDescriptor> events) override {
        const std::lock_guard lock(ssd_.mutex_);
        ssd_.vectors_.clear();
        for (const FileDescriptor& event : events) ssd_.vectors_.push_back({event.get()});
    }

    uint64_t map(std::span<std::byte> memory) override {
        const std::lock_guard lock(ssd_.mutex_);
        if (ssd_.faults_.cannot_map && memory.size() == MiB) throw Error("cannot map", ENOMEM);
        ssd_.mappings_[ssd_.next_address_ += GiB] = memory;
        return ssd_.next_address_;
    }

    void unmap(uint64_t address) override {
        const std::lock_guard lock(ssd_.mutex_);
        EXPECT_EQ(ssd_.mappings_.erase(address), 1);
    }

    bool is_being_removed() override {
        const std::lock_guard lock(ssd_.mutex_);
        return ssd_.faults_.being_removed;
    }

private:
    ModelSsd& ssd_;
};

std::unique_ptr<nvme::PciDevice> ModelSsd::open() {
    const std::lock_guard lock(mutex_);
    if (faults_.absent) throw Error("there is no such device", ENOENT);
    if (std::exchange(counts_.is_open, true)) throw Error("it is in use", EBUSY);
    return std::make_unique<Device>(*this);
}

ModelSsd::Counts ModelSsd::counts() {
    const std::lock_guard lock(mutex_);
    counts_.mappings = mappings_.size();
    return counts_;
}

char ModelSsd::stable_byte(uint64_t offset) {
    const std::lock_guard lock(mutex_);
    return media_.at(offset);
}

void ModelSsd::lose_power() {
    const std::lock_guard lock(mutex_);
    cache_ = media_;
    ++power_cycles_;
    write_register(configuration_register, 0);
}

std::byte* ModelSsd::memory_at(uint64_t address, size_t bytes) {
    const std::span<std::byte> mapped = mappings_.at(address - address % GiB);
    NVMEOFD_ASSERT(address % GiB + bytes <= mapped.size());
    return mapped.data() + address % GiB;
}

/// NVMe Base Specification 2.0, section 4.1.1.
void ModelSsd::move_data(const Command& command, char* data, size_t bytes, bool to_host) {
    EXPECT_EQ(command.bytes[1] & 0xc0, 0) << "only PRPs are supported";
    for (size_t done = 0, entry = 0; done < bytes; ++entry) {
        uint64_t address = command.qword(entry == 0 ? 6 : 8);
        if (entry > 0 && (entry > 1 || bytes - done > page_bytes)) {
            EXPECT_LT(address % page_bytes + 8 * (entry - 1), page_bytes) << "the list would need a chain";
            address = get_at<uint64_t>(memory_at(address + 8 * (entry - 1), 8), 0);
        }
        EXPECT_TRUE(entry == 0 || address % page_bytes == 0);
        const size_t length = std::min<size_t>(bytes - done, page_bytes - address % page_bytes);
        std::byte* const host = memory_at(address, length);
        to_host ? std::memcpy(host, data + done, length) : std::memcpy(data + done, host, length);
        done += length;
    }
}

void ModelSsd::write_register(uint32_t offset, uint32_t value) {
    const uint32_t before = std::exchange(registers_[offset], value);
    if (offset != configuration_register) return;
    if (!(value & 1)) {
        pairs_.clear();
        registers_[status_register] = 0;
        if ((before & 1) && faults_.reset_cures) faults_.hangs = faults_.fatal = false;
    } else if (!(before & 1)) {
        ++counts_.starts;
        const auto address = [&](uint32_t low) {
            return registers_[low] | uint64_t{registers_[low + 4]} << 32;
        };
        pairs_[0] = {address(0x28), address(0x30), (registers_[0x24] & 0xfff) + 1};
        registers_[status_register] = 1;
    } else if (value >> 14 & 3) {
        EXPECT_TRUE(pairs_.size() == 1 || faults_.refused_admin_opcode)
            << "the I/O queues are deleted before a shutdown";
        ++counts_.shutdowns;
        media_ = cache_;
        registers_[status_register] = 1 | 2 << 2;
    }
}

void ModelSsd::ring(uint32_t offset, uint32_t value) {
    const uint16_t id = (offset - 0x1000) / 16;
    if (!registers_[status_register] || faults_.fatal) return;
    Pair& pair = pairs_.at(id);
    ASSERT_LT(value, pair.entries);
    if (offset % 16) return void(pair.completion_head = value);
    counts_.doorbells += id != 0;
    for (; pair.submission_head != value; pair.submission_head = (pair.submission_head + 1) % pair.entries) {
        const auto command =
            get_at<Command>(memory_at(pair.submissions + 64 * uint64_t{pair.submission_head}, 64), 0);
        if (id != 0) ++counts_.commands[command.opcode()];
        if (id != 0 && faults_.hangs) continue;
        uint32_t result = 0;
        const uint16_t status = id == 0 ? run_admin(command, result) : run_io(command);
        complete(id, command, status, result);
    }
}

void ModelSsd::complete(uint16_t queue, const Command& command, uint16_t status, uint32_t result) {
    Pair& pair = pairs_.at(queue);
    std::byte* const entry = memory_at(pair.completions + 16 * uint64_t{pair.completion_tail}, 16);
    put_at(entry, 0, result);
    put_at(entry, 12, get_at<uint16_t>(command.bytes.data(), 2));
    std::atomic_ref(*reinterpret_cast<uint16_t*>(entry + 14)).store(status << 1 | (pair.phase ? 1 : 0));
    if (++pair.completion_tail == pair.entries) pair.completion_tail = 0, pair.phase = !pair.phase;
    EXPECT_NE(pair.completion_tail, pair.completion_head) << "the completion queue has overflowed";
    if (queue != 0) interrupt(vectors_.at(pair.vector));
}

void ModelSsd::interrupt(Vector& vector) {
    vector.pending = vector.masked;
    if (vector.masked) return;
    ++counts_.interrupts;
    eventfd_write(vector.event, 1);
}

uint16_t ModelSsd::run_admin(const Command& command, uint32_t& result) {
    const uint16_t id = command.dword(10);
    if (command.opcode() == faults_.refused_admin_opcode) return invalid_field;
    switch (command.opcode()) {
    case 0x00: pairs_.at(id).submissions = 0; return 0;
    case 0x01: pairs_.at(id).submissions = command.qword(6); return 0;
    case 0x02: {
        std::array<char, 512> smart{static_cast<char>(traits_.critical_warning), 0x3b, 0x01, 97, 10, 3};
        smart[112] = static_cast<char>(power_cycles_);
        move_data(command, smart.data(), smart.size(), true);
        return 0;
    }
    case 0x04:
        EXPECT_EQ(pairs_.at(id).submissions, 0);
        pairs_.erase(id);
        return 0;
    case 0x05:
        EXPECT_LE(id, traits_.queues);
        EXPECT_LT(command.dword(10) >> 16, traits_.entries);
        pairs_[id] = {0, command.qword(6), (command.dword(10) >> 16) + 1, command.dword(11) >> 16};
        counts_.queues = pairs_.size() - 1;
        return 0;
    case 0x06: return identify(command);
    case 0x09: result = (traits_.queues - 1) * 0x1'0001; return 0;
    default: return 0x01;
    }
}

uint16_t ModelSsd::identify(const Command& command) {
    std::array<char, page_bytes> page{};
    const uint8_t structure = command.dword(10);
    if (structure == 1) {
        put_at(page.data(), 0, traits_.id.vendor);
        std::fill_n(&page[4], 60, ' ');
        traits_.serial.copy(&page[4], 20);
        std::string("Model").copy(&page[24], 40);
        page[77] = static_cast<char>(traits_.transfer_exponent);
        page[520] = traits_.has_discard_and_zeroes ? 0x0c : 0;
        page[525] = 1;
    } else if (structure != 0) {
        return invalid_field;
    } else if (command.dword(1) <= namespaces) {
        for (const size_t field : {0, 8}) put_at(page.data(), field, namespace_bytes >> traits_.block_shift);
        put_at<uint16_t>(page.data(), 126, traits_.eui64 << 8 | command.dword(1));
        put_at(page.data(), 128, traits_.metadata_bytes);
        page[130] = static_cast<char>(traits_.block_shift);
    }
    move_data(command, page.data(), page.size(), true);
    return 0;
}

uint16_t ModelSsd::run_io(const Command& command) {
    if (faults_.status) return faults_.fails_once ? std::exchange(faults_.status, 0) : faults_.status;
    if (command.opcode() == 0x00) return media_ = cache_, 0;
    uint64_t block = command.qword(10);
    uint64_t blocks = (command.dword(12) & 0xffff) + 1;
    EXPECT_TRUE(command.opcode() <= 0x02 || traits_.has_discard_and_zeroes);
    if (command.opcode() == 0x09) {
        std::array<char, 16> range{};
        move_data(command, range.data(), range.size(), false);
        blocks = get_at<uint32_t>(range.data(), 4), block = get_at<uint64_t>(range.data(), 8);
        EXPECT_EQ(command.dword(11), 4) << "deallocate";
    }
    const size_t bytes = blocks << traits_.block_shift;
    if ((block << traits_.block_shift) + bytes > namespace_bytes) return 0x80;
    const size_t offset = (command.dword(1) - 1) * namespace_bytes + (block << traits_.block_shift);
    if (command.opcode() <= 0x02) {
        EXPECT_LE(bytes, page_bytes << traits_.transfer_exponent);
        counts_.copied += mappings_.at(command.qword(6) - command.qword(6) % GiB).size() != MiB;
        move_data(command, &cache_.at(offset), bytes, command.opcode() == 0x02);
    } else {
        std::fill_n(&cache_.at(offset), bytes, 0);
    }
    if (command.dword(12) >> 30 & 1) std::copy_n(&cache_[offset], bytes, &media_[offset]);
    return 0;
}

}  // namespace nvmeofd::storage
