#pragma once

#include "core/poller.hpp"
#include "nvmf/auth/exchange.hpp"
#include "nvmf/target/routine.hpp"

namespace nvmeofd::target {

/// One queue's Authentication Send and Receive commands. A host may start over at any time; its queue
/// keeps working meanwhile, and each transaction uses the keys that are configured when it starts.
class Authentication {
public:
    explicit Authentication(Queue& queue);

    void execute(Request& request);

private:
    /// Keeps a second command away from the exchange, which may be on a worker.
    class Turn;

    static Routine take_message(Request& request, Authentication& self);
    static Routine give_message(Request& request, Authentication& self);
    void act_on_outcome();

    Queue& queue_;
    std::optional<auth::ControllerExchange> exchange_;
    bool busy_ = false;
    Timer stalled_;
};

}  // namespace nvmeofd::target
