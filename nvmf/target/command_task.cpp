#include "nvmf/target/command_task.hpp"

#include <algorithm>

#include "nvmf/target/io/data_path.hpp"
#include "nvmf/target/target.hpp"

namespace nvmeofd::target {

CommandTask CommandTask::promise_type::get_return_object() {
    request_.task = std::coroutine_handle<promise_type>::from_promise(*this);
    request_.then = [](Request& request) { request.task.resume(); };
    if (Request* partner = request_.partner) {
        partner->task = request_.task;
        partner->then = request_.then;
    }
    return {};
}

CommandTask::promise_type::~promise_type() {
    const Status outcome = request_.status ? request_.status : returned_;
    Request* const partner = std::exchange(request_.partner, nullptr);
    finish(request_, outcome);
    if (!partner) return;
    const Status inherited = outcome ? status::fused_failed : status::success;
    finish(*partner, partner->status ? partner->status : inherited);
}

Status expect_data(Request& request, uint64_t bytes) {
    if (bytes > limits::transfer_bytes) return blame(request, dword(10));
    if (request.offered != bytes) return blame(request, dword(8), status::sgl_length_invalid);
    return status::success;
}

Progress receive(Request& request, uint32_t bytes) {
    if (request.capsule_data) return at_once;
    fetch_data(request, bytes);
    return later;
}

Progress prepare_reply(Request& request) {
    return request.queue->poll_group().buffers().take(request, *request.quota, request.offered);
}

void set_reply(Request& request, std::span<const std::byte> content) {
    const size_t copied = std::min<size_t>(content.size(), request.offered);
    std::copy_n(content.begin(), copied, request.buffer->data);
    std::fill(request.buffer->data + copied, request.buffer->data + request.offered, std::byte{});
    request.transfer = request.offered;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the coroutine outlives its caller
CommandTask reply(Request& request, std::vector<std::byte> content) {
    co_await prepare_reply(request);
    set_reply(request, content);
    co_return status::success;
}

std::function<void()> waker(Request& request) {
    return [&request, &poller = request.queue->poll_group().poller()] {
        poller.post([&request] { request.task.resume(); });
    };
}

void run_on_worker(Request& request, Task job) {
    request.queue->poll_group().target().workers().run(
        [job = std::move(job), wake = waker(request)]() mutable {
            std::exchange(job, {})();
            wake();
        });
}

}  // namespace nvmeofd::target
