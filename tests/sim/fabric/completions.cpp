// libibverbs: completion queues and their channels.

#include "tests/sim/fabric/network.hpp"

namespace nvmeofd::sim {
namespace {

CompletionChannel* channel_of(const Cq& cq) {
    return static_cast<CompletionChannel*>(cq.channel);
}

void update_signal(CompletionChannel& channel) {
    channel.signal.set(!channel.events.empty() || channel.nic->removed);
}

void free_slots(const Completion& completion) {
    completion.qp->send_slots_used -= completion.send_slots;
    if (completion.is_receive) --completion.qp->receive_queue().slots_used;
}

int check_cq_size(const Device& device, int entries) {
    if (entries >= 1 && static_cast<uint32_t>(entries) <= device.profile.max_cqe) return 0;
    return violation("{} entries, where the device allows 1 to {}", entries, device.profile.max_cqe);
}

ibv_cq* create_cq(ibv_context* verbs, int entries, void* user_context, ibv_comp_channel* verbs_channel,
                  int vector, const Call& call) {
    Context& context = context_of(verbs);
    auto* channel = static_cast<CompletionChannel*>(verbs_channel);
    if (!call.on(context) || (channel && !is_alive(*channel))) return null_with(EINVAL);
    if (channel && channel->context != verbs) return null_with(violation("another context's channel"));
    if (vector < 0 || vector >= verbs->num_comp_vectors) return null_with(violation("no vector {}", vector));
    if (const int code = check_cq_size(*context.nic, entries)) return null_with(code);
    if (const int code = failure(Fault::create_cq, context.nic)) return null_with(code);
    Cq& cq = network().cqs.emplace_back();
    static_cast<ibv_cq_ex&>(cq) = {
        .context = verbs, .channel = channel, .cq_context = user_context, .cqe = entries};
    cq.nic = context.nic;
    if (channel) ++channel->users;
    ++context.users;
    ++network().census.completion_queues;
    return ibv_cq_ex_to_cq(&cq);
}

int poll_next(ibv_cq_ex* verbs) {
    const Call call("ibv_next_poll");
    Cq& cq = *static_cast<Cq*>(verbs);
    if (!is_alive(cq)) return EINVAL;
    if (cq.purged_unlocked) return violation("it races with the destroying of a queue pair");
    if (cq.completions.empty()) return ENOENT;
    cq.current = take_oldest(cq);
    cq.wr_id = cq.current.wr_id;
    cq.status = cq.current.status;
    return 0;
}

int start_poll(ibv_cq_ex* verbs, ibv_poll_cq_attr*) {
    {
        const Call call("ibv_start_poll");
        ++static_cast<Cq*>(verbs)->nic->counters.polls;
    }
    return poll_next(verbs);
}

}  // namespace

ibv_wc take_oldest(Cq& cq) {
    const Completion oldest = cq.completions.front();
    free_slots(oldest);
    cq.completions.pop_front();
    return oldest.entry;
}

void raise_completion_event(Cq& cq) {
    if (!std::exchange(cq.armed, false) || !cq.channel) return;
    ++cq.events;
    channel_of(cq)->events.push_back(&cq);
    update_signal(*channel_of(cq));
}

ibv_cq_ex* create_extended_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes) {
    const Call call("ibv_create_cq_ex");
    ibv_cq* const made = create_cq(context, static_cast<int>(attributes->cqe), attributes->cq_context,
                                   attributes->channel, static_cast<int>(attributes->comp_vector), call);
    if (!made) return nullptr;
    Cq& cq = cq_of(made);
    cq.single_threaded = attributes->flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
    cq.start_poll = start_poll;
    cq.next_poll = poll_next;
    cq.end_poll = [](ibv_cq_ex*) {};
    if (attributes->wc_flags & IBV_WC_EX_WITH_QP_NUM)
        cq.read_qp_num = [](ibv_cq_ex* queue) { return static_cast<Cq*>(queue)->current.qp_num; };
    if (attributes->wc_flags & IBV_WC_EX_WITH_BYTE_LEN)
        cq.read_byte_len = [](ibv_cq_ex* queue) { return static_cast<Cq*>(queue)->current.byte_len; };
    return &cq;
}

void complete(ibv_cq* verbs, const Completion& completion) {
    Cq& cq = cq_of(verbs);
    if (std::cmp_equal(cq.completions.size(), cq.cqe)) {
        violation("a completion queue of {} entries overflowed", cq.cqe);
        raise_async(context_of(cq.context), {.element = {.cq = verbs}, .event_type = IBV_EVENT_CQ_ERR});
    }
    ibv_wc& entry = cq.completions.emplace_back(completion).entry;
    entry.qp_num = completion.qp->qp_base.qp_num;
    if (entry.status != IBV_WC_SUCCESS) {
        // Only the id, the status and the queue pair's number are defined after an error.
        entry.opcode = completion.is_receive ? IBV_WC_SEND : IBV_WC_RECV;
        entry.byte_len = 0xdeadbeef;
    }
    network().fingerprint.add(entry.qp_num + (uint64_t{entry.byte_len} << 32) + (entry.status << 24));
    if (cq.ring) write_to_ring(cq, cq.completions.back());
    raise_completion_event(cq);
}

/// libmlx5 leaves a queue alone once its ring has been handed over.
void purge_completions(ibv_cq* cq, Qp& qp) {
    if (cq_of(cq).ring) return;
    std::erase_if(cq_of(cq).completions, [&](const Completion& completion) {
        if (completion.qp != &qp) return false;
        free_slots(completion);
        if (completion.is_receive && qp.qp_base.srq) ++qp.nic->counters.purged_receives;
        return true;
    });
}

