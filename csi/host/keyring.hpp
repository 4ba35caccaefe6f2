#pragma once

#include "nvmf/auth/tls_key.hpp"

/// The kernel's keyring ".nvme", from which tlshd takes the key for each handshake.
namespace nvmeofd::csi {

/// Derives the host's key for one subsystem, and returns its serial number. Throws Error.
int32_t add_tls_key(const auth::Key& configured, const auth::TlsNames& names);

/// Those of the node for subsystems whose NQN starts with `nqn_prefix`.
void remove_tls_keys(const std::string& node, const std::string& nqn_prefix);

}  // namespace nvmeofd::csi
