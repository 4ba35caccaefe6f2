#pragma once

#include "core/poller.hpp"
#include "nvmf/auth/exchange.hpp"
#include "nvmf/target/command_task.hpp"

namespace nvmeofd::target {

/// One queue's Authentication Send and Receive commands. A host may start over at any time; its queue
/// keeps working meanwhile, and each transaction uses the keys that are configured when it starts.
class Authentication {
public:
    explicit Authentication(Queue& queue);

    void execute(Request& request);

    /// Whether the host has sent any Authentication command.
    bool attempted() const { return attempted_; }
    bool in_progress() const { return busy_ || exchange_; }

private:
    /// Sets `busy_`, which stops a second command from using the exchange while it may be on a worker.
    class BusyGuard;

    static CommandTask take_message(Request& request, Authentication& self);
    static CommandTask give_message(Request& request, Authentication& self);
    void act_on_outcome();

    Queue& queue_;
    std::optional<auth::ControllerExchange> exchange_;
    std::optional<auth::Credentials> credentials_;  ///< the exchange's
    bool attempted_ = false;
    bool busy_ = false;
    Timer stalled_;
};

}  // namespace nvmeofd::target
