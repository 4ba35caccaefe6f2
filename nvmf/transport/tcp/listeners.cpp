#include "nvmf/transport/tcp/listeners.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace nvmeofd::transport::tcp {
namespace {

constexpr std::chrono::milliseconds bind_retry_period{250};
constexpr std::chrono::seconds check_period{2};

/// Limits each turn, so that a flood of connections cannot delay the pollers' messages.
constexpr int accepts_per_turn = 32;

/// Whether the kernel would refuse to bind both.
bool overlap(const Endpoint& one, const Endpoint& other) {
    return one == other || one.wildcard() == other || other.wildcard() == one;
}

}  // namespace

class Listeners::ListeningSocket {
public:
    /// Throws Error.
    ListeningSocket(Listeners& owner, const ListenerSettings& settings, const Endpoint& endpoint)
        : owner_(owner),
          settings_(settings),
          endpoint_(endpoint),
          address_(Address::parse(endpoint.address_and_port())),
          socket_(net::Socket::listen(address_)),
          pause_(owner.poller_, [this] { watch(); }) {
        watch_.emplace(owner_.poller_, socket_.get(), [this] { accept(); });
    }

    const Endpoint& endpoint() const { return endpoint_; }

    /// A socket stays bound when its address is removed.
    bool address_is_still_here() const { return address_.is_wildcard() || net::Socket::is_local(address_); }

private:
    void watch() {
        try {
            watch_.emplace(owner_.poller_, socket_.get(), [this] { accept(); });
        } catch (const Error& error) {
            pause(error);
        }
    }

    void accept() {
        try {
            for (int count = 0; count < accepts_per_turn; ++count) {
                Address peer;
                net::Socket accepted = socket_.accept(peer);
                if (!accepted) return;
                owner_.arrived_({std::move(accepted), peer, settings_, endpoint_ != settings_.endpoint});
            }
        } catch (const Error& error) {
            pause(error);
        }
    }

    /// The socket stays readable, which would keep this thread busy.
    void pause(const Error& error) {
        if (owner_.accept_failures_.allows(owner_.poller_.now()))
            log::warning("listener {}: {}", endpoint_.text(), error.what());
        watch_.reset();
        pause_.start(bind_retry_period);
    }

    Listeners& owner_;
    const ListenerSettings& settings_;
    const Endpoint endpoint_;
    const Address address_;
    const net::Socket socket_;
    std::optional<Watch> watch_;
    Timer pause_;
};

struct Listeners::Listener {
    ListenerSettings settings;
    ListenerState state;
    std::optional<Endpoint> discovery_endpoint;  ///< nothing if it has none, or another socket covers it
    std::optional<ListeningSocket> socket;
    std::optional<ListeningSocket> discovery;
};

Listeners::Listeners(Poller& poller, Workers& workers, Arrived arrived)
    : poller_(poller),
      workers_(workers),
      arrived_(std::move(arrived)),
      checking_(poller, [this] { check_all(); }) {}

Listeners::~Listeners() = default;

std::vector<target::PortId> Listeners::set(const std::vector<ListenerSettings>& wanted) {
    std::vector<target::PortId> gone;
    std::erase_if(listeners_, [&](const auto& entry) {
        const auto same = std::ranges::find(wanted, entry.first, &ListenerSettings::port);
        const bool stays = same != wanted.end() && same->endpoint == entry.second->settings.endpoint;
        if (!stays) gone.push_back(entry.first);
        return !stays;
    });
    for (const ListenerSettings& settings : wanted) {
        auto& listener = listeners_[settings.port];
        if (!listener) listener = std::make_unique<Listener>();
        listener->settings = settings;
        listener->state.port = settings.port;
    }
    assign_discovery_ports();
    for (const auto& [port, listener] : listeners_) check(*listener);
    ask_for_links();
    reported_ = states();
    schedule_check();
    return gone;
}

