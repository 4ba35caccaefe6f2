#include "rdma/nic.hpp"

#include <ifaddrs.h>

#include <fstream>

#include "core/address.hpp"
#include "rdma/handle.hpp"

namespace nvmeofd::rdma {

std::vector<InterfaceAddress> interface_addresses() {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first)) return {};
    const Handle<ifaddrs, freeifaddrs> owner(first);
    std::vector<InterfaceAddress> result;
    for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
        const Address address = entry->ifa_addr ? Address(*entry->ifa_addr) : Address();
        const std::string label = entry->ifa_name;  // "eth0:1" is an address of eth0
        if (!address.empty()) result.push_back({label.substr(0, label.find(':')), address.host()});
    }
    return result;
}

int numa_node_of(const std::filesystem::path& folder) {
    int node = -1;
    return !folder.empty() && std::ifstream(folder / "device/numa_node") >> node ? node : -1;
}

}  // namespace nvmeofd::rdma
