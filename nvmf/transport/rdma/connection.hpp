#pragma once

#include "nvmf/transport/rdma/handover.hpp"
#include "nvmf/transport/rdma/segments.hpp"

namespace nvmeofd::transport {

class Connection;
class RdmaPollGroup;

/// The low bits of a work request's id. The opcode cannot be used, as it is invalid in a failed completion.
enum WorkKind : uint64_t {
    receive_work = 0,
    response_work = 1,
    read_work = 2,
    write_work = 3,
    marker_work = 4,
    segment_write_work = 5,
    segment_read_work = 6,  ///< but for the last of a command, which is read_work
};
inline constexpr uint64_t work_kind_mask = 7;

/// The keys to a poller's buffers on one device.
struct LocalKeys {
    std::array<uint32_t, BufferPool::max_regions> regions{};
    const std::byte* zeroes = nullptr;
    uint32_t zeroes_key = 0;
};

/// A request with its work requests, which are built once.
struct Command : target::Request {
    struct alignas(page_bytes) Page {
        std::array<std::byte, spec::rdma_traits.in_capsule_bytes> bytes;
    };

    // One cache line for these and the pieces, and one for the used part of each work request.
    alignas(64) Connection* connection = nullptr;
    Receive* receive = nullptr;    ///< kept for its data
    std::unique_ptr<Page> copied;  ///< the data instead, when the ring could not spare the receive
    uint32_t send_slots = 0;
    bool reading = false;  ///< the NIC has its buffer, for an RDMA READ

    ibv_sge data_piece{};
    ibv_sge response_piece{};
    ibv_send_wr write{};  ///< chained to `response`
    ibv_send_wr response{};
    ibv_send_wr read{};

    std::unique_ptr<Segments> segments;  ///< made when first needed
    bool is_segmented() const { return segments && !segments->empty(); }
};

/// A poller's half of one queue pair. It receives capsules, and sends data and responses. See handover.hpp.
class Connection final : private target::Link {
public:
    Connection(RdmaPollGroup& group, const ConnectionSetup& setup, std::shared_ptr<ReceiveRing> ring,
               const LocalKeys& keys);

    // The data path, which is inline in connection_path.hpp.
    void received(Receive& receive, uint32_t bytes);
    void responses_sent(Command& last);
    void data_read(Command& command);
    void fetch(Command& command);
    void answer(Command& command);

    /// Posts what this turn has queued: receives, then sends with one doorbell.
    void flush();

    /// Any completion that the above do not cover.
    void completed_unusually(const ibv_wc& completion);

    void close(const target::CloseReason& reason) { queue_.close(reason); }
    bool open() const { return state_ <= State::quiescing; }

    /// Ignores commands from now on; the host sends them again after it has reconnected.
    void quiesce();
    bool quiet() const { return outstanding_ == 0 && sent_.empty(); }

    void drain(bool device_alive);
    void receives_ended();
    void device_lost();
    void destroyed();

    const ConnectionSetup& setup() const { return setup_; }
    uint32_t queue_pair_number() const { return number_; }
    ReceiveRing& ring() const { return *ring_; }

    Connection* next = nullptr;  ///< among those to flush

private:
    enum class State : uint8_t { serving, quiescing, closing, draining, drained, destroyed };

    void closed(const target::CloseReason& reason) override;
    void connected(const target::Controller& controller, const std::string& subsystem) override;
    void admitted() override;

    void needs_flush();
    void queue_response(Command& command);
    void queue_read(Command& command);
    void recycle(Command& command);
    Command& make_command();
    void refuse_capsule(Receive& receive, uint32_t bytes);
    void received_unusual_data(Command& command, Receive& receive, uint32_t data_bytes);
    spec::Status take_capsule_data(Command& command, Receive& receive, uint32_t data_bytes);
    spec::Status take_segments(Command& command, std::span<const std::byte> list);
    void drop_segments(Command& command);
    ibv_sge local_data(const Command& command) const;
    void write_segment(Command& command);
    void read_segment(Command& command);
    void fetch_unusually(Command& command);
    void answer_unusually(Command& command);
    void discard(Command& command);
    void queue_waiting();
    void fail(std::string why) { close({target::CloseCode::transport_error, std::move(why)}); }
    [[gnu::noinline]] void refused(const char* what, int error);
    void advance_drain();
    void finish_drain();

    // The members that every command reads come first, to share cache lines.
    State state_ = State::serving;
    bool flush_due_ = false;
    bool slow_path_ = false;  ///< closed, or responses wait for send slots, or a command has segments
    const bool inline_responses_;
    const spec::SglType invalidating_type_;  ///< matches nothing if the device cannot
    const uint32_t number_;
    const uint32_t entries_;
    uint32_t outstanding_ = 0;  ///< commands whose response has not been queued
    uint32_t free_slots_;       ///< one more is kept for the drain marker
    uint32_t read_credits_;
    Command* free_ = nullptr;
    Command* last_queued_ = nullptr;  ///< this turn's last response, which is signalled for all
    Fifo<storage::Io> sent_;
    rdma::QueuePair& queue_pair_;
    const std::shared_ptr<ReceiveRing> ring_;
    const LocalKeys& keys_;
    RdmaPollGroup& group_;
    target::PollGroup& poll_group_;

    Fifo<storage::Io> waiting_responses_;
    Fifo<storage::Io> waiting_reads_;
    uint32_t segmented_ = 0;  ///< outstanding commands that have segments
    const ConnectionSetup setup_;
    std::vector<std::unique_ptr<Command>> commands_;  ///< made as they are needed
    target::Queue queue_;

    ibv_sge marker_piece_{};
    ibv_send_wr marker_{};
    bool sends_ended_ = false;
    bool receives_ended_;
    Timer drain_limit_;
};

}  // namespace nvmeofd::transport
