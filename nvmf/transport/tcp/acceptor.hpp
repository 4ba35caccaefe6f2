#pragma once

#include <set>

#include "nvmf/transport/tcp/handshake.hpp"
#include "nvmf/transport/tcp/listeners.hpp"

namespace nvmeofd::transport::tcp {

class TcpPollGroup;

/// Manages each TCP connection on the listener thread, from its arrival until its socket is closed, together
/// with the poller that serves it. See messages.hpp.
class Acceptor final : public GroupOwner {
public:
    using Done = std::function<void()>;

    Acceptor(Poller& poller, target::Target& target, ConnectionTable& table);
    ~Acceptor() override;

    /// Before any poller runs. The first is for admin queues.
    void add(target::PollGroup& poll_group, bool use_io_uring);

    Listeners& listeners() { return listeners_; }
    void listen(const std::vector<ListenerSettings>& wanted);

    // See Server. These are in acceptor_restart.cpp.
    void stop(Duration grace, Done closed, Done idle, OnSaved save);
    void resume(SavedConnections saved, const std::vector<ListenerSettings>& listeners);

private:
    /// The listener's half of a connection.
    struct Peer {
        Peer(ConnectionTable& table, const Address& address, ConnectionInfo info)
            : entry(table, address, std::move(info)), ip(address.ip()) {}

        ConnectionTable::Entry entry;
        const std::string ip;
        std::string local_ip;
        std::unique_ptr<Handshake> handshake;
        TcpPollGroup* group = nullptr;  ///< after the handshake
    };

    struct Stop;
    using Groups = std::span<const std::unique_ptr<TcpPollGroup>>;

    void identified(ConnectionNumber connection, const Identification& who) override;
    void admitted(ConnectionNumber connection) override;
    void closing(ConnectionNumber connection, const target::CloseReason& reason) override;
    void forgotten(ConnectionNumber connection) override;

    void arrived(Listeners::Arrival arrival);
    std::optional<std::string> make_room_for(const Address& address);
    std::unique_ptr<Peer> make_peer(const net::Socket& socket, const Address& address, target::PortId port);
    void place(Peer& peer, ConnectionSetup& setup);
    void hand_to_poller(Peer& peer, ConnectionSetup setup);
    void admit(Peer& peer, std::string_view verb);
    void stop_counting_as_unconnected(const Peer& peer);
    void close(Peer& peer, const target::CloseReason& reason);

    Groups admin_group() const { return Groups(groups_).first(1); }
    Groups io_groups() const { return Groups(groups_).subspan(1); }
    void ask_groups(Groups groups, const std::function<void(TcpPollGroup&, Done)>& ask, Done done);
    void quiesce(Groups groups, Time deadline, Done done);
    void close_queues(Groups groups, const std::shared_ptr<Stop>& stop, Done done);
    void finish_stopping(Stop& stop);
    std::vector<ConnectionSetup> readmit(SavedAssociation& association, target::PortId port, Time expiry);

    Poller& poller_;
    target::Target& target_;
    ConnectionTable& table_;
    std::vector<std::unique_ptr<TcpPollGroup>> groups_;
    std::map<ConnectionNumber, std::unique_ptr<Peer>> peers_;

    /// By IP address: the connections on which no Connect has succeeded yet.
    std::map<std::string, std::set<ConnectionNumber>> unconnected_;
    size_t unconnected_count_ = 0;

    /// By IP address: those that an NVM subsystem has admitted.
    std::map<std::string, std::set<ConnectionNumber>> hosts_;

    Listeners listeners_;
    bool stopping_ = false;
};

}  // namespace nvmeofd::transport::tcp
