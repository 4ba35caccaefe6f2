#pragma once

#include <atomic>
#include <cstring>

#include "core/storage/nvme/barriers.hpp"
#include "core/storage/nvme/pci_device.hpp"
#include "core/units.hpp"
#include "nvmf/spec/capsule.hpp"

namespace nvmeofd::storage::nvme {

/// A submission queue and its completion queue (section 3.3.1). With fewer than `entries` commands
/// outstanding, neither can overflow.
class Rings {
public:
    static constexpr uint32_t most_entries = 1024;

    /// `doorbell_stride` is in bytes.
    Rings(PciDevice& device, uint16_t id, uint32_t entries, uint32_t doorbell_stride)
        : id(id),
          entries(entries),
          submission_doorbell(first_doorbell + 2 * id * doorbell_stride),
          completion_doorbell(submission_doorbell + doorbell_stride),
          memory_(device, 2 * submission_bytes) {}

    uint64_t submission_address() const { return memory_.address; }
    uint64_t completion_address() const { return memory_.address + submission_bytes; }
    uint32_t tail() const { return tail_; }
    uint32_t head() const { return head_; }

    /// Only while the controller is disabled.
    void clear() {
        std::memset(memory_.at<std::byte>(submission_bytes), 0, entries * sizeof(spec::Completion));
        tail_ = head_ = 0;
        phase_ = 1;
    }

    [[gnu::always_inline]] void push(const spec::Command& command) {
        memory_.at<spec::Command>(0)[tail_] = command;
        if (++tail_ == entries) tail_ = 0;
    }

    /// The next completion, or null. It stays valid until the completion doorbell is rung.
    [[gnu::always_inline]] const spec::Completion* pop() {
        spec::Completion& entry = memory_.at<spec::Completion>(submission_bytes)[head_];
        if ((std::atomic_ref(entry.status_and_phase).load(std::memory_order_acquire) & 1) != phase_)
            return nullptr;
        after_phase();
        if (++head_ == entries) head_ = 0, phase_ ^= 1;
        return &entry;
    }

    const uint16_t id;
    const uint32_t entries;
    const uint32_t submission_doorbell;
    const uint32_t completion_doorbell;

private:
    static constexpr uint32_t first_doorbell = 0x1000;
    static constexpr size_t submission_bytes = most_entries * sizeof(spec::Command);

    DmaMemory memory_;
    uint32_t tail_ = 0;
    uint32_t head_ = 0;
    unsigned phase_ = 1;
};

/// On PCI Express, a command's data pointer is two physical region page (PRP) entries (section 4.1.1).
inline constexpr spec::Sgl prp(uint64_t first, uint64_t second = 0) {
    return {first, second};
}

}  // namespace nvmeofd::storage::nvme
