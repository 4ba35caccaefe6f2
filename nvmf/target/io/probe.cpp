#include "nvmf/target/io/probe.hpp"

#include <exception>

#include "nvmf/target/io/scratch.hpp"

namespace nvmeofd::target {
namespace {

constexpr std::chrono::milliseconds probe_lifetime{100};

Time& trusted_until(const Request& request) {
    HostChannel& channel = *request.host_channel;
    return request.command.opcode == nvme_cmd_write ? channel.writes_trusted_until
                                                    : channel.reads_trusted_until;
}

Status reason_to_end(const Request& request, Status probed) {
    // A read error still shows that the disk responds, and a Write may repair the block.
    if (probed && probed != status::read_error) return probed;

    // Closing a queue or outdating a channel cancels requests once, and skipped this one during the probe.
    if (request.queue->closed()) return status::aborted_with_queue;
    return request.host_channel->ns.outdated ? status::path_error : status::success;
}

/// A coroutine that does its I/O with a waiting request, which may be in a CommandTask, and then restores it.
struct Probe {
    class promise_type {
    public:
        explicit promise_type(Request& request)
            : request_(request), operation_(request), task_(request.task), then_(request.then) {
            request.host_channel->probing = true;
        }

        ~promise_type() {
            leave_gate(request_);
            static_cast<storage::Io&>(request_) = operation_;
            request_.task = task_;
            request_.then = then_;
            request_.host_channel->probing = false;

            const Status probed = std::exchange(request_.status, status::success);
            if (const Status failure = reason_to_end(request_, probed)) {
                abandon(request_, failure);
            } else {
                PollGroup& poll_group = request_.queue->poll_group();
                trusted_until(request_) = poll_group.poller().now() + probe_lifetime;
                poll_group.buffers().wait_first(request_);
            }
        }

        Probe get_return_object() {
            request_.task = std::coroutine_handle<promise_type>::from_promise(*this);
            request_.then = [](Request& request) { request.task.resume(); };
            return {};
        }
        std::suspend_never initial_suspend() noexcept { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() { std::terminate(); }

    private:
        Request& request_;
        const storage::Io operation_;
        const std::coroutine_handle<> task_;
        void (*const then_)(Request&);
    };
};

Probe probe_disk(Request& request) {
    const uint64_t block_bytes = request.offered / request.command.block_count();
    const uint64_t offset = request.command.first_block() * block_bytes;
    const bool writing = request.command.opcode == nvme_cmd_write;
    if (writing) {
        request.ticket.cover(offset, request.offered);
        co_await enter_gate(request);
    }
    co_await request.host_channel->ns.scratch.wait_for_place(request);
    const Scratch scratch(request, block_bytes);
    co_await scratch.read(request, {offset, block_bytes});
    if (!writing) co_return;
    scratch.contents(request);
    request.operation = storage::Operation::write;
    co_await perform(request);
}

}  // namespace

bool needs_probe(const Request& request) {
    // The other commands give their buffers back before they use the disk.
    const uint8_t opcode = request.command.opcode;
    if (opcode != nvme_cmd_read && opcode != nvme_cmd_write && opcode != nvme_cmd_compare) return false;
    return request.queue->poll_group().poller().now() >= trusted_until(request);
}

void start_probe(Request& request) {
    probe_disk(request);
}

}  // namespace nvmeofd::target
