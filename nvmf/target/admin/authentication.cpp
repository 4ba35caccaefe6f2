#include "nvmf/target/admin/authentication.hpp"

#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

namespace nvmeofd::target {

class Authentication::BusyGuard {
public:
    explicit BusyGuard(bool& busy) : busy_(busy) { busy_ = true; }
    BusyGuard(const BusyGuard&) = delete;
    BusyGuard& operator=(const BusyGuard&) = delete;
    ~BusyGuard() { busy_ = false; }

private:
    bool& busy_;
};

Authentication::Authentication(Queue& queue)
    : queue_(queue),
      stalled_(queue.poll_group().poller(), [this] { queue_.failed_authentication("it stalled"); }) {}

void Authentication::execute(Request& request) {
    attempted_ = true;
    const uint32_t length = request.command.cdw11;
    const bool sending = request.command.sends_data();
    if ((request.command.cdw10 & ~0xffU) != spec::authentication_protocol) return reject(request, dword(10));
    if (length == 0 || (sending && length > auth::max_message_bytes)) return reject(request, dword(11));
    if (const Status wrong = expect_data(request, length)) return finish(request, wrong);
    if (busy_ || (!sending && !exchange_)) return finish(request, status::sequence_error);
    sending ? take_message(request, *this) : give_message(request, *this);
}

CommandTask Authentication::take_message(Request& request, Authentication& self) {
    const BusyGuard guard(self.busy_);
    Queue& queue = self.queue_;
    co_await receive(request, request.offered);
    const auth::Message message(payload(request), payload(request) + request.offered);
    queue.poll_group().release(request);

    if (!self.exchange_ || auth::starts_transaction(message)) {
        const std::string& host = queue.controller()->host.nqn;
        std::optional<auth::Credentials> credentials = queue.subsystem()->credentials(host);
        if (!credentials) co_return status::invalid_field;  // its key has been taken out since it connected
        self.exchange_.emplace(*credentials, host, queue.subsystem()->nqn(),
                               queue.poll_group().target().random());
        self.credentials_ = std::move(credentials);
        if (!self.stalled_.running()) self.stalled_.start(limits::time_to_authenticate);
    }

    // Any peer can request Diffie-Hellman, so concurrent exchanges are limited for each peer and each poller.
    co_await queue.peer().key_exchanges.wait_for_place(request);
    const Semaphore::Place peers_place(queue.peer().key_exchanges);
    co_await queue.poll_group().key_exchanges().wait_for_place(request);
    const Semaphore::Place place(queue.poll_group().key_exchanges());
    run_on_worker(request, [&] { self.exchange_->receive(message); });
    co_await later;
    self.act_on_outcome();
    co_return status::success;
}

CommandTask Authentication::give_message(Request& request, Authentication& self) {
    const BusyGuard guard(self.busy_);
    co_await prepare_reply(request);
    set_reply(request, self.exchange_->reply());
    self.act_on_outcome();
    co_return status::success;
}

void Authentication::act_on_outcome() {
    if (exchange_->state() == auth::State::in_progress) return;
    stalled_.cancel();
    if (exchange_->state() == auth::State::succeeded) {
        queue_.subsystem()->note_authentication(*queue_.controller(), *credentials_);
        queue_.authenticated();
    } else {
        queue_.failed_authentication(exchange_->failure());
    }
    exchange_.reset();
    credentials_.reset();
}

}  // namespace nvmeofd::target
