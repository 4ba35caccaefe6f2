#pragma once

#include <map>

#include "core/log.hpp"
#include "nvmf/target/io/buffer_allocator.hpp"
#include "nvmf/target/io/semaphore.hpp"
#include "nvmf/target/namespace.hpp"
#include "nvmf/target/statistics.hpp"

namespace nvmeofd::target {

class PollGroup;
struct NamespaceChannel;

/// One host's commands on one namespace channel. It outlives the host's connections, so that a host cannot
/// get another buffer allowance by reconnecting.
struct HostChannel {
    HostChannel(NamespaceChannel& ns, std::shared_ptr<Borrowed> host);

    bool idle() const { return running == 0 && quota.held == 0 && reserve.held == 0; }

    NamespaceChannel& ns;
    uint64_t running = 0;
    const std::shared_ptr<Borrowed> host_borrowed;
    Quota quota;
    Throttle throttle;         ///< the host's, which leads to the namespace's
    Throttle answer_throttle;  ///< the same limit, for commands that have been to the disk: see data_path.hpp
    Activity activity;

    // For when the pool is stuck: see probe.hpp.
    Quota reserve;
    bool probing = false;
    Time reads_trusted_until = Time::min();
    Time writes_trusted_until = Time::min();
};

/// One poller's use of one namespace while it has one particular disk, or none.
struct NamespaceChannel {
    /// The limits for commands that read into scratch memory (Compare, Verify, Copy, probes).
    static constexpr unsigned scratch_places = 8;
    static constexpr size_t scratch_bytes = 128 * KiB;

    NamespaceChannel(PollGroup& poll_group, const Listing& listing);

    PollGroup& poll_group;
    const std::shared_ptr<Namespace> shared;
    WriteGate& gate;
    std::shared_ptr<storage::Disk> disk;
    std::unique_ptr<storage::Channel> channel;  ///< after `disk`, so that it goes first
    Semaphore disk_places;
    Semaphore scratch;
    Throttle throttle;
    Borrowed borrowed;
    std::map<std::string, HostChannel> host_channels;  ///< by host NQN

    bool outdated = false;  ///< the namespace has gone, or has another disk
    log::RateLimit failure_reports{1, std::chrono::seconds(1)};
};

}  // namespace nvmeofd::target
