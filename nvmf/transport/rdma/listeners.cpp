#include "nvmf/transport/rdma/listeners.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "nvmf/transport/rdma/port_state.hpp"

namespace nvmeofd::transport {
namespace {

constexpr std::chrono::milliseconds retry_period{250};
constexpr std::chrono::seconds address_check_period{2};

/// Limits each turn, so that a flood of connection requests cannot delay the pollers' messages.
constexpr int events_per_turn = 32;

}  // namespace

class Listeners::Listener final : public CmHandler {
public:
    Listener(Listeners& owner, ListenerSettings settings)
        : settings(std::move(settings)), state{.port = this->settings.port}, owner_(owner) {}

    void check() {
        if (id_ && !address_.is_wildcard() && !address_is_still_here()) stop();
        if (!id_) start();
    }

    void take_port_event(const rdma::Device& device, const rdma::DeviceEvent& event) {
        if (port_ && id_.verbs() == device.context()) port_->take(event);
    }

    void take(rdma::ConnectionEvent& event) override {
        if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) return owner_.requested_(settings.port, event);
        if (event.type != RDMA_CM_EVENT_DEVICE_REMOVAL && event.type != RDMA_CM_EVENT_ADDR_CHANGE) return;

        // After a bond's failover the address is on another device, or port.
        log::warning("listener {}: {}", name(), rdma::to_string(event.type));
        stop();
        state = {.port = settings.port, .problem = std::string(rdma::to_string(event.type))};
        owner_.checking_.start({});
    }

    const ListenerSettings settings;
    ListenerState state;

private:
    std::string name() const { return settings.endpoint.text(); }

    void start() {
        try {
            address_ = Address::parse(name());
            rdma::ConnectionId id(owner_.channel(), static_cast<CmHandler*>(this));
            id.listen(address_);
            const bool on_one_device = id.verbs() && !address_.is_wildcard();
            const std::shared_ptr<rdma::Device> device = on_one_device ? owner_.bound_(id) : nullptr;
            id_ = std::move(id);
            state = {.port = settings.port,
                     .listening = true,
                     .device = on_one_device ? id_.verbs()->device->name : ""};
            log::info("listening on {}{}{}", name(), on_one_device ? ", device " : "", state.device);
            if (device) follow_link(*device);
        } catch (const Error& error) {
            if (state.problem != error.what())
                log::warning("listener {} is waiting: {}", name(), error.what());
            state = {.port = settings.port, .problem = error.what(), .no_device = error.code() == ENODEV};
        }
    }

    void stop() {
        port_.reset();
        id_ = {};
    }

    void follow_link(const rdma::Device& device) {
        port_ =
            std::make_unique<PortState>(owner_.poller_, owner_.workers_, device, id_.get()->port_num, [this] {
                note_link();
                owner_.report_changes();
            });
        note_link();
    }

    void note_link() {
        const bool down = port_->down();
        if (down && !state.link_down) log::warning("listener {}: the link is down", name());
        if (!down && state.link_down) log::info("listener {}: the link is up again", name());
        state.link_down = down;
    }

    /// rdma_cm says nothing when an address is removed, or moves to another device.
    bool address_is_still_here() {
        try {
            rdma::ConnectionId probe(owner_.channel());
            probe.bind(address_.with_port(0));
            return probe.verbs() == id_.verbs();
        } catch (const Error& error) {
            return error.code() != EADDRNOTAVAIL && error.code() != ENODEV;
        }
    }

    Listeners& owner_;
    Address address_;
    rdma::ConnectionId id_;
    std::unique_ptr<PortState> port_;  ///< while it listens on one device
};

Listeners::Listeners(Poller& poller, Workers& workers, Requested requested, Bound bound)
    : poller_(poller),
      workers_(workers),
      requested_(std::move(requested)),
      bound_(std::move(bound)),
      checking_(poller, [this] { check_all(); }) {}

Listeners::~Listeners() = default;

rdma::EventChannel& Listeners::channel() {
    if (!channel_) channel_.emplace();
    if (!events_) events_.emplace(poller_, channel_->descriptor(), [this] { read_events(); });
    return *channel_;
}

void Listeners::read_events() {
    for (int count = 0; count < events_per_turn; ++count) {
        std::optional<rdma::ConnectionEvent> event = channel_->next();
        if (!event) return;
        if (event->context) static_cast<CmHandler*>(event->context)->take(*event);
    }
}

std::vector<target::PortId> Listeners::set(const std::vector<ListenerSettings>& wanted) {
    std::vector<target::PortId> gone;
    std::erase_if(listeners_, [&](const auto& entry) {
        const bool stays = std::ranges::find(wanted, entry.second->settings) != wanted.end();
        if (!stays) gone.push_back(entry.first);
        return !stays;
    });
    for (const ListenerSettings& settings : wanted) {
        auto& listener = listeners_[settings.port];
        if (!listener) listener = std::make_unique<Listener>(*this, settings);
        if (!listener->state.listening) listener->check();
    }
    reported_ = states();
    schedule_check();
    return gone;
}

std::vector<ListenerState> Listeners::states() const {
    std::vector<ListenerState> all;
    all.reserve(listeners_.size());
    for (const auto& [port, listener] : listeners_) all.push_back(listener->state);
    return all;
}

void Listeners::take(const rdma::Device& device, const rdma::DeviceEvent& event) {
    for (const auto& [port, listener] : listeners_) listener->take_port_event(device, event);
}

void Listeners::check_all() {
    for (const auto& [port, listener] : listeners_) listener->check();
    report_changes();
    schedule_check();
}

void Listeners::report_changes() {
    const std::vector<ListenerState> before = std::exchange(reported_, states());
    if (before != reported_ && changed_) changed_();
}

void Listeners::schedule_check() {
    if (listeners_.empty()) return checking_.cancel();
    const bool all_listen = std::ranges::all_of(reported_, &ListenerState::listening);
    checking_.start(all_listen ? Duration(address_check_period) : retry_period);
}

}  // namespace nvmeofd::transport
