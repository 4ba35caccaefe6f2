// libibverbs: devices, asynchronous events, protection domains and memory.

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <utility>

#include "tests/sim/fabric/network.hpp"

#undef ibv_query_port
#undef ibv_reg_mr

namespace nvmeofd::sim {
namespace {

// Local and remote keys differ, so that taking one for the other shows.
constexpr uint32_t local_key_tag = 0x11;
constexpr uint32_t remote_key_tag = 0x22;
constexpr uint32_t key_index_shift = 8;

Qp* queue_pair_in(const ibv_async_event& event) {
    switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return &qp_of(event.element.qp);
    default: return nullptr;
    }
}

ibv_mr* register_memory(ibv_pd* verbs_pd, void* address, size_t length, unsigned access) {
    const Call call("ibv_reg_mr");
    Pd& pd = *static_cast<Pd*>(verbs_pd);
    if (!call.on(pd)) return null_with(EINVAL);
    if (length == 0) return null_with(violation("an empty region"));
    if ((access & IBV_ACCESS_REMOTE_WRITE) && !(access & IBV_ACCESS_LOCAL_WRITE)) {
        return null_with(violation("remote write access needs local write access"));
    }
    if ((access & IBV_ACCESS_RELAXED_ORDERING) && !pd.nic->profile.takes_relaxed_ordering)
        return null_with(EINVAL);
    if (const int code = failure(Fault::register_memory, pd.nic)) return null_with(code);

    Mr& mr = network().mrs.emplace_back();
    const auto key = static_cast<uint32_t>(network().mrs.size() << key_index_shift);
    static_cast<ibv_mr&>(mr) = {pd.context,          &pd, address, length, 0, key | local_key_tag,
                                key | remote_key_tag};
    mr.nic = pd.nic;
    mr.access = access;
    ++pd.users;
    ++network().census.memory_regions;
    network().census.registered_bytes += length;
    return &mr;
}

ibv_td* allocate_thread_domain(ibv_context* verbs, ibv_td_init_attr*) {
    const Call call("ibv_alloc_td");
    Context& context = context_of(verbs);
    if (!call.on(context)) return null_with(EINVAL);
    if (const int code = failure(Fault::create_pd, context.nic)) return null_with(code);
    Td& td = network().tds.emplace_back();
    td.context = verbs;
    td.nic = context.nic;
    ++context.users;
    ++network().census.protection_domains;
    return &td;
}

int free_thread_domain(ibv_td* td) {
    const Call call("ibv_dealloc_td");
    if (const int code = retire(call, *static_cast<Td*>(td), network().census.protection_domains))
        return code;
    --context_of(td->context).users;
    return 0;
}

ibv_pd* allocate_parent_domain(ibv_context* verbs, ibv_parent_domain_init_attr* attributes) {
    auto* const pd = static_cast<Pd*>(ibv_alloc_pd(verbs));
    if (!pd) return nullptr;
    const Call call("ibv_alloc_parent_domain");
    ++(pd->parent = static_cast<Pd*>(attributes->pd))->users;
    ++(pd->thread_domain = static_cast<Td*>(attributes->td))->users;
    return pd;
}

}  // namespace

Context& open_context(Device& device) {
    Context& opened = network().contexts.emplace_back();
    opened.nic = &device;
    opened.sz = sizeof(verbs_context);
    opened.create_qp_ex = create_extended_qp;
    if (device.profile.has_direct_verbs) {
        opened.create_cq_ex = create_extended_cq;
        opened.alloc_td = allocate_thread_domain;
        opened.dealloc_td = free_thread_domain;
        opened.alloc_parent_domain = allocate_parent_domain;
    }
    ibv_context& context = opened.context;
    context.device = &device;
    context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    context.cmd_fd = -1;
    context.async_fd = opened.signal.open();
    context.num_comp_vectors = 2;
    context.ops.poll_cq = poll_cq;
    context.ops.req_notify_cq = arm_cq;
    install_posting(context.ops);
    return opened;
}