void drop_other_completions(const Qp& flushed) {
    for (ibv_cq* cq : {flushed.qp_base.send_cq, flushed.qp_base.recv_cq}) {
        flushed.nic->counters.dropped_completions +=
            std::erase_if(cq_of(cq).completions, [&](const Completion& completion) {
                if (completion.qp != &flushed) free_slots(completion);
                return completion.qp != &flushed;
            });
    }
}

int poll_cq(ibv_cq* verbs, int most, ibv_wc* entries) {
    const Call call("ibv_poll_cq");
    Cq& cq = cq_of(verbs);
    if (!is_alive(cq)) return -EINVAL;
    if (cq.ring) return -violation("the library's consumer index is stale");
    ++cq.nic->counters.polls;
    int count = 0;
    for (; count < most && !cq.completions.empty(); ++count) entries[count] = take_oldest(cq);
    return count;
}

/// Completions that are already in the queue raise no event.
int arm_cq(ibv_cq* verbs, int solicited_only) {
    const Call call("ibv_req_notify_cq");
    Cq& cq = cq_of(verbs);
    if (!is_alive(cq)) return EINVAL;
    if (solicited_only) return violation("NVMe hosts need not mark their messages as solicited");
    if (cq.ring) return violation("the library's consumer index is stale");
    if (cq.purged_unlocked) return violation("it races with the destroying of a queue pair");
    cq.armed = true;
    return 0;
}

extern "C" {

ibv_comp_channel* ibv_create_comp_channel(ibv_context* verbs) {
    const Call call("ibv_create_comp_channel");
    Context& context = context_of(verbs);
    if (!call.on(context)) return null_with(EINVAL);
    if (const int code = failure(Fault::create_channel, context.nic)) return null_with(code);
    CompletionChannel& channel = network().completion_channels.emplace_back();
    channel.context = verbs;
    channel.fd = channel.signal.open();
    channel.nic = context.nic;
    ++context.users;
    ++network().census.completion_channels;
    return &channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* verbs) {
    const Call call("ibv_destroy_comp_channel");
    auto& channel = *static_cast<CompletionChannel*>(verbs);
    if (const int code = retire(call, channel, network().census.completion_channels)) return code;
    channel.signal.close();
    --context_of(channel.context).users;
    return 0;
}

ibv_cq* ibv_create_cq(ibv_context* verbs, int entries, void* user_context, ibv_comp_channel* verbs_channel,
                      int vector) {
    const Call call("ibv_create_cq");
    return create_cq(verbs, entries, user_context, verbs_channel, vector, call);
}

int ibv_resize_cq(ibv_cq* verbs, int entries) {
    const Call call("ibv_resize_cq");
    Cq& cq = cq_of(verbs);
    if (!call.on(cq)) return EINVAL;
    if (!cq.nic->profile.resizes_cq) return EOPNOTSUPP;
    if (const int code = check_cq_size(*cq.nic, entries)) return code;
    if (std::cmp_less(entries, cq.completions.size())) return EINVAL;
    if (const int code = failure(Fault::resize_cq, cq.nic)) return code;
    cq.cqe = entries;
    return 0;
}

int ibv_destroy_cq(ibv_cq* verbs) {
    const Call call("ibv_destroy_cq");
    Cq& cq = cq_of(verbs);
    if (const int code = retire(call, cq, network().census.completion_queues)) return code;
    if (cq.unacknowledged.count) violation("would wait for ever for an unacknowledged completion event");
    if (CompletionChannel* channel = channel_of(cq)) {
        std::erase(channel->events, &cq);
        update_signal(*channel);
        --channel->users;
    }
    --context_of(cq.context).users;
    return 0;
}

int ibv_get_cq_event(ibv_comp_channel* verbs, ibv_cq** cq, void** user_context) {
    const Call call("ibv_get_cq_event");
    auto& channel = *static_cast<CompletionChannel*>(verbs);
    if (!is_alive(channel)) return minus_one_with(EBADF);
    if (channel.events.empty()) return minus_one_with(nothing_to_read(channel.signal, channel.nic));
    Cq& signalled = *channel.events.front();
    channel.events.pop_front();
    update_signal(channel);
    signalled.unacknowledged.add();
    *cq = ibv_cq_ex_to_cq(&signalled);
    *user_context = signalled.cq_context;
    return 0;
}

void ibv_ack_cq_events(ibv_cq* verbs, unsigned count) {
    const Call call("ibv_ack_cq_events");
    Cq& cq = cq_of(verbs);
    if (!is_alive(cq)) return;
    if (count > cq.unacknowledged.count) violation("more events than were taken");
    cq.unacknowledged.count -= count;
}

const char* ibv_wc_status_str(ibv_wc_status status) {
    switch (status) {
    case IBV_WC_SUCCESS: return "success";
    case IBV_WC_LOC_LEN_ERR: return "local length error";
    case IBV_WC_LOC_PROT_ERR: return "local protection error";
    case IBV_WC_WR_FLUSH_ERR: return "flushed";
    case IBV_WC_REM_INV_REQ_ERR: return "remote invalid request error";
    case IBV_WC_REM_ACCESS_ERR: return "remote access error";
    case IBV_WC_REM_OP_ERR: return "remote operation error";
    case IBV_WC_RETRY_EXC_ERR: return "transport retry counter exceeded";
    case IBV_WC_RNR_RETRY_EXC_ERR: return "RNR retry counter exceeded";
    default: return "unknown";
    }
}

}  // extern "C"

}  // namespace nvmeofd::sim
