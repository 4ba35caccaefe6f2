#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "nvmf/auth/key.hpp"

namespace nvmeofd::tools {

/// How `probe` and `perf` reach a target. An empty string means the default.
struct TargetOptions {
    std::string address;        ///< a host, after "tcp://" for TCP; the default port is 4420
    std::string source;         ///< the local address; by default the routing table's choice
    std::string subsystem_nqn;  ///< by default, from discovery
    std::string host_nqn;       ///< by default /etc/nvme/hostnqn, else one derived from the machine
    uint32_t nsid = 0;          ///< 0 is the subsystem's first namespace
    std::optional<uint8_t> tos;
    std::string provider = "auto";  ///< auto, verbs, verbs_ex or mlx5_dv
    std::string dhchap_key_file;
    std::string dhchap_ctrl_key_file;
    std::chrono::milliseconds timeout = std::chrono::seconds(10);  ///< for each step and command
    bool json = false;

    // Only for TCP.
    bool header_digest = false;
    bool data_digest = false;
    std::string tls_key_file;
    unsigned tls_identity = 1;
    auth::Derivation tls_derivation = auth::Derivation::standard;
};

}  // namespace nvmeofd::tools
