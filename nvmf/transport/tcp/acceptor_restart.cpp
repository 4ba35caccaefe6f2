// Stopping, with or without saving the connections, and resuming those of an earlier process.

#include <algorithm>

#include "core/text.hpp"
#include "nvmf/target/subsystem.hpp"
#include "nvmf/transport/tcp/acceptor.hpp"
#include "nvmf/transport/tcp/tcp_poll_group.hpp"

namespace nvmeofd::transport::tcp {
namespace {

/// For admin commands, also when the I/O queues have used up the grace.
constexpr std::chrono::milliseconds least_admin_grace{250};

}  // namespace

struct Acceptor::Stop {
    Done closed;
    Done idle;
    OnSaved save;
    std::map<target::PortId, Endpoint> endpoints;
    Time saved_at;  ///< when commands began to wait, which may be long before they are saved

    /// By subsystem and controller id.
    std::map<std::pair<std::string, uint16_t>, std::vector<StoppedConnection>> stopped;
};

/// Runs `ask` on each group's thread, and `done` here once all have called back.
void Acceptor::ask_groups(Groups groups, const std::function<void(TcpPollGroup&, Done)>& ask, Done done) {
    const auto answered = [left = std::make_shared<size_t>(groups.size()), done = std::move(done)] {
        if (--*left == 0) done();
    };
    for (const auto& group : groups) {
        group->post([&poller = poller_, ask, answered](TcpPollGroup& asked) {
            ask(asked, [&poller, answered] { poller.post(answered); });
        });
    }
}

void Acceptor::quiesce(Groups groups, Time deadline, Done done) {
    ask_groups(
        groups, [deadline](TcpPollGroup& group, Done quiet) { group.quiesce(deadline, std::move(quiet)); },
        std::move(done));
}

void Acceptor::close_queues(Groups groups, const std::shared_ptr<Stop>& stop, Done done) {
    const auto close_all = [&poller = poller_, stop](TcpPollGroup& group, const Done& closed) {
        poller.post([stop, stopped = group.stop(stop->save != nullptr)]() mutable {
            for (StoppedConnection& each : stopped)
                stop->stopped[{each.subsystem, each.controller_id}].push_back(std::move(each));
        });
        closed();
    };
    ask_groups(groups, close_all, std::move(done));
}

/// Admin queues go on until the I/O queues are quiet, as their hosts' keep-alives must be answered. They also
/// close last, because that ends their controllers.
void Acceptor::stop(Duration grace, Done closed, Done idle, OnSaved save) {
    NVMEOFD_ASSERT(!stopping_);
    stopping_ = true;
    const auto stop = std::make_shared<Stop>(Stop{std::move(closed), std::move(idle), std::move(save),
                                                  listeners_.endpoints(), poller_.clock().now()});
    listeners_.set({});
    for (auto next = peers_.begin(); next != peers_.end();) {
        Peer& peer = *(next++)->second;
        if (peer.entry.info().subsystem.empty()) close(peer, {target::CloseCode::stopping, ""});
    }

    const auto close_all = [this, stop] {
        close_queues(io_groups(), stop, [this, stop] {
            close_queues(admin_group(), stop, [this, stop] { finish_stopping(*stop); });
        });
    };
    const Time deadline = poller_.clock().now() + grace;
    quiesce(io_groups(), deadline, [this, deadline, close_all] {
        quiesce(admin_group(), std::max(deadline, poller_.clock().now() + least_admin_grace), close_all);
    });
}

/// A host resets its whole controller when it loses one queue, so a controller is saved whole or not at all.
void Acceptor::finish_stopping(Stop& stop) {
    SavedConnections saved{.saved_at = stop.saved_at};
    for (auto& [controller, queues] : stop.stopped) {
        std::ranges::reverse(queues);  // the admin queue came last
        StoppedConnection& admin = queues.front();
        const auto endpoint = stop.endpoints.find(admin.port);
        SavedAssociation association;
        for (StoppedConnection& queue : queues) {
            if (queue.saved) association.connections.push_back(std::move(*queue.saved));
        }
        if (!admin.controller || association.connections.size() < queues.size() ||
            endpoint == stop.endpoints.end()) {
            association.shut_down();
            continue;
        }
        association.listener = endpoint->second;
        association.controller = std::move(*admin.controller);
        saved.associations.push_back(std::move(association));
    }
    stop.stopped.clear();
    if (stop.save) stop.save(std::move(saved));
    stop.closed();
    ask_groups(
        groups_, [](TcpPollGroup& group, Done idle) { group.when_idle(std::move(idle)); },
        std::move(stop.idle));
}

/// Returns a setup for each connection. Throws Error, and leaves the association whole, if it has to be
/// closed.
std::vector<ConnectionSetup> Acceptor::readmit(SavedAssociation& association, target::PortId port,
                                               Time expiry) {
    const auto saved = std::make_shared<const target::SavedController>(association.controller);
    const std::shared_ptr<target::Subsystem> subsystem = target_.find(saved->subsystem);
    if (!subsystem) throw Error("there is no such subsystem");

    std::vector<std::unique_ptr<Peer>> peers;
    std::vector<ConnectionSetup> setups;
    std::map<uint16_t, target::QueueAddress> queues;
    for (const SavedConnection& connection : association.connections) {
        const Address address = connection.socket.peer_address();
        if (address.empty() || connection.socket.hung_up()) throw Error("its host has left");
        if (table_.is_full()) throw Error(R"(it exceeds "rdma"."max_connections")");
        Peer& peer = *peers.emplace_back(make_peer(connection.socket, address, port));
        ConnectionSetup& setup = setups.emplace_back(
            ConnectionSetup{.origin = {.queue_id = connection.queue.id, .entries = connection.queue.entries},
                            .framing = connection.framing});
        place(peer, setup);
        target::PollGroup& poll_group = peer.group->poll_group();
        queues[connection.queue.id] = {&poll_group.poller(), &poll_group, setup.origin.id};
    }
    const auto controller = std::make_shared<target::Controller>();
    controller->port = port;
    controller->peer = setups.front().origin.peer;
    controller->admin = queues.extract(0).mapped();
    controller->transport = Transport::tcp;
    if (const auto refusal = subsystem->readmit(controller, *saved, queues)) throw Error(*refusal);

    for (size_t index = 0; index < setups.size(); ++index) {
        SavedConnection& connection = association.connections[index];
        setups[index].socket = std::move(connection.socket);
        setups[index].resumption = {
            subsystem, controller, saved, connection.queue, std::move(connection.capsules), expiry};
        peers[index]->entry.identified({saved->host.nqn, saved->subsystem, saved->id});
        admit(*peers[index], "resumed");
        peers_.emplace(setups[index].origin.id, std::move(peers[index]));
    }
    return setups;
}

void Acceptor::resume(SavedConnections saved, const std::vector<ListenerSettings>& listeners) {
    std::vector<ConnectionSetup> setups;
    log::RateLimit refusals;
    for (SavedAssociation& association : saved.associations) {
        try {
            const Time now = poller_.clock().now();
            const auto listener =
                std::ranges::find(listeners, association.listener, &ListenerSettings::endpoint);
            if (stopping_) throw Error("the daemon is stopping");
            if (now < saved.saved_at || now > saved.expiry())
                throw Error(
                    fmt::format("the restart took more than {} s", SavedConnections::lifetime.count()));
            if (listener == listeners.end()) throw Error("its listener is gone");
            std::ranges::move(readmit(association, listener->port, saved.expiry()),
                              std::back_inserter(setups));
        } catch (const Error& error) {
            association.shut_down();
            const target::SavedController& controller = association.controller;
            if (refusals.allows(poller_.now())) {
                log::warning("host {} has to reconnect, as controller {} of {} is not resumed: {}",
                             quote(controller.host.nqn), controller.id, quote(controller.subsystem),
                             error.what());
            }
        }
    }
    // Admin queues first, so that they exist when a command of another host raises an event on them.
    std::stable_partition(setups.begin(), setups.end(),
                          [](const ConnectionSetup& setup) { return setup.origin.queue_id == 0; });
    for (ConnectionSetup& setup : setups) {
        Peer& peer = *peers_.at(setup.origin.id);
        hand_to_poller(peer, std::move(setup));
    }
}

}  // namespace nvmeofd::transport::tcp
