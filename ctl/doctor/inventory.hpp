#pragma once

#include <set>

#include "core/storage/sysfs.hpp"
#include "ctl/doctor/machine.hpp"

/// What sysfs and rdma_cm say about RDMA devices.
namespace nvmeofd::doctor {

namespace sysfs = storage::sysfs;

/// Unlike sysfs::number(), it tells an absent file from 0, and reads -1.
std::optional<int64_t> read_number(const std::filesystem::path& file);

/// The names in a directory, sorted. Empty if it cannot be read.
std::vector<std::string> list_directory(const std::filesystem::path& directory);

struct Port {
    unsigned number = 0;
    std::string state;  ///< "ACTIVE", "DOWN", "INIT" and so on
    std::string rate;
    bool ethernet = false;
    unsigned gids = 0;
    std::set<std::string> gid_types;   ///< "RoCE v2", "IB/RoCE v1"
    std::set<std::string> interfaces;  ///< VLANs and bonds included

    bool active() const { return state == "ACTIVE"; }
};

struct Device {
    std::string name;
    bool iwarp = false;
    bool software = false;  ///< Soft-RoCE or Soft-iWARP
    int numa_node = -1;
    std::vector<Port> ports;
};

std::vector<Device> list_devices(const Machine& machine);

/// The addresses at which hosts reach a listener: those of active RDMA ports, or for TCP of any interface
/// that is up. A wildcard leaves out loopback, and link-local ones, to which a host would have to add a scope
/// of its own.
std::vector<std::string> reachable_addresses(const Machine& machine, const Endpoint& listener);

/// Whether `listener` accepts connections on `port`.
bool listens_on(const Endpoint& listener, const Port& port, const std::vector<InterfaceAddress>& addresses);

}  // namespace nvmeofd::doctor
