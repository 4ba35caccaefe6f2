#pragma once

#include <concepts>
#include <memory>
#include <utility>

namespace nvmeofd {

/// A callable that may own move-only things: C++23's std::move_only_function<void()>.
class Task {
public:
    Task() = default;

    template <std::invocable Function>
    Task(Function function) : body_(std::make_unique<Holder<Function>>(std::move(function))) {}

    void operator()() { body_->run(); }
    explicit operator bool() const { return body_ != nullptr; }

private:
    struct Body {
        virtual ~Body() = default;
        virtual void run() = 0;
    };

    template <class Function>
    struct Holder final : Body {
        explicit Holder(Function&& held) : function(std::move(held)) {}
        void run() override { function(); }
        Function function;
    };

    std::unique_ptr<Body> body_;
};

}  // namespace nvmeofd
