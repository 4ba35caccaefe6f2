#pragma once

#include <deque>

#include "daemon/control/async.hpp"
#include "daemon/control/refusal.hpp"

namespace nvmeofd::control {

/// Runs changes one at a time, in the order of their arrival, and undoes those that fail.
class ChangeQueue {
public:
    /// Waits for the earlier changes, and then runs `change`. Throws a Refusal.
    template <class T>
    Async<T> run(Async<T> change) {
        co_await wait_for_turn();
        std::optional<Refusal> cause;
        try {
            T result = co_await std::move(change);
            end_turn();
            co_return result;
        } catch (const std::exception& error) {
            cause = Refusal::from(error);
        }
        co_await undo(*cause);
        end_turn();
        throw *cause;
    }

    /// If the running change fails from now on, `step` runs before the failure is reported. The latest step
    /// runs first. If a step fails, the remaining ones are skipped.
    void on_failure(std::function<Async<>()> step) { undo_steps_.push_back(std::move(step)); }

    /// Fails the changes that have not begun, and all later ones.
    void close();

private:
    Async<> wait_for_turn();
    void end_turn();
    Async<> undo(Refusal& cause);

    std::deque<Callback> waiting_;
    std::vector<std::function<Async<>()>> undo_steps_;
    bool busy_ = false;
    bool closed_ = false;
};

}  // namespace nvmeofd::control
