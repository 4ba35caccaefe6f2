#include "tests/sim/fabric/profile.hpp"

#include "core/error.hpp"

namespace nvmeofd::sim {
namespace {

/// The limits are typical ones, and not those of any one card.
Profile roce_card(const char* name, uint32_t vendor_id) {
    return {.name = name,
            .vendor_id = vendor_id,
            .max_qp_wr = 8192,
            .max_sge = 6,
            .max_sge_rd = 6,
            .max_inline = 96,
            .max_cqe = 65535,
            .max_srq_wr = 8192,
            .max_srq_sge = 6,
            .read_depth = 16,
            .destroy_purges_completions = true,
            .raises_port_events = false};
}

Profile iwarp_card(const char* name, uint32_t vendor_id) {
    Profile profile = Profile::iwarp();
    profile.name = name;
    profile.vendor_id = vendor_id;
    return profile;
}

Profile mlx4_card() {
    Profile profile = roce_card("mlx4", 0x02c9);
    profile.raises_port_events = true;
    return profile;
}

Profile bnxt_re_card(unsigned rdma_core) {
    Profile profile = roce_card("bnxt_re", 0x14e4);
    profile.rdma_core = rdma_core;
    profile.posts_invalidation = rdma_core >= 47;
    profile.flushes_with_srq = rdma_core >= 64;
    return profile;
}

Profile cxgb4_card() {
    Profile profile = iwarp_card("cxgb4", 0x1425);
    profile.max_srq_wr = 8192;
    profile.max_srq_sge = 4;
    profile.flush_drops_others = true;
    return profile;
}

Profile erdma_card(unsigned rdma_core) {
    Profile profile = iwarp_card("erdma", 0x1ded);
    profile.rdma_core = rdma_core;
    profile.max_sge = 1;
    profile.max_inline = 96;
    profile.posts_invalidation = rdma_core >= 60;
    return profile;
}

Profile siw_device() {
    Profile profile = iwarp_card("siw", 0x626d74);
    profile.posts_invalidation = false;
    return profile;
}

Profile card_without_invalidation(const char* name, uint32_t vendor_id) {
    Profile profile = roce_card(name, vendor_id);
    profile.posts_invalidation = false;
    return profile;
}

/// It has every fault that the table knows of.
Profile unknown_card() {
    Profile profile = card_without_invalidation("unknown", 0xabcdef);
    profile.flushes_with_srq = false;
    profile.flush_drops_others = true;
    profile.takes_relaxed_ordering = false;
    return profile;
}

}  // namespace

Profile Profile::mlx5() {
    return {.name = "mlx5",
            .vendor_id = 0x02c9,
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
            .vendor_id = 0xffffff,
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
            .vendor_id = 0x8086,
            .max_qp_wr = 1024,
            .max_sge = 2,
            .max_sge_rd = 1,
            .max_cqe = 65535,
            .read_depth = 4,
            .is_iwarp = true,
            .resizes_cq = false,
            .raises_port_events = false,
            .last_wqe_event = LastWqeEvent::never};
}

std::vector<Profile> Profile::every_driver() {
    return {mlx5(),
            mlx4_card(),
            bnxt_re_card(44),
            bnxt_re_card(47),
            cxgb4_card(),
            erdma_card(44),
            erdma_card(60),
            roce_card("hns", 0x19e5),
            roce_card("irdma", 0x8086),
            card_without_invalidation("ocrdma", 0x10df),
            roce_card("qedr", 0x1077),
            card_without_invalidation("vmw_pvrdma", 0x15ad),
            rxe(),
            siw_device(),
            unknown_card()};
}

Profile Profile::of_driver(std::string_view name, unsigned rdma_core) {
    for (const Profile& profile : every_driver()) {
        if (profile.name == name && profile.rdma_core == rdma_core) return profile;
    }
    throw Error("there is no profile for " + std::string(name));
}

}  // namespace nvmeofd::sim
