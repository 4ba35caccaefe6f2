#pragma once

#include <functional>
#include <memory>

#include "core/poller.hpp"
#include "core/storage/engine.hpp"
#include "core/units.hpp"
#include "nvmf/target/target.hpp"
#include "nvmf/transport/connection_table.hpp"
#include "nvmf/transport/saved_connections.hpp"
#include "rdma/driver.hpp"

namespace nvmeofd::transport {

class Acceptor;
class RdmaPollGroup;
namespace tcp {
class Acceptor;
}

struct ListenerSettings {
    target::PortId port = 0;
    Endpoint endpoint;

    // Only for TCP.
    Tls tls = Tls::off;
    uint16_t discovery_port = 0;  ///< 0 is none

    bool operator==(const ListenerSettings&) const = default;
};

using OnListeners = std::function<void(std::vector<ListenerState>)>;
using OnSaved = std::function<void(SavedConnections)>;

struct Options {
    std::string provider = "auto";    ///< or another name of an rdma::Provider
    size_t buffer_bytes = 256 * MiB;  ///< the cap for each I/O poller; at least 16 MiB
    size_t max_connections = 4096;

    /// Capsules that each I/O poller can receive at once on a device with shared receive queues. It
    /// is lowered to fit a quarter of `buffer_bytes`.
    size_t shared_receives = 1536;
    storage::EngineOptions storage;
    rdma::DriverOptions drivers;
    bool sockets_use_io_uring = true;  ///< on the I/O pollers; otherwise epoll
};

struct IoPoller {
    Poller* poller = nullptr;
    int numa_node = -1;
};

/// The loops that a server runs on. Each is a different one, and outlives the server.
struct Pollers {
    Poller* listener = nullptr;
    Poller* admin = nullptr;
    std::vector<IoPoller> io;
};

/// NVMe over RDMA and TCP for one target. Make and destroy it while its pollers are not running. In between
/// any thread may call it; callbacks run on the listener's thread.
class Server {
public:
    Server(target::Target& target, const Pollers& pollers, const Options& options);

    /// If it ever listened, stop() must have reported `idle`.
    ~Server();

    /// Listens on these and no others; connections made through any other are closed. One that cannot
    /// listen (no device, no such address, a busy port) keeps trying. `done` follows the first try.
    void listen(std::vector<ListenerSettings> listeners, OnListeners done);

    /// Carries on with an earlier process's connections, or closes those that have expired or are no longer
    /// allowed. Call it before the first listen(), with the same listeners, so that their commands come
    /// first.
    void resume(SavedConnections saved, std::vector<ListenerSettings> listeners);

    /// `changed` runs when a listener starts or stops listening by itself. Set it before listen().
    void on_listener_change(OnListeners changed);

    /// Involves the listener's thread alone.
    void report(std::function<void(Report)> done);

    /// Stops listening and taking commands, gives those in flight at most `grace` to be answered, and
    /// closes every connection. `closed` follows in bounded time, whatever the disks do. `idle` follows
    /// once no command is left on any disk, which a hung disk can put off for ever.
    /// With `save`, the TCP connections that can be resumed stay open, and go to it before `closed`.
    void stop(Duration grace, std::function<void()> closed, std::function<void()> idle, OnSaved save = {});

private:
    std::vector<ListenerState> listener_states() const;

    Poller& listener_;
    std::vector<std::unique_ptr<target::PollGroup>> poll_groups_;  ///< the admin poller's is first
    ConnectionTable table_;
    std::vector<std::unique_ptr<RdmaPollGroup>> rdma_groups_;
    std::unique_ptr<Acceptor> acceptor_;
    std::unique_ptr<tcp::Acceptor> tcp_acceptor_;
};

}  // namespace nvmeofd::transport
