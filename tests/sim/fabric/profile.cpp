#include "tests/sim/fabric/profile.hpp"

namespace nvmeofd::sim {

Profile Profile::mlx5() {
    return {.name = "mlx5",
            .max_qp_wr = 32768,
            .max_sge = 30,
            .max_sge_rd = 30,
            .max_inline = 828,
            .max_cqe = (1 << 22) - 1,
            .max_srq_wr = 32767,
            .max_srq_sge = 31,
            .read_depth = 16,
            .mtu = 4096,
            .has_direct_verbs = true,
            .has_extended_verbs = true,
            .destroy_purges_completions = true};
}

Profile Profile::rxe() {
    return {.name = "rxe",
            .max_qp_wr = 1 << 20,
            .max_sge = 32,
            .max_sge_rd = 32,
            .max_inline = 512,
            .max_cqe = 32767,
            .max_srq_wr = 1 << 20,
            .max_srq_sge = 27,
            .read_depth = 128,
            .has_extended_verbs = true,
            .abandons_partial_receive = true,
            .flushes_late_receives = false,
            .builder_lists_work = false,
            .last_wqe_event = LastWqeEvent::repeated};
}

Profile Profile::iwarp() {
    return {.name = "iwarp",
            .max_qp_wr = 1024,
            .max_sge = 2,
            .max_sge_rd = 1,
            .max_cqe = 65535,
            .read_depth = 4,
            .is_iwarp = true,
            .resizes_cq = false,
            .last_wqe_event = LastWqeEvent::never};
}

}  // namespace nvmeofd::sim
