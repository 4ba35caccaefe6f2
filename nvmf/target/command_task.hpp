#pragma once

#include <cstring>
#include <exception>
#include <functional>
#include <span>

#include "nvmf/target/request.hpp"

namespace nvmeofd::target {

/// The return type of a command handler that has several steps: a coroutine whose first parameter is
/// the request, and which returns its status. It costs an allocation, so Read and Write do not use it.
///
/// A task never sees a cancellation or a disk's error. Its frame is destroyed at the co_await
/// instead, and the request ends with that status.
struct CommandTask {
    class promise_type {
    public:
        template <class... Rest>
        explicit promise_type(Request& request, Rest&...) : request_(request) {}

        /// Runs after the task's locals are gone, however it ended.
        ~promise_type();

        CommandTask get_return_object();
        std::suspend_never initial_suspend() noexcept { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_value(Status status) { returned_ = status; }
        void unhandled_exception() { std::terminate(); }

    private:
        Request& request_;
        Status returned_ = status::fused_failed;  // used if only the fused partner was abandoned
    };
};

/// Checks the SGL against a command that moves exactly `bytes`.
Status expect_data(Request& request, uint64_t bytes);

/// Brings the first `bytes` of the host's data to payload().
Progress receive(Request& request, uint32_t bytes);

inline std::byte* payload(const Request& request) {
    return request.capsule_data ? request.capsule_data : request.buffer->data;
}

template <class T>
T payload_as(const Request& request, size_t index = 0) {
    T value;
    std::memcpy(&value, payload(request) + index * sizeof(T), sizeof(T));
    return value;
}

/// Gets a buffer for as much data as the host has offered room for.
Progress prepare_reply(Request& request);

/// Fills that buffer with `content`, cut short or padded with zeroes.
void set_reply(Request& request, std::span<const std::byte> content);

/// prepare_reply() and set_reply(), for a command that has nothing else to wait for.
CommandTask reply(Request& request, std::vector<std::byte> content);

template <class T>
void append(std::vector<std::byte>& bytes, const T& value) {
    const size_t at = bytes.size();
    bytes.resize(at + sizeof value);
    std::memcpy(&bytes[at], &value, sizeof value);
}

template <class T>
std::vector<std::byte> bytes_of(const T& value) {
    std::vector<std::byte> bytes;
    append(bytes, value);
    return bytes;
}

/// For `co_await later`: call the result once, from any thread. The task then goes on even if its
/// queue has closed, as it may have to finish what it began.
std::function<void()> waker(Request& request);

/// Runs `job` on a worker; follow it with `co_await later`.
void run_on_worker(Request& request, Task job);

}  // namespace nvmeofd::target
