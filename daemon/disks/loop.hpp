#pragma once

#include <exception>
#include <optional>
#include <type_traits>

#include "core/clock.hpp"
#include "core/workers.hpp"

namespace nvmeofd::disks {

/// The control thread's event loop. It outlives every worker's job.
class Loop : public Clock {
public:
    /// Any thread may call it.
    virtual void post(Task task) = 0;

    /// Only the control thread may call it.
    virtual void after(Duration delay, Task task) = 0;
};

/// What a job returned or threw.
template <class T>
class Result {
public:
    template <class Work>
    static Result of(Work work) {
        Result result;
        try {
            result.value_ = work();
        } catch (...) {
            result.failure_ = std::current_exception();
        }
        return result;
    }

    bool succeeded() const { return value_.has_value(); }

    T take() {
        if (!value_) std::rethrow_exception(failure_);
        return std::move(*value_);
    }

private:
    std::optional<T> value_;
    std::exception_ptr failure_;
};

/// Runs `work` on a worker, then `then` on the loop with its Result.
template <class Work, class Then>
void in_background(Workers& workers, Loop& loop, Work work, Then then) {
    workers.run([&loop, work = std::move(work), then = std::move(then)]() mutable {
        auto result = Result<std::invoke_result_t<Work>>::of(std::move(work));
        loop.post(
            [then = std::move(then), result = std::move(result)]() mutable { then(std::move(result)); });
    });
}

}  // namespace nvmeofd::disks
