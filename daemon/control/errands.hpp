#pragma once

#include <deque>
#include <functional>

#include "daemon/control/refusal.hpp"
#include "daemon/disks/loop.hpp"

namespace nvmeofd::control {

/// Runs changes one at a time. An errand is a chain of steps on the control thread, with waits in
/// between. It ends by calling finish(), or by throwing from any step.
class Errands {
public:
    using Failed = std::function<void(const Refusal&)>;

    Errands(disks::Loop& loop, Workers& workers) : loop_(loop), workers_(workers) {}

    void add(std::function<void()> first_step, Failed failed);
    void finish();

    /// Fails those that have not begun, and all that come later.
    void close();

    /// `step` as a callback that belongs to the present errand, and does nothing once that has ended.
    template <class Step>
    auto resume(Step step) {
        return [this, number = number_, step = std::move(step)](auto&&... arguments) {
            if (number != number_) return;
            try {
                step(std::forward<decltype(arguments)>(arguments)...);
            } catch (const std::exception& error) {
                if (number != number_) throw;  // it has finished, and the next is not to blame
                fail(Refusal::from(error));
            }
        };
    }

    /// Runs `work` on a worker, then `then` with what it returns.
    template <class Work, class Then>
    void background(Work work, Then then) {
        disks::in_background(workers_, loop_, std::move(work),
                             resume([then = std::move(then)](auto result) { then(result.take()); }));
    }

    /// Likewise for work that touches a disk, and so may never return. Then the errand fails.
    template <class Work, class Then>
    void ask_disk(const std::string& path, Work work, Then then) {
        const std::shared_ptr<bool> answered = expect_answer(path);
        background(std::move(work), [answered, then = std::move(then)](auto result) {
            *answered = true;
            then(std::move(result));
        });
    }

private:
    struct Errand {
        std::function<void()> first_step;
        Failed failed;
    };

    std::shared_ptr<bool> expect_answer(const std::string& path);
    void begin();
    void fail(const Refusal& refusal);

    disks::Loop& loop_;
    Workers& workers_;
    std::deque<Errand> queue_;  ///< the first is running
    uint64_t number_ = 0;
    bool closed_ = false;
};

}  // namespace nvmeofd::control
