#pragma once

#include <filesystem>
#include <string>
#include <vector>

/// What the kernel says about this machine's network devices, with or without RDMA.
namespace nvmeofd::rdma {

struct InterfaceAddress {
    std::string interface;
    std::string address;  ///< spelled as Endpoint spells it
};

/// Every IPv4 and IPv6 address. Empty if they cannot be listed.
std::vector<InterfaceAddress> interface_addresses();

/// `folder` is in /sys/class/infiniband or /sys/class/net. -1 if unknown.
int numa_node_of(const std::filesystem::path& folder);

}  // namespace nvmeofd::rdma
