#include "daemon/sockets/event_loop.hpp"

#include <sys/signalfd.h>

#include <utility>  // Asio 1.74 uses it without including it

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>

#include "core/error.hpp"

namespace nvmeofd::sockets {
namespace {

sigset_t signal_set(std::initializer_list<int> signals) {
    sigset_t set;
    sigemptyset(&set);
    for (const int signal : signals) sigaddset(&set, signal);
    return set;
}

struct SignalReader {
    boost::asio::posix::stream_descriptor descriptor;
    std::function<void(int)> received;
    signalfd_siginfo info{};
};

void read_signal(const std::shared_ptr<SignalReader>& reader) {
    reader->descriptor.async_read_some(boost::asio::buffer(&reader->info, sizeof reader->info),
                                       [reader](boost::system::error_code error, size_t) {
                                           if (error) return;
                                           reader->received(static_cast<int>(reader->info.ssi_signo));
                                           read_signal(reader);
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
    const sigset_t set = signal_set(signals);
    const int descriptor = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (descriptor < 0) throw_errno("cannot watch for signals");
    read_signal(std::make_shared<SignalReader>(SignalReader{{*context_, descriptor}, std::move(received)}));
}

void EventLoop::run() {
    context_->run();
}

void EventLoop::stop() {
    context_->stop();
}

void block_signals(std::initializer_list<int> signals) {
    const sigset_t set = signal_set(signals);
    pthread_sigmask(SIG_BLOCK, &set, nullptr);
}

}  // namespace nvmeofd::sockets
