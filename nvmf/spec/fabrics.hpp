#pragma once

#include <algorithm>
#include <cstring>
#include <string_view>

#include "nvmf/spec/capsule.hpp"
#include "nvmf/spec/subsystem.hpp"

namespace nvmeofd::spec {

inline constexpr size_t max_nqn_bytes = 223;
inline constexpr uint16_t any_controller = 0xffff;
inline constexpr uint16_t admin_queue_entries = 32;

using HostId = std::array<uint8_t, 16>;

/// Connect (section 6.3), as a view of a Command: convert with std::bit_cast.
struct ConnectCommand {
    uint8_t opcode = nvme_admin_fabrics;
    uint8_t flags = psdt_sgl;
    uint16_t id = 0;
    uint8_t type = nvme_fabrics_type_connect;
    std::array<uint8_t, 19> reserved5{};
    Sgl sgl = Sgl::keyed(0, 0, 0);
    uint16_t record_format = 0;
    uint16_t queue_id = 0;
    uint16_t last_entry = 0;  ///< SQSIZE: the number of entries less one
    uint8_t attributes = 0;
    uint8_t reserved47 = 0;
    uint32_t keep_alive_ms = 0;
    std::array<uint8_t, 12> reserved52{};
};
static_assert(sizeof(ConnectCommand) == sizeof(Command));

inline constexpr uint8_t connect_without_flow_control = 1 << 2;  ///< ConnectCommand::attributes
inline constexpr uint32_t connect_error_in_data = 1 << 16;       ///< in a refusal's result
inline constexpr uint32_t connect_needs_authentication = 1 << 17;

/// Property Get and Set have the size in cdw10, the offset in cdw11 and the value in cdw12.
inline constexpr uint32_t property_is_64_bits = 1;

/// Controller Configuration and Controller Status (sections 3.1.3.5 and 3.1.3.6).
inline constexpr uint32_t cc_enable = 1;
inline constexpr uint32_t cc_shutdown_mask = 3 << 14;
inline constexpr uint32_t cc_shutdown_normal = 1 << 14;
inline constexpr uint32_t cc_standard_entry_sizes = 6 << 16 | 4 << 20;
inline constexpr uint32_t csts_ready = 1;
inline constexpr uint32_t csts_fatal = 2;
inline constexpr uint32_t csts_shutdown_mask = 3 << 2;
inline constexpr uint32_t csts_shutdown_occurring = 1 << 2;
inline constexpr uint32_t csts_shutdown_complete = 2 << 2;

/// Authentication Send and Receive (sections 6.1 and 6.2): cdw10 names DH-HMAC-CHAP's protocol, and
/// cdw11 is the length.
inline constexpr uint32_t authentication_protocol = 0xe9U << 24 | 1 << 16 | 1 << 8;

/// A text field that ends at its first NUL, or at its end.
template <size_t size>
std::string_view text_of(const char (&field)[size]) {
    return {field, strnlen(field, size)};
}

template <size_t size>
void set_text(char (&field)[size], std::string_view text, char padding = '\0') {
    std::fill(field + text.copy(field, size), field + size, padding);
}

}  // namespace nvmeofd::spec
