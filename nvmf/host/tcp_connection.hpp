#pragma once

#include "net/socket.hpp"
#include "nvmf/auth/tls_session.hpp"
#include "nvmf/host/connection.hpp"
#include "nvmf/spec/pdu_reader.hpp"

namespace nvmeofd::host {

/// The socket behind one Queue. It copies all that it sends.
class TcpConnection final : public Connection, private net::Reactor::Client {
public:
    /// Starts to connect. `options` must outlive it.
    TcpConnection(Host& host, Events& events, const QueueOptions& options);
    ~TcpConnection() override;

    Path path() const override { return {.source = socket_.local_address()}; }
    void add(Request& request) override;
    bool reap() override;
    bool flush() override;

private:
    friend class spec::tcp::PduReader<spec::tcp::Sender::controller>;

    using Bytes = std::span<const std::byte>;
    enum class State { connecting, securing, initializing, established };

    /// The data of a command that has not been answered.
    struct Transfer {
        std::span<std::byte> data;  ///< empty if it is in the capsule
        uint32_t done = 0;
        uint16_t id = 0;
        bool sends = false;
        bool outstanding = false;
    };

    void ready(net::Readiness readiness) override;
    void connected();
    void initialize();
    void receive();
    void decrypt(Bytes records);
    void take(size_t placed, Bytes plain);
    Bytes take_initialization(Bytes plain);
    std::string describe_end(int error) const;

    // What the PDU reader calls.
    bool begin(const std::byte* header, uint32_t data_bytes, std::byte*& destination);
    bool end(bool intact);
    void violated(const spec::tcp::Violation& violation, Bytes header);
    void terminated(const spec::tcp::Termination& termination);

    Transfer& transfer_of(uint16_t command_id);
    void send_requested_data(const spec::tcp::DataPdu& request);
    void answer(const spec::Completion& completion);

    template <class Pdu>
    void write(const Pdu& pdu, Bytes data);

    Host& host_;
    Events& events_;
    const QueueOptions& options_;
    net::Socket socket_;
    std::optional<auth::TlsSession> tls_;
    State state_ = State::connecting;
    bool readable_ = false;
    bool writable_ = false;
    bool hung_up_ = false;

    spec::tcp::Framing framing_;
    uint32_t most_data_bytes_ = 0;     ///< in one H2CData
    std::vector<std::byte> response_;  ///< the ICResp, as far as it has come
    spec::tcp::PduReader<spec::tcp::Sender::controller> reader_;
    std::optional<spec::tcp::DataPdu> arriving_;  ///< the C2HData that is being read
    std::vector<Transfer> transfers_;             ///< by slot

    std::vector<std::byte> output_;  ///< not encrypted
    size_t output_sent_ = 0;
};

}  // namespace nvmeofd::host