/// A listener on the discovery port answers discovery anyway. Wildcards go first, as they cover the others.
void Listeners::assign_discovery_ports() {
    std::vector<Endpoint> taken;
    taken.reserve(2 * listeners_.size());
    for (const auto& [port, listener] : listeners_) taken.push_back(listener->settings.endpoint);
    for (const bool wildcards : {true, false}) {
        for (const auto& [port, listener] : listeners_) {
            const ListenerSettings& settings = listener->settings;
            if (settings.endpoint.is_wildcard() != wildcards) continue;
            const Endpoint wanted{settings.endpoint.address, settings.discovery_port, Transport::tcp};
            const bool is_free = wanted.port && std::ranges::none_of(taken, std::bind_front(overlap, wanted));
            listener->discovery_endpoint = is_free ? std::optional(taken.emplace_back(wanted)) : std::nullopt;
            if (listener->discovery && listener->discovery->endpoint() != listener->discovery_endpoint)
                listener->discovery.reset();
        }
    }
}

void Listeners::check(Listener& listener) {
    const Endpoint& endpoint = listener.settings.endpoint;
    if (listener.socket && !listener.socket->address_is_still_here()) {
        listener.socket.reset();
        listener.discovery.reset();
    }
    try {
        if (!listener.socket) {
            listener.socket.emplace(*this, listener.settings, endpoint);
            listener.state = {.port = listener.settings.port, .listening = true};
            log::info("listening on {}", endpoint.text());
        }
        open_discovery(listener);
    } catch (const Error& error) {
        if (listener.state.problem != error.what())
            log::warning("listener {} is waiting: {}", endpoint.text(), error.what());
        listener.state = {.port = listener.settings.port, .problem = error.what()};
    }
}

/// The listener works without it, and answers discovery on its own port too.
void Listeners::open_discovery(Listener& listener) {
    std::string problem;
    try {
        if (listener.discovery_endpoint && !listener.discovery)
            listener.discovery.emplace(*this, listener.settings, *listener.discovery_endpoint);
    } catch (const Error& error) {
        problem =
            fmt::format(R"(discovery answers only on port {}: {}; "discovery_port": 0 stops the attempts)",
                        listener.settings.endpoint.port, error.what());
    }
    if (std::exchange(listener.state.discovery_problem, problem) != problem && !problem.empty())
        log::warning("listener {}: {}", listener.settings.endpoint.text(), problem);
}

void Listeners::check_all() {
    for (const auto& [port, listener] : listeners_) check(*listener);
    ask_for_links();
    report_changes();
    schedule_check();
}

void Listeners::ask_for_links() {
    const auto has_a_link = [](const auto& entry) {
        return entry.second->socket && !entry.second->settings.endpoint.is_wildcard();
    };
    if (std::ranges::none_of(listeners_, has_a_link) || std::exchange(*asking_, true)) return;
    workers_.run([this, &poller = poller_, alive = std::weak_ptr(asking_)] {
        poller.post([this, alive, addresses = interface_addresses()] {
            if (!alive.expired()) note_links(addresses);
        });
    });
}

void Listeners::note_links(const std::vector<InterfaceAddress>& addresses) {
    *asking_ = false;
    for (const auto& [port, listener] : listeners_) {
        const Endpoint& endpoint = listener->settings.endpoint;
        const auto found = std::ranges::find(addresses, endpoint.address, &InterfaceAddress::address);
        if (!listener->socket || found == addresses.end()) continue;
        ListenerState& state = listener->state;
        state.device = found->interface;
        if (state.link_down != found->running) continue;
        state.link_down = !found->running;
        if (state.link_down) log::warning("listener {}: the link is down", endpoint.text());
        if (!state.link_down) log::info("listener {}: the link is up again", endpoint.text());
    }
    report_changes();
}

std::map<target::PortId, Endpoint> Listeners::endpoints() const {
    std::map<target::PortId, Endpoint> all;
    for (const auto& [port, listener] : listeners_) all[port] = listener->settings.endpoint;
    return all;
}

std::vector<ListenerState> Listeners::states() const {
    std::vector<ListenerState> all;
    all.reserve(listeners_.size());
    for (const auto& [port, listener] : listeners_) all.push_back(listener->state);
    return all;
}

void Listeners::report_changes() {
    const std::vector<ListenerState> before = std::exchange(reported_, states());
    if (before != reported_ && changed_) changed_();
}

void Listeners::schedule_check() {
    if (listeners_.empty()) return checking_.cancel();
    const bool all_listen = std::ranges::all_of(reported_, &ListenerState::listening);
    checking_.start(all_listen ? Duration(check_period) : bind_retry_period);
}

}  // namespace nvmeofd::transport::tcp
