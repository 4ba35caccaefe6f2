// libibverbs and libmlx5: the lives of queue pairs and shared receive queues.

#include <infiniband/mlx5dv.h>

#include <algorithm>

#include "tests/sim/fabric/network.hpp"

namespace nvmeofd::sim {
namespace {

constexpr uint32_t first_qp_number = 0x11;

/// A state change of a reliable connection, and the attributes that go with it.
struct Transition {
    ibv_qp_state from;
    ibv_qp_state to;
    int required;
    int optional;
};

constexpr int init_attributes = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int running_attributes = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
constexpr std::array<Transition, 5> transitions{{
    {IBV_QPS_RESET, IBV_QPS_INIT, init_attributes, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, init_attributes},
    {IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER,
     IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
     running_attributes},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, running_attributes},
}};

const char* state_name(ibv_qp_state state) {
    constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR", "UNKNOWN"};
    return names.at(state);
}

int check_transition(const Qp& qp, ibv_qp_state to, int mask) {
    // The caller cannot know that the queue pair has failed just now.
    if (qp.state() == IBV_QPS_ERR) return EINVAL;
    if (qp.nic->profile.is_iwarp) return 0;
    const auto* transition = std::find_if(transitions.begin(), transitions.end(), [&](const Transition& t) {
        return t.from == qp.state() && t.to == to;
    });
    if (transition == transitions.end()) {
        return violation("no way from {} to {}", state_name(qp.state()), state_name(to));
    }
    const int lacking = transition->required & ~mask;
    const int surplus = mask & ~(transition->required | transition->optional | IBV_QP_STATE);
    if (!lacking && !surplus) return 0;
    return violation("going to {} lacks attributes {:#x} and must not have {:#x}", state_name(to), lacking,
                     surplus);
}

int check_capabilities(const Profile& profile, const ibv_qp_init_attr_ex& attributes) {
    const ibv_qp_cap& cap = attributes.cap;
    if (cap.max_send_wr > profile.max_qp_wr || cap.max_send_sge > profile.max_sge ||
        (!attributes.srq && (cap.max_recv_wr > profile.max_qp_wr || cap.max_recv_sge > profile.max_sge))) {
        return violation("a larger queue or more SGEs than the device reports");
    }
    // No device reports its inline limit: asking for too much is the way to find it.
    if (cap.max_inline_data > profile.max_inline) return EINVAL;
    const bool wants_builders = attributes.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    return wants_builders && !profile.has_extended_verbs ? EOPNOTSUPP : 0;
}

/// What a queue pair keeps from being destroyed.
std::vector<Object*> parts_of(const ibv_qp& qp) {
    std::vector<Object*> parts{static_cast<Pd*>(qp.pd), &cq_of(qp.send_cq), &cq_of(qp.recv_cq)};
    if (qp.srq) parts.push_back(static_cast<Srq*>(qp.srq));
    return parts;
}

int check_parts(const ibv_qp& qp) {
    if (qp.qp_type != IBV_QPT_RC) return violation("only reliable connections are simulated");
    if (!qp.pd || !qp.send_cq || !qp.recv_cq) return violation("no protection domain or completion queue");
    if (qp.pd->context != qp.context || qp.send_cq->context != qp.context ||
        qp.recv_cq->context != qp.context || (qp.srq && qp.srq->context != qp.context)) {
        return violation("a part of the queue pair belongs to another context");
    }
    return std::ranges::all_of(parts_of(qp), [](const Object* part) { return is_alive(*part); }) ? 0 : EINVAL;
}

/// The lowest that is free, so that a number comes back as soon as it can.
uint32_t free_qp_number(const Device& device) {
    uint32_t number = first_qp_number;
    while (device.queue_pairs.contains(number)) ++number;
    return number;
}

void forget_async_events(Qp& qp) {
    Context& context = context_of(qp.qp_base.context);
    std::erase_if(context.events,
                  [&](const ibv_async_event& event) { return event.element.qp == &qp.qp_base; });
    context.signal.set(!context.events.empty() || qp.nic->removed);
}

void discard_work(Qp& qp) {
    if (qp.nic->profile.destroy_purges_completions) {
        purge_completions(qp.qp_base.send_cq, qp);
        purge_completions(qp.qp_base.recv_cq, qp);
    }
    // A removed device flushes nothing, and its shared receive queue is of no more use.
    if (qp.filling && qp.qp_base.srq && !qp.nic->removed) ++qp.nic->counters.purged_receives;
    qp.filling.reset();
    qp.sends.clear();
    qp.issued = qp.receives_to_flush = qp.last_wqe_events_due = 0;
}

/// Any later use of the queues is a violation. The destroying thread moves entries that the polling thread
/// reads without a lock, and frees their shared receives. A real device may complete work for a while after
/// it has begun to refuse commands.
void note_unlocked_purge(const Qp& qp) {
    Cq& cq = cq_of(qp.qp_base.send_cq);
    const bool more_to_come =
        qp.state() == IBV_QPS_RTS || !qp.sends.empty() || qp.filling || qp.receives_to_flush;
    if (!cq.single_threaded || !(more_to_come || std::ranges::count(cq.completions, &qp, &Completion::qp)))
        return;
    cq.purged_unlocked = true;
    if (qp.qp_base.srq) static_cast<Srq*>(qp.qp_base.srq)->purged_unlocked = true;
}

}  // namespace

