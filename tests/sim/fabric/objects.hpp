#pragma once

#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <boost/container/small_vector.hpp>
#include <deque>
#include <map>
#include <optional>

#include "core/file_descriptor.hpp"
#include "tests/sim/fabric/fabric.hpp"

/// What stands behind the pointers that the libraries hand out. Each object extends its C
/// structure, and outlives its destruction so that a later use can be reported.
namespace nvmeofd::sim {

struct Context;
struct Connection;
struct Qp;

/// An IP address, without a port.
struct Ip {
    sa_family_t family = AF_UNSPEC;
    std::array<uint8_t, 16> bytes{};

    static Ip parse(const std::string& text);
    static Ip of(const sockaddr& address);
    sockaddr_storage with_port(uint16_t port) const;
    std::string text() const;
    bool is_wildcard() const { return bytes == decltype(bytes){}; }
    bool shares_subnet_with(const Ip& other) const;
    bool operator==(const Ip&) const = default;
};

uint16_t port_of(const sockaddr& address);

struct Device : ibv_device {
    Profile profile;
    std::vector<Ip> addresses;
    int index = 0;
    bool removed = false;
    Context* cm_context = nullptr;  ///< librdmacm opens one and never closes it
    std::map<uint32_t, Qp*> queue_pairs;
    Counters counters;
};

struct Object {
    Device* nic = nullptr;
    bool alive = true;
    int users = 0;  ///< objects that must be destroyed before this one
};

/// A descriptor that is readable exactly while its owner has events.
class Signal {
public:
    /// Returns the descriptor.
    int open();
    void close() { descriptor_ = {}; }
    void set(bool readable);
    bool blocks();

private:
    FileDescriptor descriptor_;
    bool readable_ = false;
    bool blocking_ = true;
};

/// Events that have been taken and not acknowledged. Destroying their object waits for them, which
/// is a deadlock on the thread that took them.
struct Unacknowledged {
    unsigned count = 0;
    pthread_t taker{};

    void add() { ++count, taker = pthread_self(); }
    bool would_deadlock() const { return count && pthread_equal(taker, pthread_self()); }
};

struct Context : verbs_context, Object {
    Signal signal;
    std::deque<ibv_async_event> events;
};

struct Td : ibv_td, Object {
    std::array<uint64_t, 64> doorbell_register{};
};

struct Pd : ibv_pd, Object {
    /// Only in a parent domain.
    Pd* parent = nullptr;
    Td* thread_domain = nullptr;
};

/// The memory of a queue that mlx5dv_init_obj() has handed over.
struct Ring {
    std::vector<mlx5_cqe64> blocks;
    std::array<uint32_t, 2> records{};
    uint32_t count = 0;  ///< of entries that the card has taken, or written
    uint16_t next = 0;   ///< in a shared receive queue's list

    explicit operator bool() const { return !blocks.empty(); }
};

struct Mr : ibv_mr, Object {
    unsigned access = 0;
    bool invalidatable = false;
    bool invalidated = false;
};

struct Cq;

struct CompletionChannel : ibv_comp_channel, Object {
    Signal signal;
    std::deque<Cq*> events;
};

struct Completion {
    ibv_wc entry{};
    Qp* qp = nullptr;
    /// Like mlx5, the fabric frees a queue's slots only when their completion is polled.
    uint32_t send_slots = 0;
    bool is_receive = false;
};

struct Cq : ibv_cq_ex, Object {
    std::deque<Completion> completions;
    bool armed = false;
    bool single_threaded = false;
    bool purged_unlocked = false;
    ibv_wc current{};  ///< between ibv_start_poll and ibv_end_poll
    uint32_t events = 0;
    Ring ring;
    std::array<uint64_t, 5> doorbell_page{};
    Unacknowledged unacknowledged;
};

using SgeList = boost::container::small_vector<ibv_sge, 2>;

struct Receive {  // NOLINT(bugprone-exception-escape): Boost's move is not marked noexcept
    uint64_t id = 0;
    SgeList sges;
};

struct ReceiveQueue {
    std::deque<Receive> posted;
    uint32_t slots_used = 0;
    uint32_t capacity = 0;
    uint32_t max_sge = 0;
    Ring ring;
};

struct Srq : ibv_srq, Object {
    bool purged_unlocked = false;
    ReceiveQueue receives;
};

struct Send {  // NOLINT(bugprone-exception-escape): the same
    uint64_t id = 0;
    ibv_wr_opcode opcode = IBV_WR_SEND;
    unsigned flags = 0;
    SgeList sges;
    boost::container::small_vector<std::byte, 16> inline_data;
    uint64_t remote_address = 0;
    uint32_t remote_key = 0;  ///< or the key to invalidate
    ibv_wc_status status = IBV_WC_SUCCESS;
    bool found_no_receive = false;
};

/// What lies between ibv_wr_start and ibv_wr_complete.
struct Batch {
    std::vector<Send> sends;
    bool awaits_data = false;
    int error = 0;
};

struct Qp : ibv_qp_ex, Object {
    ibv_qp_attr attributes{};  ///< with the true state, which qp_base.state lags
    bool signals_all = false;
    std::optional<uint64_t> builders;  ///< send_ops_flags
    std::optional<Batch> batch;
    Unacknowledged unacknowledged;
    Connection* connection = nullptr;
    int side = 0;
    bool busy = false;
    bool was_reset = false;

