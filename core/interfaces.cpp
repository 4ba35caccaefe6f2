#include "core/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>

#include "core/address.hpp"
#include "core/handle.hpp"

namespace nvmeofd {

std::vector<InterfaceAddress> interface_addresses() {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first)) return {};
    const Handle<ifaddrs, freeifaddrs> owner(first);
    std::vector<InterfaceAddress> result;
    for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
        const Address address = entry->ifa_addr ? Address(*entry->ifa_addr) : Address();
        if (address.empty()) continue;
        const std::string label = entry->ifa_name;  // "eth0:1" is an address of eth0
        result.push_back(
            {label.substr(0, label.find(':')), address.host(), (entry->ifa_flags & IFF_RUNNING) != 0});
    }
    return result;
}

}  // namespace nvmeofd
