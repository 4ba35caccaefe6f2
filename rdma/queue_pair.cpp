#include "rdma/queue_pair.hpp"

#include <fmt/format.h>

#include <climits>

namespace nvmeofd::rdma {

ibv_qp_init_attr_ex QueuePair::initial_attributes(const QueuePairOptions& options,
                                                  uint32_t inline_bytes) const {
    const bool shared = options.shared_receives != nullptr;
    return {
        .send_cq = options.completions->get(),
        .recv_cq = options.completions->get(),
        .srq = shared ? options.shared_receives->get() : nullptr,
        .cap = {.max_send_wr = options.capacities.sends,
                .max_recv_wr = shared ? 0 : options.capacities.receives,
                .max_send_sge = 1,
                .max_recv_sge = shared ? 0 : options.capacities.receive_scatter_entries,
                .max_inline_data = inline_bytes},
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = thread_domain_ ? thread_domain_->protection_domain() : device_->protection_domain(),
    };
}

void QueuePair::adopt(ibv_qp* made, const ibv_qp_cap& given) {
    verbs_ = made;
    number_ = made->qp_num;
    capacities_ = {.sends = given.max_send_wr,
                   .receives = given.max_recv_wr,
                   .receive_scatter_entries = given.max_recv_sge,
                   .inline_bytes = given.max_inline_data};
}

void QueuePair::throw_not_created(int code) const {
    if (code == EOPNOTSUPP && device_->provider() != Provider::verbs) {
        throw Error(fmt::format("{} does not support the provider {}: choose the provider \"verbs\"",
                                device_->name(), to_string(device_->provider())),
                    code);
    }
    throw_device_error(*device_, "create a queue pair", code);
}

rdma_conn_param QueuePair::parameters_for(std::span<const std::byte> private_data, ReadDepths depths) const {
    NVMEOFD_ASSERT(private_data.size() <= UCHAR_MAX);
    return {
        .private_data = private_data.data(),
        .private_data_len = static_cast<uint8_t>(private_data.size()),
        .responder_resources = depths.responder,
        .initiator_depth = depths.initiator,
        .flow_control = 1,
        .retry_count = 7,
        .rnr_retry_count = 7,  // for ever; it governs the peer's queue pair
        .srq = verbs_->srq != nullptr,
        .qp_num = number_,
    };
}

void QueuePair::accept(std::span<const std::byte> private_data, ReadDepths depths) {
    rdma_conn_param parameters = parameters_for(private_data, depths);
    if (const int code = send_accept(parameters)) {
        enter_error_state();
        throw_device_error(*device_, "accept a connection", code);
    }
}

void QueuePair::connect(std::span<const std::byte> private_data, ReadDepths depths) {
    rdma_conn_param parameters = parameters_for(private_data, depths);
    if (const int code = send_request(parameters)) throw_device_error(*device_, "request a connection", code);
}

bool QueuePair::enter_error_state() {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
    return ibv_modify_qp(verbs_, &attributes, IBV_QP_STATE) == 0;
}

bool QueuePair::reset() {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_RESET};
    return ibv_modify_qp(verbs_, &attributes, IBV_QP_STATE) == 0;
}

Posting QueuePair::post_receives(ReceiveRequest& first) {
    ibv_recv_wr* unposted = nullptr;
    const int error = ibv_post_recv(verbs_, &first.header, &unposted);
    return {error, unposted};
}

}  // namespace nvmeofd::rdma
