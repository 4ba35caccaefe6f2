#pragma once

#include <vector>

#include "core/address.hpp"
#include "core/endpoint.hpp"
#include "rdma/driver.hpp"

namespace nvmeofd::selftest {

struct Port {
    std::string device;
    unsigned number = 0;
    bool active = false;
    std::string link;  ///< "RoCE, 100 Gb/sec (4X EDR), RDMA MTU 4096"
    rdma::Driver driver;
    std::string driver_version;  ///< of its kernel module; most that come with the kernel have none
    Address address;             ///< empty if it has none that can be used
    Transport transport = Transport::rdma;  ///< a TCP port has only an address

    /// "mlx5_0 port 1" or "TCP at 192.0.2.1".
    std::string name() const;
};

/// Every port of every device, each with the first of `addresses` that is on it. IPv4 comes before IPv6, and
/// link-local addresses, which a port has without being in use, are passed over. All throw Error.
std::vector<Port> all_ports(std::vector<Address> addresses);

/// The port that has this address of the machine.
Port port_with(const Address& address);

/// The port's address, with an rdma_cm or TCP port that is free now.
Address with_unused_port(const Port& port);

}  // namespace nvmeofd::selftest
