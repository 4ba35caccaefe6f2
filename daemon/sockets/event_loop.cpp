#include "daemon/sockets/event_loop.hpp"

#include <utility>  // Asio 1.74 uses it without including it

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>

namespace nvmeofd::sockets {
namespace {

void mask_signals(int how, std::initializer_list<int> signals) {
    sigset_t set;
    sigemptyset(&set);
    for (const int signal : signals) sigaddset(&set, signal);
    pthread_sigmask(how, &set, nullptr);
}

void await_signal(const std::shared_ptr<boost::asio::signal_set>& set, std::function<void(int)> received) {
    set->async_wait([set, received = std::move(received)](boost::system::error_code error, int signal) {
        if (error) return;
        received(signal);
        await_signal(set, received);
    });
}

}  // namespace

EventLoop::EventLoop() : context_(std::make_unique<boost::asio::io_context>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::post(Task task) {
    boost::asio::post(*context_, [task = std::move(task)]() mutable { task(); });
}

void EventLoop::after(Duration delay, Task task) {
    const auto timer = std::make_shared<boost::asio::steady_timer>(*context_, delay);
    timer->async_wait([timer, task = std::move(task)](boost::system::error_code) mutable { task(); });
}

void EventLoop::on_signals(std::initializer_list<int> signals, std::function<void(int)> received) {
    const auto set = std::make_shared<boost::asio::signal_set>(*context_);
    for (const int signal : signals) {
        set->add(signal);
        // Asio 1.74 cannot ask for SA_RESTART. Without it a signal could fail sd_notify() with EINTR.
        struct sigaction action {};
        sigaction(signal, nullptr, &action);
        action.sa_flags |= SA_RESTART;
        sigaction(signal, &action, nullptr);
    }
    await_signal(set, std::move(received));
    mask_signals(SIG_UNBLOCK, signals);
}

void EventLoop::run() {
    context_->run();
}

void EventLoop::stop() {
    context_->stop();
}

void block_signals(std::initializer_list<int> signals) {
    mask_signals(SIG_BLOCK, signals);
}

}  // namespace nvmeofd::sockets
