#pragma once

#include <boost/intrusive/list.hpp>
#include <coroutine>

#include "core/buffer_pool.hpp"
#include "core/clock.hpp"
#include "core/storage/io.hpp"
#include "nvmf/spec/status.hpp"
#include "nvmf/target/io/write_gate.hpp"

namespace nvmeofd::target {

namespace status = spec::status;
using spec::Status;

class Queue;
struct Quota;
struct HostChannel;
struct Traffic;

using AutoUnlink = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;
using WaitHook = boost::intrusive::list_member_hook<AutoUnlink>;

/// One command, from its arrival until its response has been sent. The transport owns it and reuses
/// it. It is also its own disk operation, whose `next` pointer lets it be in one Fifo at a time.
struct alignas(64) Request : storage::Io {
    // The transport sets these before Queue::submit().
    spec::Command command;
    std::byte* capsule_data = nullptr;  ///< page-aligned; null when the data is in the host's memory
    storage::MemoryKey capsule_memory = storage::unregistered_memory;
    uint32_t offered = 0;  ///< the length of the data, by the SGL

    // The transport reads these when it finds the request among its fetches or answers.
    uint32_t transfer = 0;     ///< bytes to fetch into `buffer`, or to send ahead of the response
    Buffer* buffer = nullptr;  ///< an answer with a transfer and no buffer sends zeroes
    spec::Completion completion;

    // Only the target uses the rest.
    enum class AtGate : uint8_t { no, waiting, inside };

    AtGate at_gate = AtGate::no;
    bool unanswered = false;          ///< it ends without a response
    Status status = status::success;  ///< why it has to end early
    uint16_t blamed_byte = 0xffff;    ///< for the error log
    uint32_t generation = 0;          ///< of the subsystem, when its access was last checked
    Queue* queue = nullptr;
    HostChannel* host_channel = nullptr;  ///< while it runs on a namespace
    Traffic* traffic = nullptr;
    Quota* quota = nullptr;
    Time arrived;
    std::coroutine_handle<> task;

    // A plain Read needs none of the cache lines from here on.
    void (*then)(Request&) = nullptr;  ///< the continuation that runs after a wait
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

/// The result of an operation that may have to wait. After `later`, the request's `then` runs when the wait
/// ends, never from within the call that returned it. A CommandTask can co_await it.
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

/// Ends a request that is not inside a task, and hands it to the transport.
void finish(Request& request, Status status);

/// Ends a request with `status` instead of resuming it. A task's coroutine frame is destroyed.
void abandon(Request& request, Status status);

/// Abandons a request that is in a wait list or waits at the gate. False if a disk, NIC or worker has it.
bool cancel(Request& request, Status status);

/// Records the offset of the bad field for the error log, and returns `status`.
inline Status blame(Request& request, size_t byte, Status status = status::invalid_field) {
    request.blamed_byte = static_cast<uint16_t>(byte);
    return status;
}

/// Finishes a request with an error in the field at offset `byte` of its command.
inline void reject(Request& request, size_t byte, Status status = status::invalid_field) {
    finish(request, blame(request, byte, status));
}

/// The offset of a command's dword, for blame().
constexpr size_t dword(size_t index) {
    return 4 * index;
}

}  // namespace nvmeofd::target
