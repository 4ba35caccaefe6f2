#pragma once

#include "core/endpoint.hpp"
#include "nvmf/auth/tls_key.hpp"
#include "nvmf/host/buffer.hpp"
#include "nvmf/host/host.hpp"

namespace nvmeofd::host {

struct TcpOptions {
    bool header_digest = false;
    bool data_digest = false;

    /// With it, the connection starts with TLS.
    std::optional<auth::TlsCredentials> tls;
    auth::IdentityVersion identity_version = auth::IdentityVersion::v1;
};

struct Route {
    Address target;
    Address source;  ///< empty leaves it to the routing table
    std::optional<uint8_t> type_of_service;
    Transport transport = Transport::rdma;
    TcpOptions tcp;

    bool is_tcp() const { return transport == Transport::tcp; }

    /// `address` as people write it for this transport.
    std::string text_of(const Address& address) const {
        return (is_tcp() ? "tcp://" : "") + address.to_string();
    }
};

/// What resolving a route found. TCP has only the source.
struct Path {
    Address source;
    std::string device;
    rdma::Provider provider{};
    std::optional<uint32_t> mtu_bytes;
    std::optional<uint8_t> traffic_class;
};

struct QueueOptions {
    static constexpr uint16_t max_depth = 4095;

    Route route;
    uint16_t queue_id = 0;
    uint16_t controller_id = 0;

    /// Commands on the wire at once, from 1 to max_depth. The target is told of one more entry.
    uint16_t depth = 31;

    /// For the handshake and for each command but Asynchronous Event Request. It ends the queue.
    Duration timeout = std::chrono::seconds(30);

    /// These replace what RDMA's handshake would say.
    std::optional<std::vector<std::byte>> private_data;
    std::optional<rdma::ReadDepths> read_depths;

    auth::TlsNames tls_names;
};

/// How a request's buffer travels.
enum class Placement {
    automatic,  ///< in the capsule if it is a write's and within the queue's limit, else keyed
    keyed,      ///< outside the capsule; on TCP, in data PDUs
    in_capsule,
    whole_capsule,  ///< it is the capsule, of any length; only the command id is written into it
};

struct Request {
    /// The queue sets its id and, if there is a buffer, its SGL.
    spec::Command command;
    Buffer buffer;

    /// Called exactly once, when the device has finished with the buffer.
    ReplyHandler done;
    Placement placement = Placement::automatic;
};

/// A command id is a slot number plus a generation, so that a duplicate completion is detected.
inline constexpr uint16_t slot_mask = QueueOptions::max_depth;

/// The transport behind one Queue. Every function that can fail throws Error, which ends the connection. Once
/// it is destroyed, nothing touches any command's buffer.
class Connection {
public:
    /// None of these may destroy the connection, or add to it.
    class Events {
    public:
        virtual void routed() = 0;
        virtual void established() = 0;

        /// The transport no longer reads that slot's capsule.
        virtual void sent(uint16_t slot) = 0;
        virtual void answered(const spec::Completion& completion) = 0;

    protected:
        virtual ~Events() = default;
    };

    virtual ~Connection() = default;

    /// Known once it is routed.
    virtual Path path() const = 0;
    virtual std::shared_ptr<rdma::Device> device() const { return nullptr; }

    /// For the next flush(), once it is established. The request has its id, and a placement that is not
    /// automatic.
    virtual void add(Request& request) = 0;

    /// Both return whether they did anything.
    virtual bool reap() = 0;
    virtual bool flush() = 0;

    /// See Source::arm().
    virtual void arm() {}
};

}  // namespace nvmeofd::host