void raise_async(Context& context, const ibv_async_event& event) {
    network().fingerprint.add(event.event_type);
    context.events.push_back(event);
    context.signal.set(true);
}

void raise_async(Qp& qp, ibv_event_type type) {
    raise_async(context_of(qp.qp_base.context), {.element = {.qp = &qp.qp_base}, .event_type = type});
}

Mr* find_mr(uint32_t key) {
    const size_t index = (key >> key_index_shift) - 1;
    if (index >= network().mrs.size() || !network().mrs[index].alive) return nullptr;
    return &network().mrs[index];
}

std::byte* translate(const ibv_pd* pd, uint32_t key, uint64_t address, uint64_t length, unsigned access) {
    const Mr* mr = find_mr(key);
    if (!mr || mr->pd != root_of(pd) || (mr->access & access) != access) return nullptr;
    // The memory that an iWARP READ fills needs remote write access, and yet goes by its local key.
    const bool local =
        !(access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)) || (access & IBV_ACCESS_LOCAL_WRITE);
    if (key != (local ? mr->lkey : mr->rkey) || (mr->invalidated && !local)) return nullptr;
    const uint64_t offset = address - reinterpret_cast<uint64_t>(mr->addr);
    if (offset > mr->length || length > mr->length - offset) return nullptr;
    return static_cast<std::byte*>(mr->addr) + offset;
}

