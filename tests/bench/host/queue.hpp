#pragma once

#include <array>
#include <optional>
#include <vector>

#include "tests/bench/host/workload.hpp"

namespace bench {

using Command = std::array<uint8_t, 64>;
using Response = std::array<std::byte, 16>;

/// Of a connection request, in 16-bit words, and padded as InfiniBand does.
using PrivateData = std::array<uint16_t, 28>;

struct Capsule {
    const Command& command;
    uint32_t bytes;  ///< with its in-capsule data
    Bytes data;      ///< empty where that is only counted

    /// Fills one piece of a receive buffer, which starts `offset` bytes into the capsule.
    void copy_to(Bytes piece, size_t offset) const;
};

/// What the admin queue learns.
struct Controller {
    uint16_t id = 0xffff;
    uint32_t capsule_data_bytes = 0;
    uint32_t block_shift = 0;
    uint64_t positions = 0;  ///< of a transfer in namespace 1; a power of two

    PrivateData connection_request(uint16_t queue_id) const;

    /// Whether the host is still writing the whole namespace.
    bool prefilling() const;
};

/// One queue of the NVMe host: it builds commands, owns their buffers and checks their responses. Only
/// one thread at a time may use it. I/O payloads are counted and not copied, unless they are verified.
class HostQueue {
public:
    static constexpr uint16_t io_entries = 128;
    static constexpr uint16_t admin_entries = 32;

    HostQueue(Controller& controller, uint16_t id);

    uint16_t id() const { return id_; }

    /// For the admin queue, this means that the I/O queues can connect.
    bool connected() const { return step_ >= Step::idle; }

    bool has_capsule() const { return sent_ != queued_; }
    Capsule next_capsule();
    void transfer(uint32_t key, uint64_t address, Bytes local, bool target_reads);

    /// Returns the status. A command that failed is not followed by another.
    [[nodiscard]] uint16_t take_response(const Response& response, std::optional<uint32_t> invalidated);

private:
    enum class Step { connect, enable, await_ready, identify, identify_namespace, set_queues, idle, io };

    struct Slot {
        bool outstanding = false;
        bool writing = false;
        uint32_t key = 0;  ///< 0 without a remote buffer
        uint32_t bytes = 0;
        uint32_t bytes_due = 0;
        uint32_t writes = 0;
        uint64_t position = 0;
        std::vector<std::byte> data;
    };

    void queue(uint16_t slot) { unsent_[queued_++ % io_entries] = slot; }
    void offer_buffer(uint16_t index, uint32_t bytes);
    void build_setup();
    void choose_transfer(Slot& slot);
    void choose_verified_transfer(Slot& slot, uint16_t index);
    uint32_t build_io(uint16_t index);
    void finish_verified_transfer(Slot& slot);
    uint16_t advance_setup(uint32_t result);
    bool learn_namespace(const std::byte* page);
    void start_io();

    const Workload& wanted_ = workload();
    Controller& controller_;
    const uint16_t id_;
    Step step_ = Step::connect;
    Command command_{};
    std::array<Slot, io_entries> slots_;
    std::array<uint16_t, io_entries> unsent_{};
    uint32_t queued_ = 0, sent_ = 0;
    uint64_t random_;
};

}  // namespace bench
