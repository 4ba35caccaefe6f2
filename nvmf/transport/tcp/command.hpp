#pragma once

#include "nvmf/spec/tcp.hpp"
#include "nvmf/target/request.hpp"
#include "nvmf/transport/tcp/capsule_pages.hpp"

namespace nvmeofd::transport::tcp {

namespace pdu = spec::tcp;

/// A request on a TCP connection, with the PDUs that are being sent for it.
struct Command : target::Request {
    enum class Stage : uint8_t {
        other,
        asking,     ///< its R2T has not been sent in full
        receiving,  ///< the host may send H2CData for it
    };

    uint16_t tag = 0;  ///< its index among the connection's commands, and so its TTAG
    Stage stage = Stage::other;
    bool corrupt = false;   ///< some of its data had a wrong digest
    uint8_t sweeps = 0;     ///< since it asked for its data
    uint32_t received = 0;  ///< of `transfer`, while it is receiving
    CapsulePages::Pages pages;

    // What it sends is `head`, then so much of its buffer, then `tail`.
    uint8_t head_bytes = 0;
    uint8_t tail_bytes = 0;
    uint32_t data_bytes = 0;
    std::array<std::byte, pdu::digest_bytes + sizeof(pdu::ResponsePdu) + pdu::digest_bytes> tail;
    std::array<std::byte, pdu::Framing::most_header_bytes> head;

    size_t output_bytes() const { return head_bytes + data_bytes + tail_bytes; }
};

}  // namespace nvmeofd::transport::tcp
