#pragma once

#include <sys/types.h>

#include "config/model.hpp"
#include "csi/host/host_name.hpp"

/// The kernel's NVMe host, through /dev/nvme-fabrics and sysfs. No key is ever on a command line. All of it
/// blocks, and throws Error.
namespace nvmeofd::csi {

struct Keys {
    std::optional<auth::Key> dhchap;
    std::optional<auth::Key> dhchap_controller;
    std::optional<auth::Key> tls;
};

/// How a node reaches one volume.
struct Route {
    std::string subsystem;
    std::string uuid;
    std::string publication;
    std::vector<Endpoint> paths;
    bool read_only = false;
};

struct Device {
    std::string path;
    dev_t number = 0;

    /// Nothing if it is not a block device any more.
    static std::optional<Device> numbered(dev_t number);
    std::string subsystem() const;
    uint64_t size() const;
};

/// Connects every path that is not connected, and needs one to succeed. While a path is down, the kernel
/// queues I/O and reconnects without a limit. The device is found by its UUID, never by its name.
Device connect(const std::string& node, const Route& route, const Keys& keys);

/// Deletes the node's controllers of the volume's earlier publications, which fails their queued I/O. It has
/// to come before connect(), as the kernel would send that I/O down the new path.
void drop_earlier_publications(const std::string& node, const Route& route);

/// `nqn_prefix` is the start of a subsystem's NQN, as a volume's id does not give its random end.
std::vector<Device> devices_of(const std::string& nqn_prefix);
void disconnect(const std::string& node, const std::string& nqn_prefix);

/// Deletes a controller, such as "nvme0", if it is still trying to reach that volume. Returns whether it did.
bool stop_reconnecting(const std::string& node, const std::string& subsystem, const std::string& controller);

/// Has the kernel read the sizes again. Returns whether any path is up.
bool rescan(const std::string& node, const std::string& nqn_prefix);

}  // namespace nvmeofd::csi
