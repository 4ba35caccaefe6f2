#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "tests/sim/fabric/profile.hpp"

namespace nvmeofd::sim {

struct Network;

/// What Fabric::fail() can make go wrong.
enum class Fault {
    post_send,     ///< one work request, of a chain or of an ibv_wr_* batch; writing a ring cannot fail
    post_receive,  ///< one work request, to a queue pair or a shared receive queue
    register_memory,
    create_pd,
    create_channel,  ///< for completions
    create_cq,
    resize_cq,
    create_srq,
    create_qp,
    modify_qp,  ///< to any state but ERR
    listen,
    resolve_route,
    connect,
    accept,
    ready_message,  ///< the handshake's third message is lost: only rdma_notify() establishes
};

/// The objects that exist. Equal to Census{} when everything has been given back.
struct Census {
    int contexts = 0;            ///< from ibv_open_device
    int lists = 0;               ///< of devices
    int protection_domains = 0;  ///< with parent domains and thread domains
    int memory_regions = 0;
    int completion_channels = 0;
    int completion_queues = 0;
    int shared_receive_queues = 0;
    int queue_pairs = 0;
    int event_channels = 0;
    int ids = 0;
    int unacknowledged_events = 0;  ///< of the connection manager
    size_t registered_bytes = 0;

    bool operator==(const Census&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Census& census);

/// What has happened on a device: lawful, but a careful program keeps some of these at zero.
struct Counters {
    uint64_t doorbells = 0;
    uint64_t sends = 0;
    uint64_t reads = 0;
    uint64_t writes = 0;
    uint64_t invalidations = 0;        ///< sends with invalidate
    uint64_t reads_beyond_depth = 0;   ///< posted while the negotiated depth was used up
    uint64_t receiver_not_ready = 0;   ///< messages that found no receive on this device
    uint64_t purged_receives = 0;      ///< shared receives whose completions a destroy discarded
    uint64_t abandoned_receives = 0;   ///< see Profile::abandons_partial_receive
    uint64_t dropped_completions = 0;  ///< see Profile::flush_drops_others
    uint64_t polls = 0;                ///< of completion queues
};

struct ConnectionInfo {
    uint32_t id = 0;           ///< never reused
    uint16_t source_port = 0;  ///< the active side's, in host byte order
    std::string source_address;
    std::string active_device;
    std::string passive_device;
    std::vector<std::byte> private_data;  ///< of the request
    bool established = false;
};

/// The controls of a stand-in for libibverbs, librdmacm and libmlx5. While a Fabric exists, the
/// C entry points act on it; there is one at a time. Any thread may call anything.
///
/// Nothing crosses the wire, and no work request completes, except in step(). Channels have real
/// descriptors. Misuse of the libraries is recorded as a violation, and a Fabric that is destroyed
/// with violations that nobody took ends the process.
///
/// Where a call takes an optional `device`, an empty name means all of them.
class Fabric {
public:
    explicit Fabric(uint64_t seed = 1);
    ~Fabric();

    /// Addresses are numeric, IPv4 or IPv6. Without a source address, an active side leaves by the
    /// last device that was added on its destination's /24 or /64, which may be the destination.
    void add_device(const std::string& name, const Profile& profile,
                    const std::vector<std::string>& addresses);

    /// Hot removal: DEVICE_REMOVAL and DEVICE_FATAL, no flushes, and descriptors that stay readable.
    void remove_device(const std::string& name);
    /// Brings a removed device back, with a new context.
    void restore_device(const std::string& name);
    /// A bonding failover: ADDR_CHANGE for every id that is bound to the device.
    void change_address(const std::string& name);
    /// Raises the port's event, if the profile does. Traffic is not affected.
    void announce_link(const std::string& name, bool up);
    /// Names the device's folder in sysfs, which the caller fills. It has none to begin with.
    void set_sysfs_folder(const std::string& name, const std::string& folder);

    /// Does one thing, chosen by the seed among all that could happen next. False if nothing can.
    bool step();
    /// Steps until nothing can happen. Returns whether anything did.
    bool settle();

    /// Those that either side still holds, oldest first.
    std::vector<ConnectionInfo> connections() const;
    /// Breaks a connection at whatever step it has reached. Both sides get an event.
    void drop(uint32_t connection);
    /// From now on nothing crosses, and nobody is told.
    void black_hole(uint32_t connection);
    /// The same for every connection that a device has now.
    void black_hole(const std::string& device);
    /// Holds a connection's traffic back, or lets it go on.
    void pause(uint32_t connection, bool paused = true);
    /// Lets retries run out: sends and handshakes that wait on a black hole fail.
    void time_out();

    /// Makes the `nth` such call from now fail, once. 1 is the next.
    void fail(Fault fault, unsigned nth = 1, const std::string& device = {});
    void cancel_faults();

    /// Makes `rkey` valid and lets a peer invalidate it, like a kernel's fast registration. A send
    /// that invalidates any other key breaks its connection.
    void allow_invalidation(uint32_t rkey);

    /// Starts a log of calls by name. A state change reads "ibv_modify_qp RTR". What librdmacm does
    /// inside a call is left out, and so are polling, arming and taking events.
    void record_calls();
    std::vector<std::string> take_calls(const std::string& device = {});

    std::vector<std::string> take_violations();
    Census census() const;
    Counters counters(const std::string& device = {}) const;
    /// How many receives each of the device's shared receive queues holds.
    std::vector<size_t> shared_receives(const std::string& device) const;
    /// The access flags of each of the device's memory regions.
    std::vector<unsigned> region_access(const std::string& device) const;
    /// A hash of every completion and event so far: equal for two runs that went the same way.
    uint64_t fingerprint() const;

private:
    std::unique_ptr<Network> network_;
};

}  // namespace nvmeofd::sim
