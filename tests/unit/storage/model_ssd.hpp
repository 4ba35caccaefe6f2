#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "core/storage/nvme/pci_device.hpp"
#include "core/units.hpp"

namespace nvmeofd::storage {

/// An NVMe SSD in memory, with a volatile write cache. It fails the running test when the driver breaks a
/// rule. Fields are placed by their offsets in the specification, and not through the driver's types.
class ModelSsd {
public:
    struct Traits {
        nvme::PciId id{0x1b36, 0x0010};
        std::string serial = "SERIAL1";
        uint8_t eui64 = 1;
        unsigned block_shift = 9;
        uint16_t metadata_bytes = 0;
        unsigned transfer_exponent = 2;  ///< 16 KiB
        unsigned queues = 4;
        unsigned entries = 16;
        bool has_discard_and_zeroes = true;
        uint8_t critical_warning = 0;
    };

    struct Faults {
        bool hangs = false;  ///< I/O commands stay unanswered
        bool reset_cures = true;
        bool fatal = false;
        bool absent = false;
        bool being_removed = false;
        bool cannot_map = false;  ///< memory of exactly 1 MiB
        uint16_t status = 0;      ///< for every I/O command
        bool fails_once = false;
        std::optional<uint8_t> refused_admin_opcode;
    };

    struct Counts {
        std::map<uint8_t, unsigned> commands;  ///< by opcode
        unsigned doorbells = 0;                ///< for submission
        unsigned interrupts = 0;
        unsigned starts = 0;
        unsigned shutdowns = 0;
        unsigned copied = 0;  ///< transfers that were not in memory of exactly 1 MiB
        size_t mappings = 0;
        size_t queues = 0;
        bool is_open = false;
    };

    static constexpr uint64_t namespace_bytes = 4 * MiB;
    static constexpr uint32_t namespaces = 2;

    std::unique_ptr<nvme::PciDevice> open();

    /// Any thread may call these.
    template <class Change>
    void change(Change apply) {
        const std::lock_guard lock(mutex_);
        apply(traits_, faults_);
    }
    Counts counts();
    char stable_byte(uint64_t offset);
    void lose_power();

private:
    class Device;
    struct Command;

    struct Pair {
        uint64_t submissions = 0;
        uint64_t completions = 0;
        uint32_t entries = 0;
        uint32_t vector = 0;
        uint32_t submission_head = 0;
        uint32_t completion_tail = 0;
        uint32_t completion_head = 0;
        bool phase = true;
    };

    struct Vector {
        int event = -1;
        bool masked = false;
        bool pending = false;
    };

    std::byte* memory_at(uint64_t address, size_t bytes);
    void move_data(const Command& command, char* data, size_t bytes, bool to_host);
    void write_register(uint32_t offset, uint32_t value);
    void ring(uint32_t offset, uint32_t value);
    void complete(uint16_t queue, const Command& command, uint16_t status, uint32_t result);
    void interrupt(Vector& vector);
    uint16_t run_admin(const Command& command, uint32_t& result);
    uint16_t identify(const Command& command);
    uint16_t run_io(const Command& command);

    std::mutex mutex_;
    Traits traits_;
    Faults faults_;
    Counts counts_;
    std::vector<char> cache_ = std::vector<char>(namespaces * namespace_bytes);
    std::vector<char> media_ = cache_;
    uint8_t power_cycles_ = 1;

    std::map<uint32_t, uint32_t> registers_;
    std::map<uint16_t, Pair> pairs_;
    std::vector<Vector> vectors_;
    std::map<uint64_t, std::span<std::byte>> mappings_;
    uint64_t next_address_ = 4 * GiB;
};

}  // namespace nvmeofd::storage
