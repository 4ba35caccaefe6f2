#pragma once

#include "nvmf/transport/rdma/command.hpp"
#include "nvmf/transport/rdma/handover.hpp"

namespace nvmeofd::transport {

class RdmaPollGroup;

/// The keys to a poller's buffers on one device.
struct LocalKeys {
    std::array<uint32_t, BufferPool::max_regions> regions{};
    const std::byte* zeroes = nullptr;
    uint32_t zeroes_key = 0;
};

/// A poller's half of one queue pair. It receives capsules, and sends data and responses. See handover.hpp.
class Connection final : private target::Link {
public:
    Connection(RdmaPollGroup& group, const ConnectionSetup& setup, std::shared_ptr<ReceiveRing> ring,
               const LocalKeys& keys);

    static Connection& of(const target::Queue& queue) { return static_cast<Connection&>(queue.link()); }

    // The data path, which is inline in connection_path.hpp.
    void received(Receive& receive, uint32_t bytes);
    void responses_sent(Command& last);
    void data_read(Command& command);

    /// Posts what waits: receives, and then as many sends as there is room for, with one doorbell.
    void flush() { flush_(*this); }

    /// Any completion that the above do not cover.
    void completed_unusually(rdma::FinishedWork work);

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

    /// Null once it is drained, as the listener then destroys it.
    rdma::QueuePair* queue_pair() const { return queue_pair_; }
    ReceiveRing& ring() const { return *ring_; }

private:
    enum class State : uint8_t { serving, quiescing, closing, draining, drained, destroyed };

    void discard(target::Request& request) override;
    void closed(const target::CloseReason& reason) override;
    void connected(const target::Controller& controller, const std::string& subsystem) override;
    void admitted() override;

    // Sending, which is in connection_sends.cpp.
    using Flush = void (*)(Connection&);
    static Flush flush_for(const ConnectionSetup& setup);
    template <class QueuePair, bool sends_inline>
    static void flush_with(Connection& connection);
    bool may_respond() const { return !queue_.answers.empty() && free_slots_ >= 2; }
    bool may_read() const {
        return queue_.answers.empty() && !queue_.fetches.empty() && read_credits_ && free_slots_;
    }
    ibv_sge local_data(const Command& command) const;
    bool add_data(rdma::SendBatch auto& batch, Command& command);
    void add_response(rdma::SendBatch auto& batch, Command& command, rdma::WorkId id, bool sends_inline);
    void add_responses(rdma::SendBatch auto& batch, bool sends_inline);
    void add_reads(rdma::SendBatch auto& batch);
    void add_with_segments(rdma::SendBatch auto& batch);
    void post(rdma::SendBatch auto& batch);
    void flush_unusually();
    void flush_receives();
    bool send_marker();

    void give_back_capsule(Command& command);
    void recycle(Command& command);
    Command& make_command();
    void refuse_capsule(Receive& receive, uint32_t bytes);
    void received_unusual_data(Command& command, Receive& receive, uint32_t data_bytes);
    spec::Status take_capsule_data(Command& command, Receive& receive, uint32_t data_bytes);
    spec::Status take_segments(Command& command, std::span<const std::byte> list);
    void drop_segments(Command& command);
    void discard_waiting();
    void fail(std::string why) { close({target::CloseCode::transport_error, std::move(why)}); }
    [[gnu::noinline]] void refused(const char* what, int error);
    bool all_receives_ended() const { return ring_->is_shared() ? receives_ended_ : ring_->all_completed(); }
    void advance_drain();
    void finish_drain();

    // The members that every command reads come first, to share cache lines.
    State state_ = State::serving;
    const spec::SglType invalidating_type_;  ///< matches nothing if the device cannot
    const uint32_t number_;
    uint32_t most_outstanding_;  ///< the queue's entries while it is serving, and then 0
    uint32_t outstanding_ = 0;   ///< commands whose response has not been posted
    uint32_t free_slots_;        ///< one more is kept for the drain marker
    uint32_t read_credits_;
    uint32_t segmented_ = 0;  ///< outstanding commands that have segments
    Command* free_ = nullptr;
    Fifo<storage::Io> sent_;
    rdma::QueuePair* queue_pair_;
    const Flush flush_;
    const std::shared_ptr<ReceiveRing> ring_;
    const LocalKeys& keys_;
    RdmaPollGroup& group_;
    target::PollGroup& poll_group_;

    const ConnectionSetup setup_;
    std::vector<std::unique_ptr<Command>> commands_;  ///< made as they are needed
    target::Queue queue_;

    bool sends_ended_ = false;
    bool receives_ended_ = false;  ///< of a shared receive queue; no event tells that of a queue pair's own
    bool device_lost_ = false;
    Timer drain_limit_;
};

}  // namespace nvmeofd::transport
