#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace nvmeofd {

using Uuid = std::array<uint8_t, 16>;

/// Sets the version and the variant in 16 random bytes (RFC 4122, section 4.4).
Uuid version_4_uuid(Uuid bytes);

/// In lower case, with dashes.
std::string uuid_text(const Uuid& uuid);

/// The NQN of a host or a subsystem that has no naming authority (NVMe Base Specification 2.0, section 4.5).
std::string uuid_nqn(const Uuid& uuid);

}  // namespace nvmeofd
