#pragma once

#include <netinet/in.h>

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace nvmeofd {

/// An IPv4 or IPv6 address with its port and, for link-local IPv6, its interface.
class Address {
public:
    Address() = default;

    /// Empty for any family but AF_INET and AF_INET6.
    explicit Address(const sockaddr& address);

    /// Reads "192.0.2.1" or "fe80::1", with no brackets, scope or port. Returns nothing for other text.
    static std::optional<Address> from_ip(const std::string& ip);

    /// Reads "192.0.2.1", "192.0.2.1:4420", "2001:db8::1", "fe80::1%eth0" or "[2001:db8::1]:4420".
    /// Throws Error, with the code ENODEV if all that is wrong is an absent interface.
    static Address parse(std::string_view text, uint16_t default_port = 0);

    /// As parse(), and takes host names too, so it may block.
    static Address look_up(std::string_view text, uint16_t default_port = 0);

    bool empty() const { return family() == AF_UNSPEC; }
    int family() const { return storage_.any.sa_family; }
    bool is_ipv6() const { return family() == AF_INET6; }
    bool is_wildcard() const;
    bool is_link_local() const;
    uint16_t port() const;
    uint32_t scope() const { return is_ipv6() ? storage_.v6.sin6_scope_id : 0; }

    Address with_port(uint16_t port) const;

    /// Changes link-local addresses only.
    Address with_scope(uint32_t interface_index) const;

    /// "192.0.2.1" or "fe80::1", without the scope, which is meaningless on another machine.
    std::string ip() const;

    /// "192.0.2.1" or "fe80::1%eth0".
    std::string host() const;

    /// "192.0.2.1:4420" or "[fe80::1%eth0]:4420".
    std::string to_string() const;

    const sockaddr* get() const { return &storage_.any; }
    socklen_t size() const { return is_ipv6() ? sizeof storage_.v6 : sizeof storage_.v4; }

    /// Throws Error if it is link-local and names no interface.
    void require_scope() const;

    std::strong_ordering operator<=>(const Address& other) const;
    bool operator==(const Address& other) const { return std::is_eq(*this <=> other); }

private:
    std::string_view ip_bytes() const;

    union {
        sockaddr_in6 v6;
        sockaddr_in v4;
        sockaddr any;
    } storage_{};
};

/// Why binding to `address` failed with the errno value `code`, with the remedy where there is one.
std::string explain_bind_error(const Address& address, int code);

}  // namespace nvmeofd
