#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>

#include "rdma/driver.hpp"
#include "rdma/event_channel.hpp"
#include "rdma/provider.hpp"

namespace nvmeofd::rdma {

struct DeviceLimits {
    uint32_t work_requests = 0;  ///< in a send or a receive queue
    uint32_t scatter_entries = 0;
    uint32_t completions = 0;      ///< in a completion queue
    uint32_t shared_receives = 0;  ///< in a shared receive queue; 0 if the device has none
    uint32_t completion_vectors = 0;
    ReadDepths read_depths;
    bool iwarp = false;  ///< then IBV_EVENT_QP_LAST_WQE_REACHED never comes
};

/// A copy of an asynchronous event. The original is acknowledged.
struct DeviceEvent {
    ibv_event_type type{};
    std::optional<uint32_t> qp_num;  ///< for the events that concern a queue pair
    std::optional<int> port;         ///< for those that concern a port
};

/// An RDMA device and our protection domain, kept alive by their verbs objects. Any thread may read it.
class Device {
public:
    /// The device that `id` is bound to. Throws Error, also if it cannot do the `wanted` provider.
    Device(const ConnectionId& id, Provider wanted, const DriverOptions& options = {});
    ~Device();

    ibv_context* context() const { return context_; }
    ibv_pd* protection_domain() const { return protection_domain_.get(); }
    const std::string& name() const { return name_; }
    const DeviceLimits& limits() const { return limits_; }
    const Driver& driver() const { return driver_; }

    /// The features to use, after the driver table and the overrides.
    const Features& features() const { return features_; }

    /// -1 if unknown.
    int numa_node() const { return numa_node_; }

    /// Never `automatic`.
    Provider provider() const { return provider_; }

    /// Readable while next_event() has something. After IBV_EVENT_DEVICE_FATAL it may stay readable
    /// for ever, so stop watching it then.
    int event_descriptor() const { return context_->async_fd; }
    std::optional<DeviceEvent> next_event();

    /// A driver that cannot take its resources back from a process, such as Soft-RoCE's, makes the
    /// device's removal wait for us, and may raise no event. Then only this shows it.
    bool has_left_sysfs() const;
    bool is_in_sysfs() const { return in_sysfs_; }

    /// Records that the device is being removed, so that the destructor lets the removal finish.
    void note_removal() { removed_ = true; }

private:
    void hold_open(const Address& local_address);

    EventChannel anchor_channel_;
    ConnectionId anchor_;
    ibv_context* context_;
    std::string name_;
    DeviceLimits limits_;
    Driver driver_;
    Features features_;
    int numa_node_;
    Provider provider_;
    Handle<ibv_pd, ibv_dealloc_pd> protection_domain_;
    bool in_sysfs_;
    bool removed_ = false;
};

/// Throws "cannot ACTION on DEVICE: cause", with the remedy where a low memlock limit may be it.
[[noreturn]] void throw_device_error(const Device& device, std::string_view action, int code);

}  // namespace nvmeofd::rdma
