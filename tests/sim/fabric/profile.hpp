#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace nvmeofd::sim {

/// A kind of NIC: its limits and its habits. Take one and change what a test needs.
struct Profile {
    enum class LastWqeEvent { once, repeated, never };

    static Profile mlx5();
    static Profile rxe();
    /// Few SGEs, no shared receive queue, no inline data, no ibv_wr_* and no resizing.
    static Profile iwarp();

    /// One for each row of the driver table, with a second where a release of rdma-core changes the row,
    /// and one for a driver that is in no row. Each is named for its driver.
    static std::vector<Profile> every_driver();
    static Profile of_driver(std::string_view name, unsigned rdma_core = 44);

    const char* name = "";
    uint32_t vendor_id = 0;
    unsigned rdma_core = 44;  ///< the release whose habits these are
    uint32_t max_qp_wr = 0;
    uint32_t max_sge = 0;
    uint32_t max_sge_rd = 0;
    uint32_t max_inline = 0;
    uint32_t max_cqe = 0;
    uint32_t max_srq_wr = 0;  ///< 0: no shared receive queues
    uint32_t max_srq_sge = 0;
    uint8_t read_depth = 0;
    uint32_t mtu = 1024;

    /// iWARP never retries a send that finds no receive, wants remote write access on the memory
    /// that a READ fills, ties the queue pair's state to the connection's, and pads nothing.
    bool is_iwarp = false;
    bool has_direct_verbs = false;    ///< mlx5dv_*, thread domains and extended completion queues
    bool has_extended_verbs = false;  ///< ibv_create_qp_ex with ibv_wr_*
    bool resizes_cq = true;
    bool destroy_purges_completions = false;
    bool abandons_partial_receive = false;  ///< of a shared receive queue, when a queue pair fails
    bool flushes_late_receives = true;      ///< those posted in the error state
    bool builder_lists_work = true;         ///< ibv_wr_set_sge_list and ibv_wr_set_inline_data_list
    bool posts_invalidation = true;         ///< SEND_WITH_INV, which every device claims to have
    bool flushes_with_srq = true;           ///< or flushing such a queue pair crashes the library
    bool flush_drops_others = false;        ///< the other queue pairs' completions in the same queue
    bool takes_relaxed_ordering = true;
    bool raises_port_events = true;
    LastWqeEvent last_wqe_event = LastWqeEvent::once;
};

}  // namespace nvmeofd::sim
