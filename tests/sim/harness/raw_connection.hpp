#pragma once

#include "net/socket.hpp"
#include "nvmf/spec/tcp.hpp"
#include "tests/sim/harness/client.hpp"

namespace nvmeofd::sim {

namespace pdu = spec::tcp;

Bytes operator+(Bytes first, const Bytes& second);

/// A TCP connection of a host that sends what it pleases, and reads only when it is told to.
class RawConnection {
public:
    explicit RawConnection(World& world, unsigned host = 0, uint16_t port = default_port);

    /// Both run the world until it rests. send() returns whether the socket took everything.
    bool send(const Bytes& bytes);
    Bytes next_pdu();  ///< empty if no whole one comes

    /// Whether the target has closed it, and all that it sent has been read.
    bool ended();
    void close() { socket_ = {}; }

    /// Exchanges ICReq and ICResp, and returns the second.
    pdu::Initialization initialize(uint8_t digests = 0, uint8_t alignment = 0);

    /// Initializes it if that has not been done, and sends Connect.
    spec::Completion connect(uint16_t queue_id, uint16_t controller_id = spec::any_controller,
                             const std::string& nqn = subsystem_nqn, uint8_t attributes = 0);

    /// Whole PDUs, with the agreed digests. The SGL is set for `data` in the capsule, or else for `bytes`
    /// outside.
    Bytes capsule(spec::Command command, const Bytes& data = {}, uint32_t bytes = 0) const;
    Bytes data_for(const pdu::DataPdu& request, const Bytes& data, uint32_t offset = 0) const;

    template <class Pdu>
    Bytes framed(const Pdu& header, const Bytes& data = {}) const {
        Bytes head(pdu::Framing::most_header_bytes);
        head.resize(framing_.write_header(head.data(), header, data.size()));
        Bytes tail(pdu::digest_bytes);
        tail.resize(data.empty() ? 0 : framing_.write_trailer(tail.data(), data));
        return head + data + tail;
    }

    /// The next PDU, if it is of that type. Otherwise its header's type is that of an ICReq.
    template <class Pdu>
    Pdu expect(pdu::PduType type) {
        const Bytes bytes = next_pdu();
        const bool fits = bytes.size() >= sizeof(Pdu) && pdu::load<pdu::PduType>(bytes.data()) == type;
        return fits ? pdu::load<Pdu>(bytes.data()) : Pdu{};
    }

    /// A path error if no response comes.
    spec::Completion response();

private:
    void read_all();

    World& world_;
    unsigned host_;
    net::Socket socket_;
    pdu::Framing framing_;
    Bytes input_;
    bool initialized_ = false;
    bool ended_ = false;
};

}  // namespace nvmeofd::sim
