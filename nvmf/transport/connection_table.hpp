#pragma once

#include <deque>

#include "core/address.hpp"
#include "core/log.hpp"
#include "nvmf/target/poll_group.hpp"
#include "nvmf/transport/reports.hpp"

namespace nvmeofd::transport {

struct Identification {
    std::string host;
    std::string subsystem;
    uint16_t controller_id = 0;
};

/// The connections of all transports: their limits, their placement on poll groups, and their counts and log
/// lines. It belongs to the listener thread.
class ConnectionTable {
public:
    /// Lists one connection for as long as it exists.
    class Entry {
    public:
        /// Sets the id, the peer and the start time in `info`.
        Entry(ConnectionTable& table, const Address& peer, ConnectionInfo info);
        Entry(const Entry&) = delete;
        Entry& operator=(const Entry&) = delete;
        ~Entry();

        const ConnectionInfo& info() const { return info_; }

        /// The transport's handshake, the Connect command and authentication have succeeded, in this order.
        void accepted() { ++table_.accepted_; }
        void identified(const Identification& who);
        void admitted(std::string_view verb = "connected");

        /// For a transport that learns these after it has accepted the connection.
        void set_queue(uint16_t queue_id, uint16_t entries);
        void set_protection(bool tls, bool header_digest, bool data_digest);

        void ended(const target::CloseReason& reason);

        bool closing = false;  ///< either side has decided to close it, so reports leave it out

    private:
        void stop_counting_as_pending();

        ConnectionTable& table_;
        ConnectionInfo info_;
        std::optional<std::string> pending_from_;
    };

    ConnectionTable(const Poller& listener, size_t max_connections)
        : listener_(listener), max_connections_(max_connections) {}

    /// Before any poller runs.
    void add_io_poller(target::PollGroup& poll_group) { io_pollers_.push_back({&poll_group.memory()}); }

    bool is_full() const { return entries_.size() >= max_connections_; }
    size_t max_connections() const { return max_connections_; }

    /// The reason to reject another connection from `peer`, if there is one.
    std::optional<std::string> refusal_for(const Address& peer) const;
    void rejected(const Address& peer, std::string_view why);

    /// The I/O poller with the fewest connections, on `numa_node` if possible. None for an admin queue.
    std::optional<size_t> choose_poller(uint16_t queue_id, int numa_node) const;

    /// All but the listeners.
    Report report() const;

private:
    struct IoPoller {
        const target::PoolMemory* memory;
        size_t connections = 0;
    };

    static constexpr size_t ended_kept = 256;

    const Poller& listener_;
    const size_t max_connections_;
    std::vector<IoPoller> io_pollers_;
    std::map<uint64_t, const Entry*> entries_;
    std::map<std::string, size_t> pending_;  ///< by address: connections that no NVM subsystem has admitted
    uint64_t last_id_ = 0;

    uint64_t accepted_ = 0;
    uint64_t rejected_ = 0;
    std::array<uint64_t, target::close_code_count> ended_by_reason_{};
    std::deque<EndedConnection> ended_;
    log::RateLimit info_limit_{100};
    log::RateLimit warning_limit_;
};

}  // namespace nvmeofd::transport
