#pragma once

#include <nvme/types.h>

#include <bit>
#include <cstdint>
#include <cstring>

/// The layouts that libnvme's <nvme/types.h> lacks. Section numbers are those of the NVMe Base
/// Specification 2.0 unless another is named.
namespace nvmeofd::spec {

static_assert(std::endian::native == std::endian::little, "wire structures are used in place");

/// An SGL descriptor's last byte: type and subtype (section 4.1.2, and the transport specifications).
enum class SglType : uint8_t {
    in_capsule = 0x01,        ///< `address` is an offset into the capsule's data
    last_segment = 0x31,      ///< the same, and what lies there is a list of descriptors
    keyed = 0x40,             ///< memory on the host
    keyed_invalidate = 0x4f,  ///< the same, and the response may invalidate the key
    transport = 0x5a,         ///< TCP: the data travels in PDUs of its own
};

struct Sgl {
    uint64_t address;
    /// In-capsule and transport: a 32-bit length. Keyed: a 24-bit length, then a 32-bit key. Last, the type.
    uint64_t rest;

    static constexpr uint32_t max_keyed_length = 0xff'ffff;

    static constexpr Sgl in_capsule(uint64_t offset, uint32_t length) {
        return {offset, length | uint64_t{static_cast<uint8_t>(SglType::in_capsule)} << 56};
    }
    static constexpr Sgl transport(uint32_t length) {
        return {0, length | uint64_t{static_cast<uint8_t>(SglType::transport)} << 56};
    }
    static constexpr Sgl keyed(uint64_t address, uint32_t length, uint32_t key,
                               SglType type = SglType::keyed) {
        return {address, (length & max_keyed_length) | uint64_t{key} << 24 |
                             uint64_t{static_cast<uint8_t>(type)} << 56};
    }

    SglType type() const { return field<SglType>(7); }
    constexpr uint32_t length() const { return static_cast<uint32_t>(rest); }
    constexpr uint32_t keyed_length() const { return rest & max_keyed_length; }
    uint32_t key() const { return field<uint32_t>(3); }

private:
    /// One load, where a shift of `rest` takes three instructions.
    template <class T>
    T field(size_t offset) const {
        T value;
        std::memcpy(&value, reinterpret_cast<const std::byte*>(&rest) + offset, sizeof value);
        return value;
    }
};

/// Command::flags.
inline constexpr uint8_t fuse_mask = 0x03;
inline constexpr uint8_t fuse_first = 0x01;
inline constexpr uint8_t fuse_second = 0x02;
inline constexpr uint8_t psdt_mask = 0xc0;
inline constexpr uint8_t psdt_sgl = 0x40;

/// Command::cdw12 of a read or write.
inline constexpr uint32_t force_unit_access = uint32_t{NVME_IO_FUA} << 16;
inline constexpr uint32_t deallocate = uint32_t{NVME_IO_DEAC} << 16;

/// A submission queue entry (section 3.3.3.1). The default is a command without data.
struct Command {
    uint8_t opcode = 0;
    uint8_t flags = psdt_sgl;
    uint16_t id = 0;
    uint32_t nsid = 0;  ///< a Fabrics command has its type in the low byte
    uint32_t cdw2 = 0;
    uint32_t cdw3 = 0;
    uint64_t metadata = 0;
    Sgl sgl = Sgl::keyed(0, 0, 0);
    uint32_t cdw10 = 0;
    uint32_t cdw11 = 0;
    uint32_t cdw12 = 0;
    uint32_t cdw13 = 0;
    uint32_t cdw14 = 0;
    uint32_t cdw15 = 0;

    constexpr bool is_fabrics() const { return opcode == nvme_admin_fabrics; }
    constexpr uint8_t fabrics_type() const { return static_cast<uint8_t>(nsid); }
    constexpr uint64_t first_block() const { return cdw10 | uint64_t{cdw11} << 32; }
    constexpr uint32_t block_count() const { return (cdw12 & 0xffff) + 1; }

    /// The low two bits of an opcode, or of a Fabrics command's type, give the data's direction.
    constexpr bool sends_data() const { return (is_fabrics() ? fabrics_type() : opcode) & 1; }
};
static_assert(sizeof(Command) == 64);

/// A status field without its phase bit: code, code type and Do Not Retry, as libnvme counts them.
using Status = uint16_t;

/// A completion queue entry (section 3.3.3.2).
struct Completion {
    uint64_t result = 0;  ///< dwords 0 and 1
    uint16_t sq_head = 0;
    uint16_t sq_id = 0;
    uint16_t command_id = 0;
    uint16_t status_and_phase = 0;

    constexpr Status status() const { return status_and_phase >> 1; }
};
static_assert(sizeof(Completion) == 16);

}  // namespace nvmeofd::spec
