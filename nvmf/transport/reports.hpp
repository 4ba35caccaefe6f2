#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nvmf/target/close_reason.hpp"
#include "nvmf/target/settings.hpp"

/// The transport's status reports.
namespace nvmeofd::transport {

struct ListenerState {
    target::PortId port = 0;
    bool listening = false;
    std::string device;             ///< empty for a wildcard
    std::string problem;            ///< while it is not listening: the cause and the remedy
    bool link_down = false;         ///< it stays bound meanwhile
    bool no_device = false;         ///< it is not listening for lack of an RDMA device
    std::string discovery_problem;  ///< why a TCP listener does not answer on its discovery port

    bool operator==(const ListenerState&) const = default;
};

/// One queue pair or TCP connection. The host, subsystem and controller are set by its Connect command.
struct ConnectionInfo {
    uint64_t id = 0;  ///< never reused
    target::PortId port = 0;
    std::string peer;  ///< address and port
    std::string local;
    std::string device;
    std::string provider;
    std::optional<uint8_t> traffic_class;
    std::optional<size_t> poller;  ///< an index into the I/O pollers; none for the admin poller
    uint16_t queue_id = 0;
    uint16_t entries = 0;
    Time since;

    std::string host;
    std::string subsystem;
    uint16_t controller_id = 0;

    Transport transport = Transport::rdma;  ///< TCP has no device, provider or traffic class
    bool tls = false;
    bool header_digest = false;
    bool data_digest = false;
};

struct EndedConnection {
    ConnectionInfo connection;
    target::CloseReason close_reason;
    Time at;
};

struct BufferUsage {
    size_t allocated = 0;  ///< bytes pinned now, receive buffers included
    size_t cap = 0;
};

struct Report {
    std::vector<ListenerState> listeners;
    std::vector<ConnectionInfo> connections;
    std::vector<EndedConnection> recently_ended;  ///< oldest first
    std::array<uint64_t, target::close_code_count> ended_by_reason{};
    uint64_t accepted = 0;
    uint64_t rejected = 0;             ///< for lack of room or for their parameters, before any command
    std::vector<BufferUsage> buffers;  ///< by I/O poller
};

}  // namespace nvmeofd::transport
