// Which changes of a reliable queue pair the kernel accepts. SQD and path migration are left out.
#pragma once

#include "tests/bench/soft_connectx/card.hpp"

namespace bench::soft_connectx {

inline bool transition_allowed(ibv_qp_state from, ibv_qp_state to, uint32_t mask) {
    const auto takes = [given = mask & ~IBV_QP_STATE](uint32_t required, uint32_t optional) {
        return (given & required) == required && !(given & ~(required | optional));
    };
    constexpr uint32_t port = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    constexpr uint32_t receiving = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    constexpr uint32_t sending =
        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
    constexpr uint32_t tuning = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
    switch (to) {
    case IBV_QPS_RESET: return takes(0, 0);
    case IBV_QPS_ERR: return from != IBV_QPS_RESET && takes(0, 0);
    case IBV_QPS_INIT: return from == IBV_QPS_RESET ? takes(port, 0) : from == to && takes(0, port);
    case IBV_QPS_RTR:
        return from == IBV_QPS_INIT && takes(receiving, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX);
    case IBV_QPS_RTS: return from == IBV_QPS_RTR ? takes(sending, tuning) : from == to && takes(0, tuning);
    default: return false;
    }
}

inline bool values_allowed(const ib_uverbs_modify_qp& wanted) {
    const auto unless = [&](uint32_t attribute, bool fine) {
        return fine || !(wanted.attr_mask & attribute);
    };
    return unless(IBV_QP_PORT, wanted.port_num == 1) && unless(IBV_QP_PKEY_INDEX, wanted.pkey_index == 0) &&
           unless(IBV_QP_AV, wanted.dest.is_global && wanted.dest.port_num == 1) &&
           unless(IBV_QP_MAX_QP_RD_ATOMIC, wanted.max_rd_atomic <= limits::read_depth) &&
           unless(IBV_QP_MAX_DEST_RD_ATOMIC, wanted.max_dest_rd_atomic <= limits::read_depth);
}

}  // namespace bench::soft_connectx
