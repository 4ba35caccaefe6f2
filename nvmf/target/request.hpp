#pragma once

#include <boost/intrusive/list.hpp>
#include <coroutine>

#include "core/buffer_pool.hpp"
#include "core/clock.hpp"
#include "core/storage/io.hpp"
#include "nvmf/spec/status.hpp"
#include "nvmf/target/write_gate.hpp"

namespace nvmeofd::target {

namespace status = spec::status;
using spec::Status;

class Queue;
struct Account;
struct Lane;
struct Traffic;

using WaitHook =
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

/// One command, from its arrival until its response has been sent. The transport owns it and reuses
/// it. It is its own disk operation, and is in one Fifo at a time through that.
struct alignas(64) Request : storage::Io {
    // The transport sets these before Queue::submit().
    spec::Command command;
    std::byte* capsule_data = nullptr;  ///< page-aligned; null when the data is in the host's memory
    storage::MemoryKey capsule_memory = storage::unregistered_memory;
    uint32_t offered = 0;  ///< the length of the data, by the SGL

    // The transport reads these when it finds the request among a shard's fetches or answers.
    uint32_t transfer = 0;     ///< bytes to fetch into `buffer`, or to send ahead of the response
    Buffer* buffer = nullptr;  ///< an answer with a transfer and no buffer sends zeroes
    spec::Completion completion;
    bool unanswered = false;  ///< it ends without a response

    // The rest is the target's.
    enum class AtGate : uint8_t { no, waiting, inside };

    AtGate at_gate = AtGate::no;
    Status status = status::success;  ///< why it has to end early
    uint16_t blamed_byte = 0xffff;    ///< for the error log
    uint32_t generation = 0;          ///< of the subsystem, when its access was last checked
    Queue* queue = nullptr;
    Lane* lane = nullptr;  ///< while it runs on a namespace
    Traffic* traffic = nullptr;
    Account* account = nullptr;
    Time arrived;
    std::coroutine_handle<> routine;

    // A plain Read needs none of the cache lines from here on.
    void (*then)(Request&) = nullptr;  ///< what follows its wait
    uint64_t wanted = 0;               ///< the bytes that it waits for a buffer or a rate limit to allow
    Request* partner = nullptr;        ///< the Write that is fused to this Compare
    WaitHook wait_hook;
    WriteGate::Ticket ticket;
};

/// Requests that wait for something, and can be cancelled.
using WaitList =
    boost::intrusive::list<Request, boost::intrusive::member_hook<Request, WaitHook, &Request::wait_hook>,
                           boost::intrusive::constant_time_size<false>>;

inline Request& pop_first(WaitList& list) {
    Request& request = list.front();
    list.pop_front();
    return request;
}

/// The result of asking for something that a request may have to wait for. After `later`, the
/// request's `then` runs when it is there, never from within the asking call. A routine awaits it.
struct [[nodiscard]] Progress {
    bool ready;

    explicit operator bool() const { return ready; }
    bool await_ready() const { return ready; }
    void await_suspend(std::coroutine_handle<>) const {}
    void await_resume() const {}
};
inline constexpr Progress at_once{true};
inline constexpr Progress later{false};

/// Ends a wait: runs `then`, unless the request's queue has closed meanwhile.
void proceed(Request& request);

/// Ends a request that is not inside a routine, and hands it to the transport.
void finish(Request& request, Status status);

/// Ends a request whose wait is over, or cancelled, instead of letting it go on.
void abandon(Request& request, Status status);

/// Abandons a request if it waits where it can be taken out. Not if a disk, NIC or worker has it.
bool cancel(Request& request, Status status);

/// Notes which byte of the command was at fault.
inline Status blame(Request& request, size_t byte, Status status = status::invalid_field) {
    request.blamed_byte = static_cast<uint16_t>(byte);
    return status;
}

/// The offset of a command's dword, for blame().
constexpr size_t dword(size_t index) {
    return 4 * index;
}

}  // namespace nvmeofd::target