ibv_qp_init_attr_ex extend(ibv_pd* pd, const ibv_qp_init_attr& attributes) {
    return {attributes.qp_context, attributes.send_cq,  attributes.recv_cq,
            attributes.srq,        attributes.cap,      attributes.qp_type,
            attributes.sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
}

ibv_qp* create_qp(ibv_context* context, const ibv_qp_init_attr_ex& attributes) {
    Device& device = *context_of(context).nic;
    const ibv_qp base{.context = context,
                      .qp_context = attributes.qp_context,
                      .pd = attributes.comp_mask & IBV_QP_INIT_ATTR_PD ? attributes.pd : nullptr,
                      .send_cq = attributes.send_cq,
                      .recv_cq = attributes.recv_cq,
                      .srq = attributes.srq,
                      .qp_num = free_qp_number(device),
                      .qp_type = attributes.qp_type};
    if (const int code = check_parts(base)) return null_with(code);
    if (const int code = check_capabilities(device.profile, attributes)) return null_with(code);
    if (const int code = failure(Fault::create_qp, &device)) return null_with(code);

    Qp& qp = network().qps.emplace_back();
    qp.qp_base = base;
    qp.nic = &device;
    qp.attributes.cap = attributes.cap;
    qp.signals_all = attributes.sq_sig_all;
    qp.receives.capacity = attributes.cap.max_recv_wr;
    qp.receives.max_sge = attributes.cap.max_recv_sge;
    if (attributes.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) {
        qp.builders = attributes.send_ops_flags;
        install_builders(qp);
    }
    for (Object* part : parts_of(base)) ++part->users;
    device.queue_pairs[base.qp_num] = &qp;
    ++network().census.queue_pairs;
    return &qp.qp_base;
}

ibv_qp* create_extended_qp(ibv_context* context, ibv_qp_init_attr_ex* attributes) {
    const Call call("ibv_create_qp_ex");
    return call.on(context_of(context)) ? create_qp(context, *attributes) : null_with(EINVAL);
}

int modify_qp(Qp& qp, const ibv_qp_attr& attributes, int mask) {
    const ibv_qp_state to = mask & IBV_QP_STATE ? attributes.qp_state : qp.state();
    if (qp.nic->removed) return EIO;
    if ((mask & IBV_QP_STATE) && to == IBV_QPS_ERR) {
        if (qp.state() == IBV_QPS_RESET) return EINVAL;
        enter_error(qp);
        qp.qp_base.state = to;
        return 0;
    }
    if ((mask & IBV_QP_STATE) && to == IBV_QPS_RESET) {
        if (cq_of(qp.qp_base.send_cq).purged_unlocked)
            violation("it races with the destroying of a queue pair");
        if (const int code = failure(Fault::modify_qp, qp.nic)) return code;
        discard_work(qp);
        qp.was_reset = true;
        qp.attributes.qp_state = qp.qp_base.state = to;
        return 0;
    }
    if (const int code = check_transition(qp, to, mask)) return code;
    const uint8_t deepest = qp.nic->profile.read_depth;
    if (((mask & IBV_QP_MAX_QP_RD_ATOMIC) && attributes.max_rd_atomic > deepest) ||
        ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) && attributes.max_dest_rd_atomic > deepest)) {
        return violation("a READ depth above the device's {}", deepest);
    }
    if (const int code = failure(Fault::modify_qp, qp.nic)) return code;

    ibv_qp_attr& kept = qp.attributes;
    if (mask & IBV_QP_ACCESS_FLAGS) kept.qp_access_flags = attributes.qp_access_flags;
    if (mask & IBV_QP_DEST_QPN) kept.dest_qp_num = attributes.dest_qp_num;
    if (mask & IBV_QP_MAX_QP_RD_ATOMIC) kept.max_rd_atomic = attributes.max_rd_atomic;
    if (mask & IBV_QP_MAX_DEST_RD_ATOMIC) kept.max_dest_rd_atomic = attributes.max_dest_rd_atomic;
    if (mask & IBV_QP_MIN_RNR_TIMER) kept.min_rnr_timer = attributes.min_rnr_timer;
    if (mask & IBV_QP_RNR_RETRY) kept.rnr_retry = attributes.rnr_retry;
    if (mask & IBV_QP_PATH_MTU) kept.path_mtu = attributes.path_mtu;
    kept.qp_state = qp.qp_base.state = to;
    return 0;
}

