#pragma once

#include <optional>

#include "core/clock.hpp"
#include "core/storage/nvme/quirks.hpp"
#include "core/storage/nvme/rings.hpp"

namespace nvmeofd::storage::nvme {

/// A controller's registers and its admin queue. It runs one command at a time, and polls for the answer.
/// Everything here blocks, and throws Error with the rest of a sentence that starts with the SSD's name.
class Admin {
public:
    Admin(PciDevice& device, Duration command_timeout);

    const Quirks& quirks() const { return quirks_; }
    uint32_t most_queue_entries() const { return NVME_CAP_MQES(capabilities_) + 1; }
    uint32_t doorbell_stride() const { return 4U << NVME_CAP_DSTRD(capabilities_); }
    bool has_version(unsigned major, unsigned minor) const { return version_ >= (major << 16 | minor << 8); }

    /// A controller reset (section 3.7.2). On return, no earlier command will move data or change the media.
    void disable();

    /// Section 3.5.1, up to the first admin command.
    void enable();

    /// Section 3.6.1. On return, the volatile write cache is empty.
    void shut_down(Duration timeout);

    /// Why an enabled controller needs a reset, or nothing.
    std::string fault() const;

    /// Returns the first dword of the result.
    uint32_t run(spec::Command command);

    /// Runs a command that returns up to a page of data. Nothing if the controller refuses it.
    template <class Data>
    std::optional<Data> try_fetch(spec::Command command) {
        static_assert(sizeof(Data) <= page_bytes);
        std::memset(data_.memory.data(), 0, page_bytes);
        command.sgl = prp(data_.address);
        if (execute(command).status()) return std::nullopt;
        return *data_.at<Data>(0);
    }

    /// Asks for that many I/O queue pairs, and returns how many there can be.
    unsigned negotiate_queues(unsigned wanted);
    void create_queues(const Rings& rings, unsigned vector);
    void delete_queues(const Rings& rings);

private:
    spec::Completion execute(spec::Command command);
    uint32_t status() const;
    Duration ready_timeout() const;

    PciDevice& device_;
    const Duration command_timeout_;
    const Quirks quirks_;
    const uint64_t capabilities_;
    const uint32_t version_;
    Rings rings_;
    DmaMemory data_;
    uint16_t last_id_ = 0;
    bool unanswered_ = false;  ///< a command may still write `data_`, so none follows before a reset
};

}  // namespace nvmeofd::storage::nvme
