#pragma once

#include <cstdint>
#include <string>

namespace nvmeofd {

enum class Transport : uint8_t { rdma };

/// IANA's port for NVMe over Fabrics, on every transport.
inline constexpr uint16_t default_port = 4420;

struct Endpoint {
    /// A numeric address in its canonical spelling, without brackets. Link-local IPv6 ends in %scope.
    std::string address;
    uint16_t port = default_port;
    Transport transport = Transport::rdma;

    bool is_ipv6() const { return address.find(':') != std::string::npos; }
    bool is_wildcard() const { return address == "0.0.0.0" || address == "::"; }

    /// The form for discovery log entries: a scope means nothing on another machine.
    Endpoint without_scope() const { return {address.substr(0, address.find('%')), port, transport}; }

    /// "192.0.2.1:4420" or "[2001:db8::1]:4420". The state file and default listener names hold this text,
    /// so it is fixed for RDMA. Another transport needs a prefix, as it can use the same port.
    std::string text() const {
        return (is_ipv6() ? "[" + address + "]" : address) + ":" + std::to_string(port);
    }

    bool operator==(const Endpoint&) const = default;
};

}  // namespace nvmeofd
