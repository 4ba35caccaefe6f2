#include "core/address.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <net/if.h>
#include <netdb.h>

#include <array>
#include <charconv>
#include <cstring>
#include <tuple>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/text.hpp"

namespace nvmeofd {
namespace {

struct HostAndPort {
    std::string host;
    uint16_t port;
};

template <class Number>
std::optional<Number> whole_number(std::string_view text) {
    Number value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return value;
}

[[noreturn]] void throw_not_an_address(std::string_view text) {
    throw Error(fmt::format("{} is not an IP address: write it like 192.0.2.1, 192.0.2.1:4420 or "
                            "[2001:db8::1]:4420",
                            quote(text)),
                EINVAL);
}

HostAndPort split_port(std::string_view text, uint16_t default_port) {
    if (text.empty() || text.find('\0') != std::string_view::npos) throw_not_an_address(text);
    std::string_view host = text;
    std::string_view rest;
    if (text.front() == '[') {
        const size_t end = text.find(']');
        if (end == std::string_view::npos) throw_not_an_address(text);
        host = text.substr(1, end - 1);
        rest = text.substr(end + 1);
    } else if (const size_t colon = text.find(':');
               colon != std::string_view::npos && colon == text.rfind(':')) {
        host = text.substr(0, colon);
        rest = text.substr(colon);
    }
    if (rest.empty()) return {std::string(host), default_port};
    const std::optional<uint16_t> port = whole_number<uint16_t>(rest.substr(1));
    if (rest.front() != ':' || !port) {
        throw Error(fmt::format("the port in {} is not a number up to 65535", quote(text)), EINVAL);
    }
    return {std::string(host), *port};
}

uint32_t interface_index(const std::string& name) {
    if (const std::optional<uint32_t> number = whole_number<uint32_t>(name)) return *number;
    if (const uint32_t index = if_nametoindex(name.c_str())) return index;
    throw Error(fmt::format("there is no network interface {}: `ip link` lists them", quote(name)), ENODEV);
}

std::optional<Address> numeric_address(const std::string& host) {
    const size_t percent = host.find('%');
    const std::optional<Address> address = Address::from_ip(host.substr(0, percent));
    if (percent == std::string::npos) return address;
    if (!address || !address->is_ipv6()) return std::nullopt;
    return address->with_scope(interface_index(host.substr(percent + 1)));
}

}  // namespace

Address::Address(const sockaddr& address) {
    // Copied as bytes, because the caller's object is not really a sockaddr.
    const void* const bytes = &address;
    sa_family_t given = AF_UNSPEC;
    std::memcpy(&given, bytes, sizeof given);
    if (given == AF_INET) std::memcpy(&storage_.v4, bytes, sizeof storage_.v4);
    if (given != AF_INET6) return;
    std::memcpy(&storage_.v6, bytes, sizeof storage_.v6);
    // The kernel sets the scope of global addresses too, which would make equal addresses compare unequal.
    if (!is_link_local()) storage_.v6.sin6_scope_id = 0;
}

std::optional<Address> Address::from_ip(const std::string& ip) {
    if (ip.find('\0') != std::string::npos) return std::nullopt;
    Address v4;
    v4.storage_.v4 = {.sin_family = AF_INET};
    if (inet_pton(AF_INET, ip.c_str(), &v4.storage_.v4.sin_addr) == 1) return v4;
    sockaddr_in6 v6{.sin6_family = AF_INET6};
    if (inet_pton(AF_INET6, ip.c_str(), &v6.sin6_addr) == 1) return Address(reinterpret_cast<sockaddr&>(v6));
    return std::nullopt;
}

Address Address::parse(std::string_view text, uint16_t default_port) {
    const HostAndPort parts = split_port(text, default_port);
    const std::optional<Address> address = numeric_address(parts.host);
    if (!address) throw_not_an_address(text);
    return address->with_port(parts.port);
}

Address Address::look_up(std::string_view text, uint16_t default_port) {
    const HostAndPort parts = split_port(text, default_port);
    if (const std::optional<Address> address = numeric_address(parts.host)) {
        return address->with_port(parts.port);
    }
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(parts.host.c_str(), nullptr, &hints, &found)) {
        throw Error(fmt::format("{} is neither an IP address nor a known host: {}", quote(parts.host),
                                gai_strerror(error)));
    }
    const Handle<addrinfo, freeaddrinfo> owner(found);
    return Address(*found->ai_addr).with_port(parts.port);
}

std::string_view Address::ip_bytes() const {
    if (is_ipv6()) return {reinterpret_cast<const char*>(&storage_.v6.sin6_addr), sizeof(in6_addr)};
    return {reinterpret_cast<const char*>(&storage_.v4.sin_addr), sizeof(in_addr)};
}

bool Address::is_wildcard() const {
    return !empty() && ip_bytes().find_first_not_of('\0') == std::string_view::npos;
}

bool Address::is_link_local() const {
    return is_ipv6() && IN6_IS_ADDR_LINKLOCAL(&storage_.v6.sin6_addr);
}

void Address::require_scope() const {
    if (!is_link_local() || scope()) return;
    throw Error(fmt::format("{0} is link-local: name its interface, as in {0}%eth0", ip()), EINVAL);
}

uint16_t Address::port() const {
    return ntohs(is_ipv6() ? storage_.v6.sin6_port : storage_.v4.sin_port);
}

Address Address::with_port(uint16_t port) const {
    Address changed = *this;
    (is_ipv6() ? changed.storage_.v6.sin6_port : changed.storage_.v4.sin_port) = htons(port);
    return changed;
}

Address Address::with_scope(uint32_t interface_index) const {
    Address changed = *this;
    if (is_link_local()) changed.storage_.v6.sin6_scope_id = interface_index;
    return changed;
}

std::string Address::ip() const {
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (!empty()) inet_ntop(family(), ip_bytes().data(), text.data(), text.size());
    return text.data();
}

std::string Address::host() const {
    if (!scope()) return ip();
    std::array<char, IF_NAMESIZE> name{};
    if (!if_indextoname(scope(), name.data())) return fmt::format("{}%{}", ip(), scope());
    return fmt::format("{}%{}", ip(), name.data());
}

std::string Address::to_string() const {
    if (empty()) return "(no address)";
    return is_ipv6() ? fmt::format("[{}]:{}", host(), port()) : fmt::format("{}:{}", host(), port());
}

std::strong_ordering Address::operator<=>(const Address& other) const {
    const auto key = [](const Address& address) {
        return std::tuple(address.family(), address.ip_bytes(), address.scope(), address.port());
    };
    return key(*this) <=> key(other);
}

std::string explain_bind_error(const Address& address, int code) {
    if (code == EACCES) return "ports below 1024 need the capability CAP_NET_BIND_SERVICE";
    if (code != EADDRNOTAVAIL) return errno_text(code);
    return fmt::format("no interface of this machine has the address {} (`ip address` lists them)",
                       address.host());
}

}  // namespace nvmeofd
