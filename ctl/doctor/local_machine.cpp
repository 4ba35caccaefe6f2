#include <fmt/format.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <liburing.h>
#include <sys/wait.h>

#include <array>
#include <iterator>
#include <sstream>

#include "core/address.hpp"
#include "core/storage/nvme/pci_function.hpp"
#include "core/storage/open.hpp"
#include "ctl/doctor/flow_control.hpp"
#include "ctl/doctor/machine.hpp"
#include "ctl/doctor/subprocess.hpp"
#include "rdma/event_channel.hpp"
#include "rdma/handle.hpp"

namespace nvmeofd::doctor {
namespace {

/// Throws Error. It opens for reading only: closing a disk that was open for writing makes udev
/// scan it, and LVM may then activate what a host keeps there.
void try_disk(const config::Namespace& disk) {
    if (disk.type == config::NamespaceType::nvme)
        return storage::nvme::PciFunction(disk.ssd.pci_address).check_is_taken();
    const bool block = disk.type == config::NamespaceType::block;
    const storage::OpenOptions options{.read_only = true, .block_size = disk.block_size.value_or(0)};
    const storage::OpenedDisk opened =
        block ? storage::open_block_device(disk.path, options) : storage::open_file(disk.path, options);
    if (!disk.read_only && access(disk.path.c_str(), W_OK)) throw_errno("cannot write " + disk.path);

    const FileDescriptor reader(open(disk.path.c_str(), O_RDONLY | O_CLOEXEC | (block ? O_DIRECT : 0)));
    alignas(page_bytes) std::array<char, page_bytes> first_page{};
    if (!reader || read(reader.get(), first_page.data(), first_page.size()) < 0) {
        throw_errno("cannot read " + disk.path);
    }
}

/// A path on each line, and none where LVM is not installed.
std::string list_physical_volumes() {
    constexpr int command_not_found = 127;
    // With hints, LVM would skip a disk that had no label when it last looked.
    const auto [status, text] = run_system_tool(
        "pvs", R"(lvm pvs --readonly --noheadings -o pv_name --config 'devices/hints="none"')");
    const bool installed = !WIFEXITED(status) || WEXITSTATUS(status) != command_not_found;
    if (installed && geteuid() != 0) throw Error("only root can ask LVM which disks it uses");
    if (installed && status != 0 && text.empty()) throw Error("`pvs` failed");
    return text;
}

bool has_extended_verbs(ibv_context* context) {
    const rdma::Handle<ibv_pd, ibv_dealloc_pd> domain(ibv_alloc_pd(context));
    const rdma::Handle<ibv_cq, ibv_destroy_cq> completions(ibv_create_cq(context, 2, nullptr, nullptr, 0));
    if (!domain || !completions) throw_errno(fmt::format("cannot make a queue on {}", context->device->name));
    ibv_qp_init_attr_ex attributes{
        .send_cq = completions.get(),
        .recv_cq = completions.get(),
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = domain.get(),
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_READ |
                          IBV_QP_EX_WITH_RDMA_WRITE};
    const rdma::Handle<ibv_qp, ibv_destroy_qp> queue_pair(ibv_create_qp_ex(context, &attributes));
    return queue_pair && ibv_qp_to_qp_ex(queue_pair.get());
}

Capabilities query_capabilities(ibv_device* device) {
    const rdma::Handle<ibv_context, ibv_close_device> context(ibv_open_device(device));
    if (!context) throw_errno(fmt::format("cannot open {}", device->name));
    const ibv_device_attr attributes = rdma::query_device(context.get());
    Capabilities can{.shared_receive_queue = attributes.max_srq > 0,
                     .xrc = (attributes.device_cap_flags & IBV_DEVICE_XRC) != 0,
                     .extended_verbs = has_extended_verbs(context.get()),
                     .mlx5_direct_verbs = mlx5dv_is_supported(device),
                     .driver = rdma::identify_driver(context.get()),
                     .thread_domains = rdma::has_thread_domains(context.get())};
    for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number) {
        ibv_port_attr port{};
        if (ibv_query_port(context.get(), number, &port)) continue;
        can.active_mtu[number] = 256U << (port.active_mtu - IBV_MTU_256);
    }
    return can;
}

class LocalMachine : public Machine {
public:
    std::filesystem::path root() const override { return "/"; }

    std::vector<InterfaceAddress> addresses() const override { return interface_addresses(); }

    std::optional<DevicePort> rdma_port_of(const std::string& address) const override {
        try {
            rdma::EventChannel channel;
            rdma::ConnectionId id(channel);
            id.bind(Address::parse(address));
            if (id.verbs()) return DevicePort{id.verbs()->device->name, id.get()->port_num};
            return std::nullopt;
        } catch (const Error&) {
            return std::nullopt;
        }
    }

    Capabilities capabilities(const std::string& device) const override {
        int count = 0;
        const rdma::Handle<ibv_device*, ibv_free_device_list> list(ibv_get_device_list(&count));
        for (ibv_device* candidate : std::span(list.get(), count)) {
            if (candidate->name == device) return query_capabilities(candidate);
        }
        throw Error(fmt::format("the kernel has {}, but libibverbs does not find it", device));
    }

    std::optional<uint8_t> flow_controlled_priorities(const std::string& interface) const override {
        return query_flow_control(interface);
    }

    int io_uring_error() const override {
        io_uring ring{};
        const int result = io_uring_queue_init(1, &ring, 0);
        if (result == 0) io_uring_queue_exit(&ring);
        return -result;
    }

    std::optional<std::string> disk_problem(const config::Namespace& disk) const override {
        try {
            with_timeout(disk.path, disk_timeout, [&] {
                try_disk(disk);
                return std::string();
            });
            return std::nullopt;
        } catch (const Error& error) {
            return error.what();
        }
    }

    std::string stable_path(const std::string& path) const override { return storage::stable_path(path); }

    std::vector<std::string> physical_volumes() const override {
        std::istringstream lines(with_timeout("LVM", disk_timeout, list_physical_volumes));
        return {std::istream_iterator<std::string>(lines), std::istream_iterator<std::string>()};
    }
};

}  // namespace

std::unique_ptr<Machine> local_machine() {
    return std::make_unique<LocalMachine>();
}

}  // namespace nvmeofd::doctor
