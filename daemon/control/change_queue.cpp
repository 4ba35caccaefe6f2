#include "daemon/control/change_queue.hpp"

#include <fmt/format.h>

namespace nvmeofd::control {

Async<> ChangeQueue::wait_for_turn() {
    const auto enqueue = [this](Callback wake) { waiting_.push_back(std::move(wake)); };
    if (!closed_ && std::exchange(busy_, true)) co_await with_timeout(no_timeout, enqueue);
    if (closed_) throw Refusal(Refusal::Kind::failed, "the daemon is stopping");
}

void ChangeQueue::end_turn() {
    undo_steps_.clear();
    busy_ = !waiting_.empty();
    if (!busy_) return;
    waiting_.front()();
    waiting_.pop_front();
}

Async<> ChangeQueue::undo(Refusal& cause) {
    // A step may register further steps, which are not run.
    const auto steps = std::exchange(undo_steps_, {});
    try {
        for (auto step = steps.rbegin(); step != steps.rend(); ++step) co_await (*step)();
    } catch (const std::exception& error) {
        cause.add_detail(fmt::format("a part of the change remains, as undoing it failed: {}", error.what()));
    }
}

void ChangeQueue::close() {
    closed_ = true;
    for (const Callback& wake : std::exchange(waiting_, {})) wake();
}

}  // namespace nvmeofd::control
