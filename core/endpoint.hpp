#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace nvmeofd {

enum class Transport : uint8_t { rdma, tcp };

/// As the configuration and nvme-cli spell it.
constexpr std::string_view name_of(Transport transport) {
    return transport == Transport::tcp ? "tcp" : "rdma";
}

/// Whether a TCP listener speaks TLS.
enum class Tls : uint8_t { off, optional, required };

/// IANA's port for NVMe over Fabrics, on every transport, and the one for discovery over TCP.
inline constexpr uint16_t default_port = 4420;
inline constexpr uint16_t default_discovery_port = 8009;

struct Endpoint {
    /// A numeric address in its canonical spelling, without brackets. Link-local IPv6 ends in %scope.
    std::string address;
    uint16_t port = default_port;
    Transport transport = Transport::rdma;

    bool is_tcp() const { return transport == Transport::tcp; }
    bool is_ipv6() const { return address.find(':') != std::string::npos; }
    bool is_wildcard() const { return address == "0.0.0.0" || address == "::"; }

    /// The same port on every address of this family.
    Endpoint wildcard() const { return {is_ipv6() ? "::" : "0.0.0.0", port, transport}; }

    /// The form for discovery log entries: a scope means nothing on another machine.
    Endpoint without_scope() const { return {address.substr(0, address.find('%')), port, transport}; }

    /// "192.0.2.1:4420" or "[2001:db8::1]:4420".
    std::string address_and_port() const {
        return (is_ipv6() ? "[" + address + "]" : address) + ":" + std::to_string(port);
    }

    /// The same, after "tcp://" for TCP. The state file and default listener names hold this text, so it is
    /// fixed.
    std::string text() const { return (is_tcp() ? "tcp://" : "") + address_and_port(); }

    bool operator==(const Endpoint&) const = default;
};

/// Removes "tcp://" or "rdma://" from the front of `text`. Without either it is RDMA. Throws Error for any
/// other scheme.
Transport take_scheme(std::string_view& text);

}  // namespace nvmeofd
