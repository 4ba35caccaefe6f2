#include "nvmf/transport/tcp/tcp_poll_group.hpp"

#include <malloc.h>

#include <algorithm>

#include "nvmf/target/subsystem.hpp"
#include "nvmf/transport/tcp/connection_input.hpp"
#include "nvmf/transport/tcp/connection_output.hpp"

namespace nvmeofd::transport::tcp {
namespace {

/// What the sockets of one batch receive into, and the most for each, which has to stay in the processor's
/// cache.
constexpr size_t staging_bytes = MiB;
constexpr size_t most_staged_bytes = 256 * KiB;

constexpr std::chrono::seconds sweep_period{1};
constexpr size_t commands_worth_trimming = 4096;
constexpr std::chrono::microseconds quiet_check_period{250};

}  // namespace

struct TcpPollGroup::Batch {
    static constexpr size_t most = net::Reactor::most_transfers;

    explicit Batch(int numa_node) : memory(staging_bytes + auth::TlsSession::record_bytes, numa_node) {}

    Mapping memory;
    std::array<Connection*, most> connections{};
    std::array<net::Transfer, most> transfers;
    std::array<iovec, 4 * Connection::most_pieces> pieces{};
};

TcpPollGroup::TcpPollGroup(target::PollGroup& poll_group, Poller& listener, GroupOwner& owner,
                           bool use_io_uring)
    : poller_(poll_group.poller()),
      listener_(listener),
      owner_(owner),
      poll_group_(poll_group),
      use_io_uring_(use_io_uring),
      sweeping_(poller_, [this] { sweep(); }),
      quiet_check_(poller_, [this] { check_quiet(); }) {}

TcpPollGroup::~TcpPollGroup() {
    poller_.remove(*this);
}

std::span<std::byte> TcpPollGroup::plain_record() {
    return batch_->memory.bytes().subspan(staging_bytes);
}

bool TcpPollGroup::poll() {
    bool worked = reactor_->poll();
    if (!readable_.empty()) {
        receive();
        worked = true;
    }
    worked |= poll_group_.run();
    if (due.empty()) return worked;
    send();
    if (!sweeping_.running()) [[unlikely]] {
        sweeping_.start(sweep_period);
    }
    return true;
}

void TcpPollGroup::receive() {
    Batch& batch = *batch_;
    for (Connection* next = readable_.take_all(); next;) {
        size_t count = 0;
        while (next && count < Batch::most) {
            Connection& connection = *std::exchange(next, next->next);
            if (connection.take_readable()) batch.connections[count++] = &connection;
        }
        if (count == 0) return;
        const size_t share = std::min(staging_bytes / count, most_staged_bytes);
        for (size_t index = 0; index < count; ++index) {
            batch.connections[index]->prepare_receive(batch.transfers[index],
                                                      std::span(batch.pieces).subspan(2 * index).first<2>(),
                                                      batch.memory.bytes().subspan(index * share, share));
        }
        reactor_->receive(std::span(batch.transfers).first(count));
        for (size_t index = 0; index < count; ++index)
            batch.connections[index]->received(batch.transfers[index]);
    }
}

void TcpPollGroup::send() {
    Batch& batch = *batch_;
    for (target::Queue* next = due.take_all(); next;) {
        size_t count = 0;
        std::span<iovec> room = batch.pieces;
        while (next && count < Batch::most && room.size() >= Connection::most_pieces) {
            target::Queue& queue = *std::exchange(next, next->next);
            Connection& connection = Connection::of(queue);
            net::Transfer& transfer = batch.transfers[count];
            const bool sends = connection.prepare_send(transfer, room.first<Connection::most_pieces>());
            queue.clear_due();
            if (sends) {
                room = room.subspan(transfer.message.msg_iovlen);
                batch.connections[count++] = &connection;
            } else if (connection.finished()) {
                remove(connection);
            }
        }
        if (count) reactor_->send(std::span(batch.transfers).first(count));
        for (size_t index = 0; index < count; ++index) batch.connections[index]->sent(batch.transfers[index]);
    }
}

void TcpPollGroup::adopt(ConnectionSetup& setup) {
    const ConnectionNumber number = setup.origin.id;
    try {
        if (!batch_) batch_ = std::make_unique<Batch>(poll_group_.memory().options().numa_node);
        if (!reactor_) reactor_ = net::Reactor::create(poller_, use_io_uring_);
    } catch (const Error& error) {
        setup.socket.shut_down();
        const target::CloseReason reason{target::CloseCode::transport_error, error.what()};
        if (setup.resumption) setup.resumption->subsystem->end(*setup.resumption->controller, reason);
        tell_owner(&GroupOwner::closing, number, reason);
        return tell_owner(&GroupOwner::forgotten, number);
    }
    if (!std::exchange(is_source_, true)) poller_.add(*this);
    auto& connection = connections_[number];
    connection = std::make_unique<Connection>(*this, setup);
    connection->start(setup);
}

void TcpPollGroup::close(ConnectionNumber number, const target::CloseReason& reason) {
    if (const auto found = connections_.find(number); found != connections_.end())
        found->second->close(reason);
}

void TcpPollGroup::remove(const Connection& connection) {
    connections_.erase(connection.number());
    if (!connections_.empty()) return;
    // A message, because the poller is going through its sources.
    poller_.post([this] {
        if (!connections_.empty() || !std::exchange(is_source_, false)) return;
        poller_.remove(*this);
        reactor_.reset();  // nobody would take its last events, which would keep the poller awake
        if (idle_) std::exchange(idle_, {})();
    });
}

void TcpPollGroup::sweep() {
    bool again = pages_.shrink();
    for (const auto& [number, connection] : connections_) again |= connection->sweep();
    if (again) return sweeping_.start(sweep_period);
    // The allocator would keep what idle connections have freed. Giving it back takes a while.
    if (freed_commands_ < commands_worth_trimming) return;
    freed_commands_ = 0;
    listener_.post([] { malloc_trim(0); });
}

void TcpPollGroup::quiesce(Time deadline, std::function<void()> quiet) {
    for (const auto& [number, connection] : connections_) connection->quiesce();
    quiet_deadline_ = deadline;
    quiet_ = std::move(quiet);
    check_quiet();
}

void TcpPollGroup::check_quiet() {
    for (const auto& [number, connection] : connections_) connection->close_if_stalled(poller_.now());
    const auto is_quiet = [](const auto& entry) { return entry.second->quiet(); };
    if (poller_.now() < quiet_deadline_ && !std::ranges::all_of(connections_, is_quiet))
        return quiet_check_.start(quiet_check_period);
    std::exchange(quiet_, {})();
}

std::vector<StoppedConnection> TcpPollGroup::stop(bool wants_saving) {
    std::vector<StoppedConnection> all;
    for (const auto& [number, connection] : connections_) {
        if (auto stopped = connection->stop(wants_saving)) all.push_back(std::move(*stopped));
    }
    return all;
}

void TcpPollGroup::when_idle(std::function<void()> idle) {
    sweeping_.cancel();
    if (!is_source_) return idle();
    idle_ = std::move(idle);
}

}  // namespace nvmeofd::transport::tcp
