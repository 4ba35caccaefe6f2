#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/model.hpp"
#include "core/interfaces.hpp"
#include "rdma/driver.hpp"

namespace nvmeofd::doctor {

struct Capabilities {
    bool shared_receive_queue = false;
    bool xrc = false;
    bool extended_verbs = false;  ///< ibv_wr_*, with every operation that we post
    bool mlx5_direct_verbs = false;
    std::map<unsigned, unsigned> active_mtu;  ///< bytes, by port
    rdma::Driver driver;
    bool thread_domains = false;

    bool supports(rdma::Provider provider) const {
        switch (provider) {
        case rdma::Provider::verbs_ex: return extended_verbs;
        case rdma::Provider::mlx5_dv: return mlx5_direct_verbs;
        case rdma::Provider::mlx5_direct:
            return mlx5_direct_verbs && thread_domains && !rdma::mlx5_direct_obstacle();
        default: return true;
        }
    }
};

struct DevicePort {
    std::string device;
    unsigned number = 0;
};

/// What the checks can learn about a machine. Nothing here changes it, or waits long for a disk.
class Machine {
public:
    virtual ~Machine() = default;

    /// The directory that holds sys/, proc/, dev/ and etc/.
    virtual std::filesystem::path root() const = 0;

    virtual std::vector<InterfaceAddress> addresses() const = 0;

    /// The port that rdma_cm binds an address to. Nothing if it has none, or cannot be asked.
    virtual std::optional<DevicePort> rdma_port_of(const std::string& address) const = 0;

    /// Throws Error if the device cannot be opened.
    virtual Capabilities capabilities(const std::string& device) const = 0;

    /// A bit for each priority that has flow control. Nothing if the interface does not report it.
    virtual std::optional<uint8_t> flow_controlled_priorities(const std::string& interface) const = 0;

    /// Why a ring cannot be made, as an errno value, or 0.
    virtual int io_uring_error() const = 0;

    /// Why the daemon could not serve this disk, with the remedy. Nothing if it could.
    virtual std::optional<std::string> disk_problem(const config::Namespace& disk) const = 0;

    /// See storage::stable_path().
    virtual std::string stable_path(const std::string& path) const = 0;

    /// The devices that this machine's LVM takes for its own physical volumes. Throws Error.
    virtual std::vector<std::string> physical_volumes() const = 0;
};

std::unique_ptr<Machine> local_machine();

}  // namespace nvmeofd::doctor
