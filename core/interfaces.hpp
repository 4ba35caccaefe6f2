#pragma once

#include <string>
#include <vector>

namespace nvmeofd {

struct InterfaceAddress {
    std::string interface;
    std::string address;  ///< spelled as Endpoint spells it
    bool running = true;  ///< the interface is up and has a link
};

/// Every IPv4 and IPv6 address of this machine. Empty if they cannot be listed. It takes the kernel's network
/// lock, so it can block.
std::vector<InterfaceAddress> interface_addresses();

}  // namespace nvmeofd
