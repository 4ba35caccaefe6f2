#pragma once

#include "core/fifo.hpp"
#include "core/poller.hpp"
#include "nvmf/target/close_reason.hpp"

/// What a transport implements. It calls the methods of Queue and PollGroup marked for transports.
namespace nvmeofd::target {

struct Controller;
struct Request;

/// The transport's end of one queue.
class Link {
public:
    virtual ~Link() = default;

    /// Takes back a request that ends without a response.
    virtual void discard(Request& request) = 0;

    /// Either side has closed the queue. It may be destroyed in a later turn, once all its requests have
    /// been answered.
    virtual void closed(const CloseReason& reason) = 0;

    /// The queue's Connect command has succeeded.
    virtual void connected(const Controller& controller, const std::string& subsystem) = 0;

    /// Follows connected() once the host has authenticated, or at once if it does not have to.
    virtual void admitted() = 0;
};

class Queue;

/// One transport's part of a poll group. Its poll() does three things, in this order:
///
/// 1. It calls Queue::submit() for each new command, and `then` for each request whose data has arrived.
/// 2. It calls PollGroup::run().
/// 3. It consumes `due`, and takes what it can of each queue's `fetches` and `answers`.
class TransportPoller : public Source {
public:
    /// See Queue::mark_due().
    Fifo<Queue> due;
};

}  // namespace nvmeofd::target
