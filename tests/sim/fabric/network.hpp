#pragma once

#include <fmt/format.h>

#include <span>

#include "tests/sim/fabric/dice.hpp"
#include "tests/sim/fabric/objects.hpp"
#include "tests/sim/fabric/quiet_lock.hpp"

/// The inside of the fabric, shared by its source files.
namespace nvmeofd::sim {

struct Network {
    struct PlannedFault {
        Fault fault;
        unsigned countdown;
        std::string device;
    };

    struct LoggedCall {
        std::string device;
        std::string text;
    };

    explicit Network(uint64_t seed) : dice(seed) {}

    std::mutex mutex;
    Dice dice;
    Fingerprint fingerprint;
    Census census;
    const char* current_call = "";
    std::vector<std::string> violations;
    std::vector<PlannedFault> faults;
    std::optional<std::vector<LoggedCall>> calls;
    uint16_t next_port = 32768;

    std::deque<Device> devices;
    std::deque<Context> contexts;
    std::deque<Td> tds;
    std::deque<Pd> pds;
    std::deque<Mr> mrs;  ///< keys are derived from the index, and so never reused
    std::deque<CompletionChannel> completion_channels;
    std::deque<Cq> cqs;
    std::deque<Srq> srqs;
    std::deque<Qp> qps;
    std::deque<EventChannel> event_channels;
    std::deque<Id> ids;
    std::deque<Connection> connections;

    /// Those that may have something to do in step().
    std::vector<Qp*> busy_qps;
    std::vector<Connection*> busy_connections;

    /// Those whose rings mlx5dv_init_obj() has handed over.
    std::vector<Cq*> ring_cqs;
    std::vector<Srq*> ring_srqs;
    std::vector<Qp*> ring_qps;
};

// network.cpp

void install(Network* instance);
Network& network();

/// Holds the fabric's lock for the length of an entry point.
class Call {
public:
    explicit Call(const char* name);

    /// Logs the call, and reports an object that has been destroyed. Returns whether it is alive.
    bool on(const Object& object, std::string_view detail = {}) const;

private:
    QuietLock lock_;
};

void record_violation(const std::string& text);

/// Records a violation, and returns EINVAL.
template <class... Args>
int violation(fmt::format_string<Args...> format, Args&&... args) {
    record_violation(fmt::vformat(format, fmt::make_format_args(args...)));
    return EINVAL;
}

bool is_alive(const Object& object);

/// The checks of every destroying call. Returns 0 once the object is marked as gone.
int retire(const Call& call, Object& object, int& census);

/// 0, or the errno value with which this call has to fail: a planned fault, or a removed device.
int failure(Fault fault, const Device* device);

/// The two ways in which the libraries report failure.
std::nullptr_t null_with(int code);
int minus_one_with(int code);

/// The errno value for a read of a channel that has no event.
int nothing_to_read(Signal& signal, const Device* device);

// verbs.cpp

Context& open_context(Device& device);
void raise_async(Context& context, const ibv_async_event& event);
void raise_async(Qp& qp, ibv_event_type type);
Mr* find_mr(uint32_t key);

/// The memory behind `key`, if it covers the range, lies in `pd` and grants `access`.
std::byte* translate(const ibv_pd* pd, uint32_t key, uint64_t address, uint64_t length, unsigned access);

// completions.cpp

void complete(ibv_cq* cq, const Completion& completion);
void purge_completions(ibv_cq* cq, Qp& qp);
void drop_other_completions(const Qp& flushed);
int poll_cq(ibv_cq* cq, int most, ibv_wc* entries);
int arm_cq(ibv_cq* cq, int solicited_only);
ibv_cq_ex* create_extended_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes);
ibv_wc take_oldest(Cq& cq);
void raise_completion_event(Cq& cq);

// queue_pairs.cpp

ibv_qp_init_attr_ex extend(ibv_pd* pd, const ibv_qp_init_attr& attributes);
ibv_qp* create_qp(ibv_context* context, const ibv_qp_init_attr_ex& attributes);
ibv_qp* create_extended_qp(ibv_context* context, ibv_qp_init_attr_ex* attributes);
int modify_qp(Qp& qp, const ibv_qp_attr& attributes, int mask);
int destroy_qp(const Call& call, Qp& qp);

// posting.cpp

void install_posting(ibv_context_ops& operations);
void install_builders(ibv_qp_ex& qp);
/// These return 0 or an errno value.
int accept_send(Qp& qp, Send send);
int accept_receive(ReceiveQueue& queue, ibv_pd* pd, Receive receive);
int accept_own_receive(Qp& qp, Receive receive);

// rings.cpp

/// Takes what has been posted, consumed and armed through rings. Returns whether that raised an event.
bool read_rings();
void write_to_ring(Cq& cq, const Completion& completion);

// wire.cpp

void mark_busy(Qp& qp);
void enter_error(Qp& qp);
bool has_work(const Qp& qp);
/// Returns whether the queue pair could do something.
bool advance(Qp& qp);

// cm_connections.cpp

/// What librdmacm does to an id's own queue pair as it hands out `event`.
void drive_own_qp(rdma_cm_event& event);

// handshake.cpp

/// Why a connection was rejected, in InfiniBand's numbers.
inline constexpr int reject_timeout = 4;
inline constexpr int reject_no_listener = 8;
inline constexpr int reject_by_consumer = 28;

Device* device_with(const Ip& address);
Id& make_id(rdma_event_channel* channel, void* user_context);
void attach_to_device(Id& id, Device& device);
/// Gives the id its path record, which iWARP does not have.
void publish_path(Id& id);
void raise_cm(Id& id, rdma_cm_event_type type, int status = 0, const Terms& terms = {});
void send_to(Connection& connection, int side, Message message);
void establish(Id& id);
void begin_timewait(Id& id);
/// Tells the peer what the kernel would when `id` is destroyed.
void hang_up(Id& id);
/// Ends one side of a connection whose peer cannot be reached.
void give_up(Id& id);
/// Delivers one message, if one can be.
bool advance(Connection& connection);

}  // namespace nvmeofd::sim
