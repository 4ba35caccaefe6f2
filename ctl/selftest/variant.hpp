#pragma once

#include <array>
#include <variant>

#include "rdma/provider.hpp"

namespace nvmeofd::selftest {

enum class TcpProtection { plain, digests, tls };

/// What one trial tests: an RDMA provider, or TCP with one kind of protection.
struct Variant : std::variant<rdma::Provider, TcpProtection> {
    using variant::variant;

    bool is_tcp() const { return std::holds_alternative<TcpProtection>(*this); }
    rdma::Provider provider() const {
        return is_tcp() ? rdma::Provider::automatic : std::get<rdma::Provider>(*this);
    }
    bool has(TcpProtection protection) const {
        return is_tcp() && std::get<TcpProtection>(*this) == protection;
    }

    std::string_view name() const {
        constexpr std::array names{"plain", "digests", "tls"};
        return is_tcp() ? names.at(static_cast<size_t>(std::get<TcpProtection>(*this)))
                        : rdma::to_string(provider());
    }
};

}  // namespace nvmeofd::selftest
