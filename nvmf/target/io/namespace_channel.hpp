#pragma once

#include <map>

#include "core/log.hpp"
#include "nvmf/target/buffer_desk.hpp"
#include "nvmf/target/namespace.hpp"
#include "nvmf/target/statistics.hpp"
#include "nvmf/target/turnstile.hpp"

namespace nvmeofd::target {

class Shard;
struct Attachment;

/// One host's commands on one attachment. It outlasts the host's connections, so that reconnecting
/// earns no new allowance of buffers.
struct Lane {
    Lane(Attachment& attachment, std::shared_ptr<Debt> host);

    bool idle() const { return running == 0 && account.held == 0; }

    Attachment& attachment;
    uint64_t running = 0;
    const std::shared_ptr<Debt> host_debt;
    Account account;
    Activity activity;
};

/// One poller's use of one namespace while it has one particular disk, or none.
struct Attachment {
    /// The commands that read into memory of their own (Compare, Verify, Copy), and how much each has.
    static constexpr unsigned scratch_places = 8;
    static constexpr size_t scratch_bytes = 128 * KiB;

    Attachment(Shard& shard, const Listing& listing);

    Shard& shard;
    const std::shared_ptr<Namespace> shared;
    WriteGate& gate;
    std::shared_ptr<storage::Disk> disk;
    std::unique_ptr<storage::Channel> channel;  ///< after `disk`, so that it goes first
    Turnstile disk_places;
    Turnstile scratch;
    Throttle throttle;
    Debt debt;
    std::map<std::string, Lane> lanes;  ///< by host NQN

    bool outdated = false;  ///< the namespace has gone, or has another disk
    log::RateLimit failure_reports{1, std::chrono::seconds(1)};
};

}  // namespace nvmeofd::target
