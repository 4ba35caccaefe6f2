#pragma once

#include <array>
#include <span>
#include <string>

#include "core/units.hpp"
#include "nvmf/spec/capsule.hpp"

/// The protocol data units (PDUs) of the NVMe/TCP Transport Specification. A PDU is a header, a header
/// digest, padding, data and a data digest. Only the header is always there.
namespace nvmeofd::spec::tcp {

enum class PduType : uint8_t {
    connection_request = 0,      ///< ICReq
    connection_response = 1,     ///< ICResp
    host_termination = 2,        ///< H2CTermReq
    controller_termination = 3,  ///< C2HTermReq
    command = 4,                 ///< CapsuleCmd
    response = 5,                ///< CapsuleResp
    host_data = 6,               ///< H2CData
    controller_data = 7,         ///< C2HData
    ready_to_transfer = 9,       ///< R2T
};

/// Header::flags. ICReq and ICResp name the digests with the same two bits.
inline constexpr uint8_t header_digest = 1;
inline constexpr uint8_t data_digest = 2;
inline constexpr uint8_t both_digests = header_digest | data_digest;
inline constexpr uint8_t last_pdu = 4;
inline constexpr uint8_t implies_success = 8;  ///< no response follows this C2HData

inline constexpr uint32_t digest_bytes = 4;

/// Any admin or Fabrics command may have this much data in its capsule, whatever IOCCSZ says.
inline constexpr uint32_t admin_capsule_bytes = 8 * KiB;

struct Header {
    PduType type{};
    uint8_t flags = 0;
    uint8_t header_bytes = 0;  ///< HLEN: without the digest
    uint8_t data_offset = 0;   ///< PDO: 0 if there is no data
    uint32_t bytes = 0;        ///< PLEN: of the whole PDU
};

/// ICReq and ICResp, which have no digest.
struct Initialization {
    static constexpr uint8_t largest_alignment = 31;

    Header header;
    uint16_t version = 0;
    uint8_t alignment = 0;  ///< HPDA or CPDA: received data has to start at a multiple of 4 * (this + 1)
    uint8_t digests = 0;
    uint32_t limit = 0;  ///< MAXR2T, a count less one; or MAXH2CDATA, in bytes
    std::array<uint8_t, 112> reserved{};

    static constexpr Header header_for(PduType type) { return {type, 0, 128, 0, 128}; }
};
static_assert(sizeof(Initialization) == 128);

struct CommandPdu {
    Header header;
    Command command;
};
static_assert(sizeof(CommandPdu) == 72);

struct ResponsePdu {
    Header header;
    Completion completion;
};
static_assert(sizeof(ResponsePdu) == 24);

/// H2CData, C2HData and R2T.
struct DataPdu {
    Header header;
    uint16_t command_id = 0;
    uint16_t tag = 0;  ///< TTAG, which the controller chooses; C2HData has none
    uint32_t offset = 0;
    uint32_t length = 0;
    uint32_t reserved = 0;
};
static_assert(sizeof(DataPdu) == 24);

/// FES.
enum class FatalError : uint16_t {
    invalid_field = 1,
    sequence = 2,
    header_digest = 3,
    out_of_range = 4,
    limit_exceeded = 5,
    unsupported_parameter = 6,
};

/// H2CTermReq and C2HTermReq, which have no digest. The offending header follows as their data.
struct Termination {
    static constexpr uint32_t most_data_bytes = 128;

    Header header;
    FatalError error{};
    std::array<uint16_t, 2>
        information{};  ///< FEI, a misaligned dword: the bad field's offset, or the bad digest
    std::array<uint8_t, 10> reserved{};
};
static_assert(sizeof(Termination) == 24);

/// A PDU that ends its connection.
struct Violation {
    FatalError error{};
    uint32_t information = 0;
    const char* what = "";  ///< for people

    bool operator==(const Violation&) const = default;
};

constexpr Violation bad_field(size_t offset, const char* what) {
    return {FatalError::invalid_field, static_cast<uint32_t>(offset), what};
}

/// The CRC-32C of `bytes`. For data in pieces, pass the digest of what came before.
uint32_t digest_of(std::span<const std::byte> bytes, uint32_t so_far = 0);

/// Writes a termination request to `out`, which has room for it and for `offending`. Returns its size.
size_t write_termination(std::byte* out, PduType type, const Violation& violation,
                         std::span<const std::byte> offending);

/// "a PDU out of sequence (status 2)".
std::string describe(const Termination& termination);

/// How one side frames the PDUs that it sends, as agreed in ICReq and ICResp.
struct Framing {
    uint8_t digests = 0;
    uint8_t alignment = 0;  ///< the receiver's

    /// The most that write_header() and write_termination() write.
    static constexpr size_t most_header_bytes = sizeof(Termination) + Termination::most_data_bytes;

    /// Writes all that precedes the PDU's data, and returns its size. Of the common header, `pdu` needs only
    /// the type and the flags that are not about digests.
    template <class Pdu>
    [[gnu::always_inline]] size_t write_header(std::byte* out, Pdu pdu, uint32_t data_bytes) const {
        Header& header = pdu.header;
        header.header_bytes = sizeof pdu;
        if (!digests && !alignment) [[likely]] {
            header.data_offset = data_bytes ? sizeof pdu : 0;
            header.bytes = sizeof pdu + data_bytes;
            std::memcpy(out, &pdu, sizeof pdu);
            return sizeof pdu;
        }
        std::memcpy(out, &pdu, sizeof pdu);
        return complete_header(out, data_bytes);
    }

    /// Writes what follows the data, and returns its size.
    [[gnu::always_inline]] size_t write_trailer(std::byte* out, std::span<const std::byte> data) const {
        if (!(digests & data_digest)) return 0;
        const uint32_t digest = digest_of(data);
        std::memcpy(out, &digest, sizeof digest);
        return sizeof digest;
    }

private:
    size_t complete_header(std::byte* out, uint32_t data_bytes) const;
};

/// A PDU's header, from bytes that need not be aligned.
template <class Pdu>
[[gnu::always_inline]] inline Pdu load(const std::byte* bytes) {
    Pdu pdu;
    std::memcpy(&pdu, bytes, sizeof pdu);
    return pdu;
}

}  // namespace nvmeofd::spec::tcp
