#include "rdma/connection_id.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <climits>

#include "rdma/event_channel.hpp"

namespace nvmeofd::rdma {
namespace {

/// librdmacm only reads the addresses that it takes without const.
sockaddr* as_argument(const Address& address) {
    return address.empty() ? nullptr : const_cast<sockaddr*>(address.get());
}

int whole_milliseconds(Duration timeout) {
    return static_cast<int>(std::clamp<int64_t>(timeout / std::chrono::milliseconds(1), 1, INT_MAX));
}

std::string explain_local_address(const Address& address, int code) {
    switch (code) {
    case EADDRINUSE:
        return "the port is in use; another target, such as the kernel's nvmet, may hold it "
               "(`rdma resource show cm_id` lists them)";
    case ENODEV:
        return fmt::format("{} is not on an RDMA device (`rdma link` lists the interfaces that have one)",
                           address.host());
    default: return explain_bind_error(address, code);
    }
}

}  // namespace

ConnectionId::ConnectionId(EventChannel& channel, void* context) {
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(channel.get(), &id, context, RDMA_PS_TCP)) throw_errno("cannot create an rdma_cm id");
    id_.reset(id);
}

void ConnectionId::bind(const Address& address) {
    address.require_scope();
    if (!rdma_bind_addr(get(), as_argument(address))) return;
    const int code = errno;
    throw Error(fmt::format("cannot use {}: {}", address.host(), explain_local_address(address, code)), code);
}

void ConnectionId::listen(const Address& address, int backlog) {
    address.require_scope();
    int on = 1;
    const auto enable = [&](int option) {
        return rdma_set_option(get(), RDMA_OPTION_ID, option, &on, sizeof on) == 0;
    };
    // REUSEADDR, because connections that an earlier listener accepted keep the port while they last.
    // AFONLY, because [::] would otherwise take the port from 0.0.0.0.
    const bool configured =
        enable(RDMA_OPTION_ID_REUSEADDR) && (!address.is_ipv6() || enable(RDMA_OPTION_ID_AFONLY));
    if (configured && rdma_bind_addr(get(), as_argument(address)) == 0 && rdma_listen(get(), backlog) == 0)
        return;
    const int code = errno;
    throw Error(
        fmt::format("cannot listen on {}: {}", address.to_string(), explain_local_address(address, code)),
        code);
}

void ConnectionId::set_type_of_service(uint8_t tos) {
    if (rdma_set_option(get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos)) {
        throw_errno("cannot set the type of service");
    }
}

void ConnectionId::resolve_address(const Address& source, const Address& destination, Duration timeout) {
    source.require_scope();
    destination.require_scope();
    if (!source.empty() && source.family() != destination.family()) {
        throw Error(fmt::format("cannot reach {} from {}: one is IPv4 and the other IPv6", destination.host(),
                                source.host()),
                    EINVAL);
    }
    if (!rdma_resolve_addr(get(), as_argument(source), as_argument(destination),
                           whole_milliseconds(timeout))) {
        return;
    }
    const int code = errno;
    throw Error(fmt::format("cannot reach {}: {}", destination.host(),
                            source.empty() ? errno_text(code) : explain_local_address(source, code)),
                code);
}

void ConnectionId::resolve_route(Duration timeout) {
    if (!rdma_resolve_route(get(), whole_milliseconds(timeout))) return;
    const int code = errno;
    // Loopback addresses get this far.
    throw Error("cannot resolve the RDMA route: " + explain_local_address(local_address(), code), code);
}

void ConnectionId::reject(std::span<const std::byte> private_data) {
    rdma_reject(get(), private_data.data(), static_cast<uint8_t>(private_data.size()));
}

void ConnectionId::notify_established() {
    rdma_notify(get(), IBV_EVENT_COMM_EST);  // fails harmlessly if the message has come meanwhile
}

std::optional<uint8_t> ConnectionId::traffic_class() const {
    if (!path()) return std::nullopt;
    return path()->traffic_class;
}

std::optional<uint32_t> ConnectionId::path_mtu_bytes() const {
    if (!path() || path()->mtu < IBV_MTU_256 || path()->mtu > IBV_MTU_4096) return std::nullopt;
    return 128U << path()->mtu;
}

}  // namespace nvmeofd::rdma
