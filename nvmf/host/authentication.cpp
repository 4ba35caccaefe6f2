#include "nvmf/host/authentication.hpp"

#include "nvmf/host/commands.hpp"

namespace nvmeofd::host {
namespace {

/// The callback of the outstanding command keeps this object alive.
class Authentication : public std::enable_shared_from_this<Authentication> {
public:
    Authentication(Queue& queue, auth::HostExchange exchange, ResultHandler done)
        : queue_(queue), exchange_(std::move(exchange)), done_(std::move(done)) {}

    void start() { send(exchange_.start()); }

private:
    void send(const auth::Message& message) {
        queue_.exchange(command::authentication_send(message.size()), message,
                        [self = shared_from_this()](const Reply& reply, auto) { self->sent(reply); });
    }

    void sent(const Reply& reply) {
        // A target may disconnect when it receives our Failure2. Report the refusal, not the disconnect.
        if (exchange_.state() == auth::State::failed) return conclude();
        if (!reply.ok()) return done_(reply.failure(Step::authenticate, "Authentication Send"));
        if (exchange_.state() == auth::State::succeeded) return conclude();
        queue_.fetch(command::authentication_receive(auth::max_message_bytes), auth::max_message_bytes,
                     [self = shared_from_this()](const Reply& answer, std::span<const std::byte> message) {
                         self->received(answer, message);
                     });
    }

    void received(const Reply& reply, std::span<const std::byte> message) {
        if (!reply.ok()) return done_(reply.failure(Step::authenticate, "Authentication Receive"));
        if (const std::optional<auth::Message> next = exchange_.receive(message)) return send(*next);
        conclude();
    }

    void conclude() {
        if (exchange_.state() == auth::State::succeeded) return done_(std::nullopt);
        done_(Failure{.step = Step::authenticate, .reason = exchange_.failure(), .lasting = true});
    }

    Queue& queue_;
    auth::HostExchange exchange_;
    ResultHandler done_;
};

}  // namespace

void authenticate(Queue& queue, auth::HostExchange exchange, ResultHandler done) {
    std::make_shared<Authentication>(queue, std::move(exchange), std::move(done))->start();
}

}  // namespace nvmeofd::host
