#include "tests/bench/soft_connectx/uverbs.hpp"

#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include <bit>

#include "tests/bench/soft_connectx/card.hpp"
#include "tests/bench/soft_connectx/transitions.hpp"

namespace bench::soft_connectx {
namespace {

/// A command and its response are each the core's structure followed by the driver's.
struct Call {
    int descriptor;
    std::span<const std::byte> in;
    Bytes out;

    template <class T>
    T read() {
        T value{};
        const size_t bytes = std::min(sizeof value, in.size());
        std::memcpy(&value, in.data(), bytes);
        in = in.subspan(bytes);
        return value;
    }

    template <class T>
    int reply(const T& value) {
        const size_t bytes = std::min(sizeof value, out.size());
        std::copy_n(reinterpret_cast<const std::byte*>(&value), bytes, out.begin());
        out = out.subspan(bytes);
        return 0;
    }
};

/// The event files by the descriptor that the target knows: a context's, or a completion channel's.
std::map<int, std::shared_ptr<EventFile>>& event_files() {
    static auto& files = *new std::map<int, std::shared_ptr<EventFile>>;
    return files;
}

uint32_t next_handle = 1;
int context_descriptor = -1;

template <class T>
T& find(std::map<uint32_t, T>& objects, uint32_t handle) {
    const auto found = objects.find(handle);
    if (found == objects.end()) fail("a command names an unknown object", handle);
    return found->second;
}

QueuePair& find_queue_pair(uint32_t handle) {
    QueuePair* const pair = card().find_queue_pair(handle);
    if (!pair) fail("a command names an unknown queue pair", handle);
    return *pair;
}

/// The kernel would answer EBUSY, which destructors ignore.
void require_unused(uint32_t users, const char* complaint) {
    if (users) fail(complaint, users);
}

// The device

int get_context(Call& call) {
    const auto events = std::make_shared<EventFile>(sizeof(ib_uverbs_async_event_desc));
    event_files()[context_descriptor = call.descriptor] = events;
    call.reply(ib_uverbs_get_context_resp{.async_fd = uint32_t(events->descriptor()), .num_comp_vectors = 8});
    // Without static registers (tot_bfregs), libmlx5 asks for pages one by one, as on Linux 5.7 and later.
    return call.reply(mlx5_ib_alloc_ucontext_resp{.qp_tab_size = 1 << 17,
                                                  .bf_reg_size = limits::blue_flame_bytes,
                                                  .cache_line_size = 64,
                                                  .max_sq_desc_sz = limits::send_entry_bytes,
                                                  .max_rq_desc_sz = limits::receive_entry_bytes,
                                                  .max_send_wqebb = limits::queue_entries,
                                                  .max_recv_wr = limits::queue_entries,
                                                  .max_srq_recv_wr = limits::queue_entries,
                                                  .num_ports = 1,
                                                  .comp_mask = MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_ECE,
                                                  .response_length = sizeof(mlx5_ib_alloc_ucontext_resp),
                                                  .cqe_version = 1,
                                                  .log_uar_size = 12,
                                                  .num_uars_per_page = 1});
}

int query_device(Call& call) {
    return call.reply(ib_uverbs_query_device_resp{.max_mr_size = ~0ULL,
                                                  .page_size_cap = ~0xfffULL,
                                                  .vendor_id = 0x02c9,
                                                  .vendor_part_id = 4125,
                                                  .max_qp = 1 << 17,
                                                  .max_qp_wr = limits::queue_entries,
                                                  .device_cap_flags = IBV_DEVICE_MEM_MGT_EXTENSIONS,
                                                  .max_sge = 30,
                                                  .max_sge_rd = 30,
                                                  .max_cq = 1 << 24,
                                                  .max_cqe = limits::completions,
                                                  .max_mr = 1 << 24,
                                                  .max_pd = 1 << 23,
                                                  .max_qp_rd_atom = limits::read_depth,
                                                  .max_qp_init_rd_atom = limits::read_depth,
                                                  .max_srq = settings().shared_receives ? 1U << 23 : 0,
                                                  .max_srq_wr = limits::queue_entries - 1,
                                                  .max_srq_sge = 31,
                                                  .max_pkeys = 1,
                                                  .phys_port_cnt = 1});
}

int query_port(Call& call) {
    return call.reply(ib_uverbs_query_port_resp{.max_msg_sz = 1 << 30,
                                                .pkey_tbl_len = 1,
                                                .state = IBV_PORT_ACTIVE,
                                                .max_mtu = IBV_MTU_4096,
                                                .active_mtu = IBV_MTU_4096,
                                                .active_width = 2,
                                                .active_speed = 32,
                                                .phys_state = 5,
                                                .link_layer = IBV_LINK_LAYER_ETHERNET,
                                                .flags = IBV_QPF_GRH_REQUIRED});
}

// Memory

int allocate_domain(Call& call) {
    const uint32_t handle = next_handle++;
    card().domain_users[handle] = 0;
    call.reply(ib_uverbs_alloc_pd_resp{.pd_handle = handle});
    return call.reply(mlx5_ib_alloc_pd_resp{.pdn = handle});
}

int free_domain(Call& call) {
    const uint32_t handle = call.read<ib_uverbs_dealloc_pd>().pd_handle;
    require_unused(find(card().domain_users, handle), "a protection domain is freed while in use");
    card().domain_users.erase(handle);
    return 0;
}

int register_memory(Call& call) {
    const auto core = call.read<ib_uverbs_reg_mr>();
    const bool writable = core.access_flags & IBV_ACCESS_LOCAL_WRITE;
    if (!core.length || (core.access_flags & IBV_ACCESS_REMOTE_WRITE && !writable)) return EINVAL;
    ++find(card().domain_users, core.pd_handle);
    const uint32_t key = card().keys.add({core.pd_handle, core.start, core.hca_va, core.length, writable});
    return call.reply(ib_uverbs_reg_mr_resp{.mr_handle = key, .lkey = key, .rkey = key});
}

int deregister_memory(Call& call) {
    MemoryKeys::Region* const region = card().keys.find(call.read<ib_uverbs_dereg_mr>().mr_handle);
    if (!region) fail("an unknown region is deregistered");
    region->live = false;
    --find(card().domain_users, region->domain);
    return 0;
}

// Completion queues

int create_channel(Call& call) {
    const auto channel = std::make_shared<EventFile>(sizeof(ib_uverbs_comp_event_desc));
    event_files()[channel->descriptor()] = channel;
    note_completion_channel(channel->descriptor());
    return call.reply(ib_uverbs_create_comp_channel_resp{.fd = uint32_t(channel->descriptor())});
}

int create_completion_queue(Call& call) {
    const auto core = call.read<ib_uverbs_create_cq>();
    const auto driver = call.read<mlx5_ib_create_cq>();
    if (core.cqe > limits::completions || driver.cqe_comp_en) return EINVAL;
    const uint32_t handle = next_handle++, entries = std::bit_ceil(core.cqe + 1);
    card().completion_queues[handle] = {
        .user_handle = core.user_handle,
        .ring = reinterpret_cast<std::byte*>(driver.buf_addr),
        .record = reinterpret_cast<uint32_t*>(driver.db_addr),
        .entries = entries,
        .stride = driver.cqe_size,
        .doorbell_page = driver.uar_page_index,
        .channel = core.comp_channel < 0 ? nullptr : event_files().at(core.comp_channel)};
    call.reply(ib_uverbs_create_cq_resp{.cq_handle = handle, .cqe = entries - 1});
    return call.reply(mlx5_ib_create_cq_resp{.cqn = handle});
}

int resize_completion_queue(Call& call) {
    const auto core = call.read<ib_uverbs_resize_cq>();
    const auto driver = call.read<mlx5_ib_resize_cq>();
    CompletionQueue& queue = find(card().completion_queues, core.cq_handle);
    if (core.cqe > limits::completions || core.cqe < queue.unconsumed()) return EINVAL;
    queue.resize(reinterpret_cast<std::byte*>(driver.buf_addr), std::bit_ceil(core.cqe + 1));
    return call.reply(ib_uverbs_resize_cq_resp{.cqe = queue.entries - 1});
}

int destroy_completion_queue(Call& call) {
    const uint32_t handle = call.read<ib_uverbs_destroy_cq>().cq_handle;
    const CompletionQueue& queue = find(card().completion_queues, handle);
    require_unused(queue.users, "a completion queue is destroyed while in use");
    const uint32_t read = queue.channel ? queue.events - queue.channel->withdraw(queue.user_handle) : 0;
    card().completion_queues.erase(handle);
    return call.reply(ib_uverbs_destroy_cq_resp{.comp_events_reported = read});
}

// Shared receive queues

int create_shared_receives(Call& call) {
    const auto core = call.read<ib_uverbs_create_srq>();
    const auto driver = call.read<mlx5_ib_create_srq>();
    if (core.max_wr >= limits::queue_entries) return EINVAL;
    ++find(card().domain_users, core.pd_handle);
    const uint32_t handle = next_handle++, entries = std::bit_ceil(core.max_wr + 1);
    card().shared_receive_queues[handle] = {.ring = reinterpret_cast<std::byte*>(driver.buf_addr),
                                            .record = reinterpret_cast<uint32_t*>(driver.db_addr),
                                            .entries = entries,
                                            .stride = std::max(32U, std::bit_ceil(16 + 16 * core.max_sge)),
                                            .domain = core.pd_handle,
                                            .shared = true};
    call.reply(
        ib_uverbs_create_srq_resp{.srq_handle = handle, .max_wr = entries - 1, .max_sge = core.max_sge});
    return call.reply(mlx5_ib_create_srq_resp{.srqn = handle});
}

int destroy_shared_receives(Call& call) {
    const uint32_t handle = call.read<ib_uverbs_destroy_srq>().srq_handle;
    const ReceiveQueue& queue = find(card().shared_receive_queues, handle);
    require_unused(queue.users, "a shared receive queue is destroyed while in use");
    --find(card().domain_users, queue.domain);
    card().shared_receive_queues.erase(handle);
    return call.reply(ib_uverbs_destroy_srq_resp{});
}

// Queue pairs

void count_uses(const QueuePair& pair, int change) {
    find(card().domain_users, pair.domain) += change;
    pair.send_completions->users += change;
    pair.receive_completions->users += change;
    if (pair.shared_receives) pair.shared_receives->users += change;
}

/// The lowest free number is taken, so that numbers come back as soon as they can.
int create_queue_pair(Call& call) {
    const auto core = call.read<ib_uverbs_create_qp>();
    const auto driver = call.read<mlx5_ib_create_qp>();
    if (core.qp_type != IBV_QPT_RC || driver.flags & MLX5_QP_FLAG_SIGNATURE) return EOPNOTSUPP;
    if (!std::has_single_bit(driver.sq_wqe_count) || driver.sq_wqe_count > limits::queue_entries)
        return EINVAL;

    auto& pairs = card().queue_pairs;
    const size_t index = std::find(pairs.begin(), pairs.end(), nullptr) - pairs.begin();
    if (index == pairs.size()) pairs.emplace_back();
    auto* const buffer = reinterpret_cast<std::byte*>(driver.buf_addr);  // receives first, then sends
    const auto* const records = reinterpret_cast<uint32_t*>(driver.db_addr);
    pairs[index] = std::make_unique<QueuePair>(QueuePair{
        .user_handle = core.user_handle,
        .number = uint32_t(Card::first_queue_pair + index),
        .user_index = driver.uidx,
        .domain = core.pd_handle,
        .doorbell_page = driver.bfreg_index,
        .scatters_to_completions = (driver.flags & MLX5_QP_FLAG_SCATTER_CQE) != 0,
        .send_ring = buffer + (driver.rq_wqe_count << driver.rq_wqe_shift),
        .send_blocks = driver.sq_wqe_count,
        .send_record = records + MLX5_SND_DBR,
        .send_completions = &find(card().completion_queues, core.send_cq_handle),
        .receive_completions = &find(card().completion_queues, core.recv_cq_handle),
        .own_receives = {buffer, records + MLX5_RCV_DBR, driver.rq_wqe_count, 1U << driver.rq_wqe_shift,
                         core.pd_handle},
        .shared_receives = core.is_srq ? &find(card().shared_receive_queues, core.srq_handle) : nullptr,
        .async_events = event_files().at(call.descriptor)});
    count_uses(*pairs[index], +1);
    call.reply(ib_uverbs_create_qp_resp{pairs[index]->number, pairs[index]->number, core.max_send_wr,
                                        core.max_recv_wr, core.max_send_sge, core.max_recv_sge,
                                        core.max_inline_data});
    return call.reply(mlx5_ib_create_qp_resp{.ece_options = driver.ece_options});
}

int modify_queue_pair(const ib_uverbs_modify_qp& core) {
    QueuePair& pair = find_queue_pair(core.qp_handle);
    const auto next = core.attr_mask & IBV_QP_STATE ? ibv_qp_state(core.qp_state) : pair.state;
    if (!transition_allowed(pair.state, next, core.attr_mask) || !values_allowed(core)) {
        std::fprintf(stderr, "queue pair 0x%x: from state %d to %d\n", pair.number, pair.state, next);
        fail("the kernel would refuse a change of state with the mask", core.attr_mask);
    }
    card().take_doorbells();  // those rung so far belong to the old state
    if (core.attr_mask & IBV_QP_MAX_QP_RD_ATOMIC) pair.read_depth = core.max_rd_atomic;
    pair.enter(next);
    return 0;
}

/// libmlx5 uses this form to pass ECE options. The card agrees to all.
int modify_queue_pair_extended(Call& call) {
    if (const int code = modify_queue_pair(call.read<ib_uverbs_ex_modify_qp>().base)) return code;
    call.reply(ib_uverbs_ex_modify_qp_resp{.response_length = sizeof(ib_uverbs_ex_modify_qp_resp)});
    return call.reply(mlx5_ib_modify_qp_resp{.response_length = sizeof(mlx5_ib_modify_qp_resp),
                                             .ece_options = call.read<mlx5_ib_modify_qp>().ece_options});
}

int query_queue_pair(Call& call) {
    const QueuePair& pair = find_queue_pair(call.read<ib_uverbs_query_qp>().qp_handle);
    const uint8_t state = pair.state;
    return call.reply(
        ib_uverbs_query_qp_resp{.qp_state = state, .cur_qp_state = state, .max_rd_atomic = pair.read_depth});
}

int destroy_queue_pair(Call& call) {
    const QueuePair& pair = find_queue_pair(call.read<ib_uverbs_destroy_qp>().qp_handle);
    if (!card().removed) card().take_doorbells();  // while their number still means this one
    const uint32_t read = pair.events - pair.async_events->withdraw(pair.user_handle);
    count_uses(pair, -1);
    card().queue_pairs[pair.number - Card::first_queue_pair].reset();
    return call.reply(ib_uverbs_destroy_qp_resp{.events_reported = read});
}

int dispatch(uint32_t command, Call& call) {
    switch (command) {
    case IB_USER_VERBS_CMD_GET_CONTEXT: return get_context(call);
    case IB_USER_VERBS_CMD_QUERY_DEVICE: return query_device(call);
    case IB_USER_VERBS_CMD_QUERY_PORT: return query_port(call);
    case IB_USER_VERBS_CMD_ALLOC_PD: return allocate_domain(call);
    case IB_USER_VERBS_CMD_DEALLOC_PD: return free_domain(call);
    case IB_USER_VERBS_CMD_REG_MR: return register_memory(call);
    case IB_USER_VERBS_CMD_DEREG_MR: return deregister_memory(call);
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL: return create_channel(call);
    case IB_USER_VERBS_CMD_CREATE_CQ: return create_completion_queue(call);
    case IB_USER_VERBS_CMD_RESIZE_CQ: return resize_completion_queue(call);
    case IB_USER_VERBS_CMD_DESTROY_CQ: return destroy_completion_queue(call);
    case IB_USER_VERBS_CMD_CREATE_SRQ: return create_shared_receives(call);
    case IB_USER_VERBS_CMD_DESTROY_SRQ: return destroy_shared_receives(call);
    case IB_USER_VERBS_CMD_CREATE_QP: return create_queue_pair(call);
    case IB_USER_VERBS_CMD_MODIFY_QP: return modify_queue_pair(call.read<ib_uverbs_modify_qp>());
    case IB_USER_VERBS_CMD_QUERY_QP: return query_queue_pair(call);
    case IB_USER_VERBS_CMD_DESTROY_QP: return destroy_queue_pair(call);
    case IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP:
        return modify_queue_pair_extended(call);
    default: return EOPNOTSUPP;
    }
}

/// The kernel has destroyed every object already. Ours go only now, to show what the target has let go of.
int refuse(uint32_t command, Call& call) {
    constexpr std::array destroys{IB_USER_VERBS_CMD_DEALLOC_PD, IB_USER_VERBS_CMD_DEREG_MR,
                                  IB_USER_VERBS_CMD_DESTROY_CQ, IB_USER_VERBS_CMD_DESTROY_SRQ,
                                  IB_USER_VERBS_CMD_DESTROY_QP};
    call.out = {};
    if (std::ranges::count(destroys, command)) dispatch(command, call);
    return EIO;
}

}  // namespace

void remove_card() {
    card().removed = true;
    event_files().at(context_descriptor)->raise(0, IBV_EVENT_DEVICE_FATAL);
}

int write_command(int descriptor, std::span<const std::byte> command) {
    Call call{descriptor, command};
    const auto header = call.read<ib_uverbs_cmd_hdr>();
    if (header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) {
        const auto more = call.read<ib_uverbs_ex_cmd_hdr>();
        call.out = {reinterpret_cast<std::byte*>(more.response),
                    8U * (header.out_words + more.provider_out_words)};
    } else if (header.out_words) {
        call.out = {get<std::byte*>(call.in.data(), 0), 4U * header.out_words};
    }
    const std::lock_guard guard(card().lock);
    return card().removed ? refuse(header.command, call) : dispatch(header.command, call);
}

/// Doorbell pages have no write command. For all else, libibverbs falls back on one.
int ioctl_command(ib_uverbs_ioctl_hdr& header) {
    if (header.object_id != MLX5_IB_OBJECT_UAR) return EPROTONOSUPPORT;
    if (header.method_id == MLX5_IB_METHOD_UAR_OBJ_DESTROY) return 0;
    const std::lock_guard guard(card().lock);
    if (card().pages_in_use == limits::doorbell_pages) return ENOMEM;
    const uint32_t page = card().pages_in_use++;
    for (ib_uverbs_attr& attribute : std::span(header.attrs, header.num_attrs)) {
        void* const out = reinterpret_cast<void*>(attribute.data);
        switch (attribute.attr_id) {
        case MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE: attribute.data = page; break;
        case MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET: put<uint64_t>(out, 0, page * limits::page_bytes); break;
        case MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH: put(out, 0, limits::page_bytes); break;
        case MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID: put(out, 0, page); break;
        }
    }
    return 0;
}

}  // namespace bench::soft_connectx
