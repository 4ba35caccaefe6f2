#pragma once

#include <functional>
#include <initializer_list>

#include "daemon/disks/loop.hpp"

namespace boost::asio {
class io_context;
}

namespace nvmeofd::sockets {

/// The control thread's loop.
class EventLoop final : public disks::Loop {
public:
    EventLoop();
    ~EventLoop() override;

    Time now() const override { return SystemClock().now(); }
    void post(Task task) override;
    void after(Duration delay, Task task) override;

    /// Calls back for each of `signals` that is sent to the process or is pending. It unblocks them in the
    /// calling thread, so start the other threads first.
    void on_signals(std::initializer_list<int> signals, std::function<void(int)> received);

    void run();
    void stop();

    boost::asio::io_context& context() { return *context_; }

private:
    std::unique_ptr<boost::asio::io_context> context_;
};

/// For the calling thread and those that it starts, so that no signal interrupts a poller or a worker.
void block_signals(std::initializer_list<int> signals);

}  // namespace nvmeofd::sockets
