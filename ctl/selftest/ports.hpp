#pragma once

#include <vector>

#include "core/address.hpp"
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
};

/// Every port of every device, each with the first of `addresses` that is on it. IPv4 comes before IPv6, and
/// link-local addresses, which a port has without being in use, are passed over. All throw Error.
std::vector<Port> all_ports(std::vector<Address> addresses);

/// The port that has this address of the machine.
Port port_with(const Address& address);

/// The address with an rdma_cm port that is free now.
Address with_unused_port(const Address& address);

}  // namespace nvmeofd::selftest