extern "C" {

int ibv_fork_init() {
    return 0;
}

ibv_device** ibv_get_device_list(int* count) {
    const Call call("ibv_get_device_list");
    auto** list = new ibv_device* [network().devices.size() + 1] {};
    int found = 0;
    for (Device& device : network().devices) {
        if (!device.removed) list[found++] = &device;
    }
    if (count) *count = found;
    ++network().census.lists;
    return list;
}

void ibv_free_device_list(ibv_device** list) {
    const Call call("ibv_free_device_list");
    --network().census.lists;
    delete[] list;
}

const char* ibv_get_device_name(ibv_device* device) {
    return device->name;
}

int ibv_get_device_index(ibv_device* device) {
    return static_cast<Device*>(device)->index;
}

__be64 ibv_get_device_guid(ibv_device* device) {
    return std::hash<std::string_view>()(device->name);
}

ibv_context* ibv_open_device(ibv_device* device) {
    const Call call("ibv_open_device");
    if (static_cast<Device*>(device)->removed) return null_with(ENODEV);
    ++network().census.contexts;
    return &open_context(*static_cast<Device*>(device)).context;
}

int ibv_close_device(ibv_context* verbs) {
    const Call call("ibv_close_device");
    Context& context = context_of(verbs);
    if (&context == context.nic->cm_context) return minus_one_with(violation("librdmacm owns this context"));
    if (const int code = retire(call, context, network().census.contexts)) return minus_one_with(code);
    context.signal.close();
    return 0;
}

int ibv_query_device(ibv_context* verbs, ibv_device_attr* attributes) {
    const Call call("ibv_query_device");
    const Context& context = context_of(verbs);
    if (!is_alive(context)) return EINVAL;
    if (context.nic->removed) return EIO;
    const Profile& profile = context.nic->profile;
    constexpr int plenty = 1 << 16;
    *attributes = {.fw_ver = "1.2.3",
                   .node_guid = ibv_get_device_guid(context.nic),
                   .max_mr_size = ~0ULL,
                   .vendor_id = profile.vendor_id,
                   .max_qp = plenty,
                   .max_qp_wr = static_cast<int>(profile.max_qp_wr),
                   .device_cap_flags = IBV_DEVICE_MEM_MGT_EXTENSIONS,
                   .max_sge = static_cast<int>(profile.max_sge),
                   .max_sge_rd = static_cast<int>(profile.max_sge_rd),
                   .max_cq = plenty,
                   .max_cqe = static_cast<int>(profile.max_cqe),
                   .max_mr = plenty,
                   .max_pd = plenty,
                   .max_qp_rd_atom = profile.read_depth,
                   .max_qp_init_rd_atom = profile.read_depth,
                   .max_srq = profile.max_srq_wr ? plenty : 0,
                   .max_srq_wr = static_cast<int>(profile.max_srq_wr),
                   .max_srq_sge = static_cast<int>(profile.max_srq_sge),
                   .phys_port_cnt = 1};
    return 0;
}

int ibv_query_port(ibv_context* verbs, uint8_t port, _compat_ibv_port_attr* compatible) {
    const Call call("ibv_query_port");
    const Context& context = context_of(verbs);
    if (!is_alive(context) || port != 1) return EINVAL;
    if (context.nic->removed) return EIO;
    auto& attributes = *reinterpret_cast<ibv_port_attr*>(compatible);
    attributes.state = IBV_PORT_ACTIVE;
    attributes.max_mtu = IBV_MTU_4096;
    attributes.active_mtu = mtu_of(*context.nic);
    attributes.max_msg_sz = 1 << 30;
    attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
    return 0;
}

int ibv_get_async_event(ibv_context* verbs, ibv_async_event* event) {
    const Call call("ibv_get_async_event");
    Context& context = context_of(verbs);
    if (!is_alive(context)) return minus_one_with(EBADF);
    if (context.events.empty()) return minus_one_with(nothing_to_read(context.signal, context.nic));
    *event = context.events.front();
    context.events.pop_front();
    context.signal.set(!context.events.empty() || context.nic->removed);
    if (Qp* qp = queue_pair_in(*event)) qp->unacknowledged.add();
    return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
    const Call call("ibv_ack_async_event");
    Qp* qp = queue_pair_in(*event);
    if (qp && qp->unacknowledged.count-- == 0) violation("the event was acknowledged before");
}

const char* ibv_event_type_str(ibv_event_type type) {
    switch (type) {
    case IBV_EVENT_CQ_ERR: return "completion queue error";
    case IBV_EVENT_QP_REQ_ERR: return "invalid request on a queue pair";
    case IBV_EVENT_QP_ACCESS_ERR: return "access violation on a queue pair";
    case IBV_EVENT_COMM_EST: return "communication established";
    case IBV_EVENT_DEVICE_FATAL: return "fatal device error";
    case IBV_EVENT_QP_LAST_WQE_REACHED: return "last WQE reached";
    default: return "unknown";
    }
}

ibv_pd* ibv_alloc_pd(ibv_context* verbs) {
    const Call call("ibv_alloc_pd");
    Context& context = context_of(verbs);
    if (!call.on(context)) return null_with(EINVAL);
    if (const int code = failure(Fault::create_pd, context.nic)) return null_with(code);
    Pd& pd = network().pds.emplace_back();
    pd.context = verbs;
    pd.nic = context.nic;
    ++context.users;
    ++network().census.protection_domains;
    return &pd;
}

int ibv_dealloc_pd(ibv_pd* verbs) {
    const Call call("ibv_dealloc_pd");
    Pd& pd = *static_cast<Pd*>(verbs);
    if (const int code = retire(call, pd, network().census.protection_domains)) return code;
    if (pd.parent) --pd.parent->users, --pd.thread_domain->users;
    --context_of(pd.context).users;
    return 0;
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, size_t length, int access) {
    return register_memory(pd, address, length, access);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) {
    if (iova != reinterpret_cast<uint64_t>(address)) return null_with(EOPNOTSUPP);
    return register_memory(pd, address, length, access);
}

int ibv_dereg_mr(ibv_mr* mr) {
    const Call call("ibv_dereg_mr");
    if (const int code = retire(call, *static_cast<Mr*>(mr), network().census.memory_regions)) return code;
    --static_cast<Pd*>(mr->pd)->users;
    network().census.registered_bytes -= mr->length;
    return 0;
}

bool mlx5dv_is_supported(ibv_device* device) {
    return static_cast<Device*>(device)->profile.has_direct_verbs;
}

}  // extern "C"

}  // namespace nvmeofd::sim
