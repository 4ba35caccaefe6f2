#include "nvmf/spec/tcp.hpp"

#include <fmt/format.h>
#include <isa-l/crc.h>

#include <algorithm>

namespace nvmeofd::spec::tcp {

/// ISA-L leaves both inversions to its caller, and does not write to the data.
uint32_t digest_of(std::span<const std::byte> bytes, uint32_t so_far) {
    auto* const data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~so_far);
}

size_t Framing::complete_header(std::byte* out, uint32_t data_bytes) const {
    auto header = load<Header>(out);
    header.flags |= digests & (data_bytes ? both_digests : header_digest);
    const uint32_t unpadded = header.header_bytes + (header.flags & header_digest ? digest_bytes : 0);
    const uint32_t unit = data_bytes ? 4 * (alignment + 1U) : 4;
    const uint32_t padded = (unpadded + unit - 1) / unit * unit;
    header.data_offset = data_bytes ? padded : 0;
    header.bytes = padded + data_bytes + (header.flags & data_digest ? digest_bytes : 0);
    std::memcpy(out, &header, sizeof header);
    if (header.flags & header_digest) {
        const uint32_t digest = digest_of({out, header.header_bytes});
        std::memcpy(out + header.header_bytes, &digest, sizeof digest);
    }
    std::fill(out + unpadded, out + padded, std::byte{});
    return padded;
}

size_t write_termination(std::byte* out, PduType type, const Violation& violation,
                         std::span<const std::byte> offending) {
    offending = offending.first(std::min<size_t>(offending.size(), Termination::most_data_bytes));
    const auto bytes = static_cast<uint32_t>(sizeof(Termination) + offending.size());
    const Termination pdu{{type, 0, sizeof pdu, 0, bytes},
                          violation.error,
                          std::bit_cast<std::array<uint16_t, 2>>(violation.information)};
    std::memcpy(out, &pdu, sizeof pdu);
    std::ranges::copy(offending, out + sizeof pdu);
    return bytes;
}

std::string describe(const Termination& termination) {
    constexpr std::array causes{"an unknown error",        "an invalid header field",
                                "a PDU out of sequence",   "a wrong header digest",
                                "a transfer out of range", "a transfer beyond the limit",
                                "an unsupported parameter"};
    const auto status = static_cast<size_t>(termination.error);
    return fmt::format("{} (status {}, information {:#x})", causes[status < causes.size() ? status : 0],
                       status, std::bit_cast<uint32_t>(termination.information));
}

}  // namespace nvmeofd::spec::tcp
