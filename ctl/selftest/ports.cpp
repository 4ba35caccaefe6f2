#include "ctl/selftest/ports.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/storage/sysfs.hpp"
#include "net/socket.hpp"
#include "rdma/event_channel.hpp"

namespace nvmeofd::selftest {
namespace {

std::string describe_link(const ibv_device& device, unsigned number, const ibv_port_attr& port) {
    std::string text = port.link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE" : "InfiniBand";
    if (device.transport_type == IBV_TRANSPORT_IWARP) text = "iWARP";
    const std::string rate = storage::sysfs::text(fmt::format("{}/ports/{}/rate", device.ibdev_path, number));
    if (!rate.empty()) text += ", " + rate;
    return text + fmt::format(", RDMA MTU {}", 128U << port.active_mtu);
}

Port read_port(ibv_context* context, unsigned number) {
    ibv_port_attr attributes{};
    if (const int code = ibv_query_port(context, number, &attributes)) {
        throw_errno(fmt::format("cannot query port {} of {}", number, context->device->name), code);
    }
    return {.device = context->device->name,
            .number = number,
            .active = attributes.state == IBV_PORT_ACTIVE,
            .link = describe_link(*context->device, number, attributes),
            .driver = rdma::identify_driver(context),
            .driver_version = storage::sysfs::text(
                fmt::format("{}/device/driver/module/version", context->device->ibdev_path))};
}

std::vector<Port> ports_without_addresses() {
    const rdma::EventChannel channel;  // its error says what a machine without RDMA lacks
    int count = 0;
    const rdma::Handle<ibv_context*, rdma_free_devices> contexts(rdma_get_devices(&count));
    std::vector<Port> ports;
    for (ibv_context* context : std::span(contexts.get(), count)) {
        const ibv_device_attr attributes = rdma::query_device(context);
        for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number)
            ports.push_back(read_port(context, number));
    }
    return ports;
}

}  // namespace

std::vector<Port> all_ports(std::vector<Address> addresses) {
    std::vector<Port> ports = ports_without_addresses();
    std::erase_if(addresses, [](const Address& address) { return address.is_link_local(); });
    std::stable_partition(addresses.begin(), addresses.end(),
                          [](const Address& address) { return !address.is_ipv6(); });
    for (const Address& address : addresses) {
        try {
            const Port found = port_with(address);
            for (Port& port : ports) {
                if (port.device == found.device && port.number == found.number && port.address.empty())
                    port = found;
            }
        } catch (const Error& error) {
            if (error.code() != ENODEV && error.code() != EADDRNOTAVAIL) throw;
        }
    }
    return ports;
}

/// Only rdma_cm knows the port behind every kind of bond and VLAN.
Port port_with(const Address& address) {
    rdma::EventChannel channel;
    rdma::ConnectionId id(channel);
    id.bind(address);
    if (!id.verbs()) {
        throw Error(
            fmt::format(
                "{} is not the address of one RDMA port (`rdma link` lists the interfaces that have one)",
                address.host()),
            ENODEV);
    }
    Port port = read_port(id.verbs(), id.get()->port_num);
    port.address = address;
    return port;
}

std::string Port::name() const {
    return transport == Transport::tcp ? "TCP at " + address.host()
                                       : fmt::format("{} port {}", device, number);
}

Address with_unused_port(const Port& port) {
    const Address& address = port.address;
    if (port.transport == Transport::tcp)
        return address.with_port(net::Socket::listen(address).local_address().port());
    rdma::EventChannel channel;
    rdma::ConnectionId id(channel);
    id.bind(address.with_port(0));
    return address.with_port(id.local_address().port());
}

}  // namespace nvmeofd::selftest
