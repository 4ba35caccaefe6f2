#pragma once

#include <cstring>

#include "nvmf/host/controller.hpp"
#include "tests/sim/harness/commands.hpp"
#include "tests/sim/harness/world.hpp"

namespace nvmeofd::sim {

struct Answer : host::Reply {
    Bytes data;  ///< the command's buffer, as the command left it

    template <class T>
    T as(size_t offset = 0) const {
        NVMEOFD_ASSERT(offset + sizeof(T) <= data.size());
        T value;
        std::memcpy(&value, &data[offset], sizeof value);
        return value;
    }
};

using AnswerHandler = std::function<void(Answer)>;

/// Sends a command, and returns its id unless it has to wait for room in the queue. Its buffer is
/// registered until it ends and no longer, so a late transfer breaks the connection. Throws Error
/// when the fabric fails that registration.
std::optional<uint16_t> submit(World& world, host::Queue& queue, Order order, AnswerHandler done);
void submit_fused(World& world, host::Queue& queue, Order first, Order second, AnswerHandler first_done,
                  AnswerHandler second_done);

/// A command that is on its way.
class Pending {
public:
    Pending(World& world, host::Queue& queue, Order order);
    static std::pair<Pending, Pending> fused(World& world, host::Queue& queue, Order first, Order second);

    bool ended() const { return answer_->has_value(); }
    uint16_t id() const { return id_.value(); }

    /// Runs the world, and its clock, until the command ends. After a minute it counts as unanswered.
    Answer wait();

private:
    explicit Pending(World& world) : world_(&world) {}
    AnswerHandler handler() const;

    World* world_;
    std::shared_ptr<std::optional<Answer>> answer_ = std::make_shared<std::optional<Answer>>();
    std::optional<uint16_t> id_;
};

host::Identity identity_of(unsigned host);
host::Route route_of(unsigned host, target::PortId port);

/// For `subsystem_nqn`, with one I/O queue.
host::ControllerOptions options_of(unsigned host, target::PortId port = 1);

/// A well-behaved host's controller, with calls that run the world until they are done.
class Client {
public:
    /// Connects by the network's transport, or fails to: see ready() and failure().
    explicit Client(World& world, host::ControllerOptions options = options_of(0),
                    bool wants_notices = false);

    bool ready() const { return controller_.ready(); }
    const std::optional<host::Failure>& failure() const { return controller_.failure(); }
    bool connect();

    Answer admin(Order order) { return start_admin(std::move(order)).wait(); }
    Answer io(Order order, size_t queue = 0) { return start_io(std::move(order), queue).wait(); }
    Pending start_admin(Order order) { return {world_, controller_.admin(), std::move(order)}; }
    Pending start_io(Order order, size_t queue = 0) {
        return {world_, controller_.io(queue), std::move(order)};
    }

    /// The results of asynchronous events so far, if it wants them.
    std::vector<uint32_t> notices;

    host::Controller& controller() { return controller_; }

private:
    World& world_;
    host::Controller controller_;
};

/// A connection that has sent nothing, not even Connect: for hosts that do as they please.
class BareQueue {
public:
    /// Connects, or fails to: see queue().connected() and queue().failure().
    explicit BareQueue(World& world, host::QueueOptions options = {.route = route_of(0, 1)});

    Answer run(Order order) { return start(std::move(order)).wait(); }
    Pending start(Order order) { return {world_, queue_, std::move(order)}; }

    /// Sends the Connect that fits the options.
    Answer connect(unsigned host = 0, const std::string& nqn = subsystem_nqn, uint32_t keep_alive_ms = 0);
    Answer enable();

    host::Queue& queue() { return queue_; }

private:
    World& world_;
    host::QueueOptions options_;
    host::Queue queue_;
};

/// The world's numbers for a host's connections on a network, oldest first.
std::vector<uint32_t> connections_of(World& world, unsigned host, target::PortId port = 1);

}  // namespace nvmeofd::sim
