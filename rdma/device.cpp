#include "rdma/device.hpp"

#include <fmt/format.h>
#include <infiniband/mlx5dv.h>
#include <sys/resource.h>

#include <algorithm>

#include "core/file_descriptor.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "rdma/nic.hpp"

namespace nvmeofd::rdma {
namespace {

/// rdma_cm carries a depth in one byte, and librdmacm gives 255 a meaning of its own.
uint8_t connection_depth(int device_depth) {
    return static_cast<uint8_t>(std::clamp(device_depth, 0, RDMA_MAX_INIT_DEPTH - 1));
}

DeviceLimits query_limits(ibv_context* context) {
    const ibv_device_attr attributes = query_device(context);
    const auto count = [](int value) { return static_cast<uint32_t>(std::max(value, 0)); };
    return {
        .work_requests = count(attributes.max_qp_wr),
        .scatter_entries = count(attributes.max_sge),
        .completions = count(attributes.max_cqe),
        .shared_receives = attributes.max_srq > 0 ? count(attributes.max_srq_wr) : 0,
        .completion_vectors = std::max(count(context->num_comp_vectors), 1U),
        .read_depths = {.initiator = connection_depth(attributes.max_qp_init_rd_atom),
                        .responder = connection_depth(attributes.max_qp_rd_atom)},
        .iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP,
    };
}

/// `auto` never takes mlx5_direct, which has not run on a card.
Provider choose_provider(ibv_context* context, Provider wanted) {
    ibv_device* const device = context->device;
    if (wanted == Provider::verbs || wanted == Provider::verbs_ex) return wanted;
    const bool is_mlx5 = mlx5dv_is_supported(device);
    if (wanted == Provider::automatic) return is_mlx5 ? Provider::mlx5_dv : Provider::verbs;
    if (!is_mlx5) {
        throw Error(fmt::format("the provider {} needs an mlx5 device, and {} is not one: choose the "
                                "provider \"auto\" or \"verbs\"",
                                to_string(wanted), device->name),
                    EOPNOTSUPP);
    }
    if (wanted != Provider::mlx5_direct) return wanted;
    std::optional<std::string> obstacle = mlx5_direct_obstacle();
    if (!obstacle && !has_thread_domains(context))
        obstacle =
            fmt::format("the provider mlx5_direct needs a thread domain, and {} gives none", device->name);
    if (obstacle) throw Error(*obstacle + ": choose the provider \"auto\"", EOPNOTSUPP);
    return wanted;
}

ibv_context* context_of(const ConnectionId& id) {
    if (id.verbs()) return id.verbs();
    throw Error(fmt::format("{} is not on an RDMA device", id.local_address().host()), ENODEV);
}

/// librdmacm closes a removed device's context only when it next lists the devices and finds another, and the
/// removal may be waiting for that. So the context's descriptors are replaced with /dev/null, which closes
/// the kernel's files and leaves the library valid descriptors to close.
void detach_from_kernel(const ibv_context& context) {
    const FileDescriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
    if (!nothing || context.cmd_fd < 0) return;
    dup3(nothing.get(), context.cmd_fd, O_CLOEXEC);
    dup3(nothing.get(), context.async_fd, O_CLOEXEC);
}

}  // namespace

Device::Device(const ConnectionId& id, Provider wanted, const DriverOptions& options)
    : context_(context_of(id)),
      name_(context_->device->name),
      limits_(query_limits(context_)),
      driver_(identify_driver(context_, options.rdma_core)),
      features_(driver_.features(options.overrides)),
      numa_node_(numa_node_of(context_->device->ibdev_path)),
      provider_(choose_provider(context_, wanted)),
      protection_domain_(ibv_alloc_pd(context_)),
      in_sysfs_(access(context_->device->dev_path, F_OK) == 0) {
    if (!protection_domain_) throw_device_error(*this, "allocate a protection domain", errno);
    make_non_blocking(event_descriptor());
    hold_open(id.local_address());
}

Device::~Device() {
    protection_domain_.reset();
    if (anchor_ && (removed_ || has_left_sysfs())) detach_from_kernel(*context_);
}

bool Device::has_left_sysfs() const {
    return in_sysfs_ && access(context_->device->dev_path, F_OK) != 0 && errno == ENOENT;
}

/// The context is librdmacm's, which closes that of a removed device once no id is bound to it. An
/// id of our own keeps it valid until everything that we made on it is destroyed.
void Device::hold_open(const Address& local_address) {
    try {
        ConnectionId anchor(anchor_channel_);
        anchor.bind(local_address.with_port(0));
        if (anchor.verbs() == context_) anchor_ = std::move(anchor);
    } catch (const Error& error) {
        // The address has just been removed. The device is still usable through its other addresses.
        log::debug("cannot hold {} open: {}", name_, error.what());
    }
}

std::optional<DeviceEvent> Device::next_event() {
    ibv_async_event raw{};
    if (ibv_get_async_event(context_, &raw)) return std::nullopt;
    DeviceEvent event{.type = raw.event_type};
    switch (raw.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED: event.qp_num = raw.element.qp->qp_num; break;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
    case IBV_EVENT_GID_CHANGE: event.port = raw.element.port_num; break;
    default: break;
    }
    ibv_ack_async_event(&raw);
    return event;
}

void throw_device_error(const Device& device, std::string_view action, int code) {
    std::string message = fmt::format("cannot {} on {}: {}", action, device.name(), errno_text(code));
    rlimit memlock{};
    // Queues count against the limit too. A limit of zero gives EPERM.
    if ((code == ENOMEM || code == EPERM) && !getrlimit(RLIMIT_MEMLOCK, &memlock) &&
        memlock.rlim_cur != RLIM_INFINITY) {
        message += fmt::format(
            "; this process may lock only {} of memory: raise that with `ulimit -l unlimited`, or with "
            "LimitMEMLOCK=infinity in a systemd unit",
            format_bytes(memlock.rlim_cur));
    }
    throw Error(message, code);
}

}  // namespace nvmeofd::rdma
