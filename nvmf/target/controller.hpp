#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <set>

#include "nvmf/target/poll_group.hpp"
#include "nvmf/target/saved_controller.hpp"
#include "nvmf/target/target.hpp"

namespace nvmeofd::target {

/// The most recent errors of one controller, from any poller.
class ErrorLog {
public:
    /// Numbers the entry.
    void add(nvme_error_log_page entry);

    /// Newest first.
    std::deque<nvme_error_log_page> entries() const;
    uint64_t count() const;
    void count_from(uint64_t count);

private:
    mutable std::mutex mutex_;
    std::deque<nvme_error_log_page> entries_;
    uint64_t count_ = 0;
};

/// What the queues of one association share. What only its admin queue needs is in Admin.
struct Controller {
    // Fixed once the subsystem has admitted it.
    uint16_t id = 0;
    HostIdentity host;
    PortId port = 0;
    std::string peer;
    Time since;
    QueueAddress admin;
    bool authenticates = false;
    Transport transport = Transport::rdma;
    std::optional<auth::Key> tls_key;  ///< what its admin queue's TLS handshake proved

    ErrorLog errors;
    std::atomic<Time> last_admin_command{};  ///< such as Keep Alive

    /// Set under the subsystem's lock, before its generation changes.
    std::atomic<bool> ended = false;
    CloseReason close_reason;  ///< readable once `ended` is set

private:
    friend class Subsystem;  // which guards these with its lock

    bool enabled_ = false;
    uint16_t io_queue_limit_ = 0;
    uint64_t ending_number_ = 0;  ///< its position, from 1, among the subsystem's ended controllers
    std::optional<auth::Credentials> proven_;  ///< what it last authenticated with
    std::map<uint16_t, QueueAddress> io_queues_;
    Tombstones tombstones_;
    std::set<uint32_t> used_namespaces_;
};

}  // namespace nvmeofd::target
