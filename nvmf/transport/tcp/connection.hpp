#pragma once

#include "net/reactor.hpp"
#include "nvmf/spec/pdu_reader.hpp"
#include "nvmf/transport/tcp/command.hpp"
#include "nvmf/transport/tcp/messages.hpp"

namespace nvmeofd::transport::tcp {

class TcpPollGroup;

/// A poller's half of one TCP connection. It reads capsules and data, and sends R2Ts, data and responses.
///
/// It reads whatever arrives, so a host that stops reading or stalls within a PDU holds only its own
/// commands. See messages.hpp for its life.
class Connection final : private target::Link, private net::Reactor::Client {
public:
    /// The most pieces in one send.
    static constexpr size_t most_pieces = 256;

    Connection(TcpPollGroup& group, ConnectionSetup& setup);

    /// Takes the commands that came with the setup.
    void start(const ConnectionSetup& setup);

    static Connection& of(const target::Queue& queue) { return static_cast<Connection&>(queue.link()); }
    ConnectionNumber number() const { return queue_.origin().id; }

    // Receiving, which is inline in connection_input.hpp.

    /// Takes it off the readable ones. Returns whether to receive now.
    bool take_readable();
    void prepare_receive(net::Transfer& transfer, std::span<iovec, 2> pieces, std::span<std::byte> staging);
    void received(const net::Transfer& transfer);

    Connection* next = nullptr;  ///< among the readable ones

    // Sending, which is inline in connection_output.hpp.

    /// For a queue that is due. Returns whether there is something to send.
    bool prepare_send(net::Transfer& transfer, std::span<iovec, most_pieces> pieces);
    void sent(const net::Transfer& transfer);

    /// Call it once a second. It frees an idle connection's memory, and ends one whose host withholds data.
    /// Returns whether to go on calling, if nothing happens on the connection.
    bool sweep();

    void close(const target::CloseReason& reason) { queue_.close(reason); }

    /// Whether it may be destroyed, if it is not due.
    bool finished() const { return state_ == State::closed && outstanding_ == 0 && !listed_; }

    /// Sets new commands aside from now on. Those that it has still get their data and their answers.
    void quiesce();

    /// Call it often after quiesce().
    void close_if_stalled(Time now);

    /// Whether only event requests are outstanding, and no PDU is under way in either direction.
    bool quiet() const;

    /// Closes it. With `wants_saving`, a quiet one's socket stays open if the next process can resume it.
    std::optional<StoppedConnection> stop(bool wants_saving);

private:
    friend class pdu::PduReader<pdu::Sender::host>;

    /// A lingering one has closed its queue, and is left to send a termination request.
    enum class State : uint8_t { serving, quiescing, lingering, closed };

    bool open() const { return state_ <= State::quiescing; }

    void discard(target::Request& request) override;
    void closed(const target::CloseReason& reason) override;
    void connected(const target::Controller& controller, const std::string& subsystem) override;
    void admitted() override;
    void ready(net::Readiness readiness) override;

    // What the PDU reader calls.
    bool begin(const std::byte* header, uint32_t data_bytes, std::byte*& destination);
    bool end(bool intact);
    void violated(const pdu::Violation& violation, std::span<const std::byte> header);
    void terminated(const pdu::Termination& termination);

    void list_as_readable();
    void read(size_t placed, std::span<const std::byte> bytes);
    void decrypt(std::span<const std::byte> records);
    Command& take_command();
    Command& make_command();
    bool refuse_capsule(const std::byte* header, uint32_t data_bytes);
    bool begin_data(const std::byte* header, uint32_t data_bytes, std::byte*& destination);
    void end_data(Command& command, bool intact);
    void start_command(Command& command, uint32_t data_bytes);
    void start_unusual_command(Command& command, uint32_t data_bytes);
    void set_aside(Command& command, uint32_t data_bytes);
    void resume(const Resumption& resumption);

    void frame_request_for_data(Command& command);
    void frame_answer(Command& command);
    size_t gather(std::span<iovec, most_pieces> pieces, size_t most_bytes);
    void advance(size_t bytes);
    size_t encrypt(std::span<iovec, most_pieces> pieces);
    bool has_output() const { return !outgoing_.empty() || (tls_ && !tls_->output().empty()); }

    void recycle(Command& command);
    void drop(Command& command);
    void discard_waiting();
    void lose(int error);
    void close_socket();
    std::optional<SavedConnection> save();

    // The members that every command reads come first, to share cache lines.
    State state_ = State::serving;
    bool listed_ = false;  ///< among the readable ones
    bool hung_up_ = false;
    bool writable_ = true;
    bool used_ = false;   ///< since the last sweep
    bool moved_ = false;  ///< any bytes, since close_if_stalled()
    const pdu::Framing framing_;
    uint32_t outstanding_ = 0;  ///< commands whose response has not been sent, and those set aside
    uint32_t most_outstanding_;
    uint32_t most_capsule_bytes_ = pdu::admin_capsule_bytes;
    uint32_t arriving_bytes_ = 0;  ///< the data of the PDU that is being read
    Command* arriving_ = nullptr;  ///< whose PDU that is
    Command* free_ = nullptr;
    Fifo<storage::Io> outgoing_;
    size_t sent_of_first_ = 0;
    size_t offered_bytes_ = 0;  ///< in the send under way
    TcpPollGroup& group_;
    target::PollGroup& poll_group_;
    net::Socket socket_;
    std::unique_ptr<auth::TlsSession> tls_;
    pdu::PduReader<pdu::Sender::host> reader_;

    std::vector<std::unique_ptr<Command>> commands_;  ///< made as they are needed
    target::Queue queue_;

    const bool resumed_;
    bool watched_ = false;
    uint32_t awaiting_data_ = 0;  ///< commands that are asking or receiving
    Time last_moved_;
    bool stalled_ = false;
    std::vector<SavedCapsule> set_aside_;
    Timer lingering_;
};

}  // namespace nvmeofd::transport::tcp