    Ring send_ring;
    std::deque<Send> sends;
    size_t issued = 0;  ///< how many of `sends` have left
    uint32_t send_slots_used = 0;
    uint32_t unsignalled = 0;  ///< finished requests whose slots the next completion frees
    uint32_t reads_posted = 0;
    uint32_t reads_issued = 0;

    ReceiveQueue receives;
    std::optional<Receive> filling;  ///< taken by a message of which only a part has arrived
    size_t receives_to_flush = 0;
    unsigned last_wqe_events_due = 0;

    ibv_qp_state state() const { return attributes.qp_state; }
    ReceiveQueue& receive_queue() {
        return qp_base.srq ? static_cast<Srq*>(qp_base.srq)->receives : receives;
    }
};

struct CmEvent : rdma_cm_event {
    std::vector<std::byte> private_data;
};

struct EventChannel : rdma_event_channel, Object {
    Signal signal;
    std::deque<std::unique_ptr<CmEvent>> events;
};

/// One side's terms for a connection, as the other side sees them: the depths are swapped.
struct Terms {
    std::vector<std::byte> private_data;
    rdma_conn_param parameters{};
};

struct Id : rdma_cm_id, Object {
    enum class State {
        idle,
        bound,
        listening,
        address_resolved,
        route_resolved,
        connecting,  ///< active: the request has been sent
        responded,   ///< active: the reply has come
        requested,   ///< passive: the request has come
        accepted,    ///< passive: the reply has been sent
        established,
        disconnecting,  ///< has asked to disconnect
        asked_to_disconnect,
        closed,
    };

    State state = State::idle;
    bool one_family = false;  ///< RDMA_OPTION_ID_AFONLY
    bool reuses_address = false;
    int backlog = 0;
    ibv_sa_path_rec path{};
    bool hears_events = true;  ///< a passive id does not until it accepts
    bool saw_early_data = false;
    Terms peer;
    Unacknowledged unacknowledged;
    Connection* connection = nullptr;
    int side = 0;
};

struct Message {
    enum class Kind { request, reply, ready, reject, disconnect, disconnect_reply, timewait_over };

    Kind kind = Kind::request;
    Terms terms;
    int reason = 0;
};

struct Connection {
    static constexpr int active = 0;
    static constexpr int passive = 1;

    struct End {
        Id* id = nullptr;
        Qp* qp = nullptr;
        std::deque<Message> inbox;
    };

    ConnectionInfo info;
    std::array<End, 2> ends;
    bool paused = false;
    bool black_holed = false;
    bool broken = false;  ///< data no longer crosses, and sends fail without waiting for time_out()
    bool busy = false;
};

inline ibv_mtu mtu_of(const Device& device) {
    return device.profile.mtu == 4096 ? IBV_MTU_4096 : IBV_MTU_1024;
}

inline Context& context_of(ibv_context* context) {
    return *static_cast<Context*>(verbs_get_ctx(context));
}

inline Cq& cq_of(ibv_cq* cq) {
    return *static_cast<Cq*>(reinterpret_cast<ibv_cq_ex*>(cq));
}

/// The domain that memory is registered in.
inline const ibv_pd* root_of(const ibv_pd* pd) {
    const Pd* const parent = static_cast<const Pd*>(pd)->parent;
    return parent ? parent : pd;
}

inline Qp& qp_of(ibv_qp_ex* qp) {
    return *static_cast<Qp*>(qp);
}

inline Qp& qp_of(ibv_qp* qp) {
    return qp_of(reinterpret_cast<ibv_qp_ex*>(qp));
}

}  // namespace nvmeofd::sim