int destroy_qp(const Call& call, Qp& qp) {
    if (const int code = retire(call, qp, network().census.queue_pairs)) return code;
    if (qp.unacknowledged.would_deadlock()) violation("would wait for ever for an unacknowledged event");
    if (qp.batch) violation("a batch is still open");
    forget_async_events(qp);
    note_unlocked_purge(qp);
    discard_work(qp);
    for (Object* part : parts_of(qp.qp_base)) --part->users;
    qp.nic->queue_pairs.erase(qp.qp_base.qp_num);
    return 0;
}

extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
    const Call call("ibv_create_qp");
    return call.on(*static_cast<Pd*>(pd)) ? create_qp(pd->context, extend(pd, *attributes))
                                          : null_with(EINVAL);
}

ibv_qp* mlx5dv_create_qp(ibv_context* verbs, ibv_qp_init_attr_ex* attributes, mlx5dv_qp_init_attr*) {
    const Call call("mlx5dv_create_qp");
    const Context& context = context_of(verbs);
    if (!call.on(context)) return null_with(EINVAL);
    return context.nic->profile.has_direct_verbs ? create_qp(verbs, *attributes) : null_with(EOPNOTSUPP);
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* verbs) {
    const Call call("ibv_qp_to_qp_ex");
    Qp& qp = qp_of(verbs);
    return is_alive(qp) && qp.builders ? &qp : nullptr;
}

int ibv_modify_qp(ibv_qp* verbs, ibv_qp_attr* attributes, int mask) {
    const Call call("ibv_modify_qp");
    Qp& qp = qp_of(verbs);
    if (!call.on(qp, mask & IBV_QP_STATE ? state_name(attributes->qp_state) : "")) return EINVAL;
    return modify_qp(qp, *attributes, mask);
}

int ibv_query_qp(ibv_qp* verbs, ibv_qp_attr* attributes, int, ibv_qp_init_attr* initial) {
    const Call call("ibv_query_qp");
    const Qp& qp = qp_of(verbs);
    if (!is_alive(qp)) return EINVAL;
    if (qp.nic->removed) return EIO;
    *attributes = qp.attributes;
    *initial = {verbs->qp_context, verbs->send_cq, verbs->recv_cq, verbs->srq,
                qp.attributes.cap, verbs->qp_type, qp.signals_all};
    return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
    const Call call("ibv_destroy_qp");
    return destroy_qp(call, qp_of(qp));
}

/// Enhanced connection establishment: mlx5 has it, and no options are simulated.
int ibv_query_ece(ibv_qp* verbs, ibv_ece* ece) {
    const Call call("ibv_query_ece");
    if (!call.on(qp_of(verbs))) return errno = EINVAL;
    if (!qp_of(verbs).nic->profile.has_direct_verbs) return errno = EOPNOTSUPP;
    *ece = {.vendor_id = 0x15b3};
    return 0;
}

int ibv_set_ece(ibv_qp* verbs, ibv_ece* ece) {
    const Call call("ibv_set_ece");
    if (!call.on(qp_of(verbs))) return errno = EINVAL;
    return qp_of(verbs).nic->profile.has_direct_verbs && ece->vendor_id ? 0 : errno = EOPNOTSUPP;
}

ibv_srq* ibv_create_srq(ibv_pd* verbs_pd, ibv_srq_init_attr* attributes) {
    const Call call("ibv_create_srq");
    Pd& pd = *static_cast<Pd*>(verbs_pd);
    if (!call.on(pd)) return null_with(EINVAL);
    const Profile& profile = pd.nic->profile;
    if (profile.max_srq_wr == 0) return null_with(EOPNOTSUPP);
    if (attributes->attr.max_wr > profile.max_srq_wr || attributes->attr.max_sge > profile.max_srq_sge) {
        return null_with(violation("a larger queue or more SGEs than the device reports"));
    }
    if (const int code = failure(Fault::create_srq, pd.nic)) return null_with(code);
    Srq& srq = network().srqs.emplace_back();
    static_cast<ibv_srq&>(srq) = {.context = pd.context, .srq_context = attributes->srq_context, .pd = &pd};
    srq.nic = pd.nic;
    srq.receives.capacity = attributes->attr.max_wr;
    srq.receives.max_sge = attributes->attr.max_sge;
    ++pd.users;
    ++network().census.shared_receive_queues;
    return &srq;
}

int ibv_destroy_srq(ibv_srq* srq) {
    const Call call("ibv_destroy_srq");
    const int code = retire(call, *static_cast<Srq*>(srq), network().census.shared_receive_queues);
    if (code == 0) --static_cast<Pd*>(srq->pd)->users;
    return code;
}

}  // extern "C"

}  // namespace nvmeofd::sim
