#include "nvmf/transport/server.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "nvmf/transport/rdma/acceptor.hpp"
#include "nvmf/transport/tcp/acceptor.hpp"

namespace nvmeofd::transport {
namespace {

constexpr size_t admin_buffer_bytes = 64 * MiB;

// Completion queues are one short of a power of two, as devices add an entry and round up.
constexpr ResourceOptions admin_resources{.shared_receives = 256, .first_cq_entries = 4095};
constexpr uint32_t first_io_cq_entries = 8191;

std::vector<ListenerSettings> only(Transport transport, std::vector<ListenerSettings> listeners) {
    std::erase_if(listeners,
                  [&](const ListenerSettings& each) { return each.endpoint.transport != transport; });
    return listeners;
}

/// A callback to give to both transports. The second call runs `done`.
std::function<void()> after_both(std::function<void()> done) {
    return [done = std::move(done), first = std::make_shared<bool>(true)] {
        if (!std::exchange(*first, false)) done();
    };
}

}  // namespace

Server::Server(target::Target& target, const Pollers& pollers, const Options& options)
    : listener_(*pollers.listener), table_(listener_, options.max_connections) {
    NVMEOFD_ASSERT(!pollers.io.empty() && options.buffer_bytes >= 16 * MiB);
    const std::optional<rdma::Provider> provider = rdma::parse_provider(options.provider);
    if (!provider) throw Error("there is no RDMA provider " + quote(options.provider));
    acceptor_ = std::make_unique<Acceptor>(listener_, target.workers(), *provider, options.drivers, table_);
    tcp_acceptor_ = std::make_unique<tcp::Acceptor>(listener_, target, table_);

    const auto add = [&](const IoPoller& where, size_t cap, const ResourceOptions& resources,
                         const storage::EngineOptions& storage) {
        const target::PoolOptions pool{cap, cap - RdmaResources::bytes_needed(resources, cap),
                                       where.numa_node};
        poll_groups_.push_back(
            std::make_unique<target::PollGroup>(target, *where.poller, listener_, pool, storage));
        rdma_groups_.push_back(std::make_unique<RdmaPollGroup>(*poll_groups_.back(), listener_));
        acceptor_->add(*rdma_groups_.back(), resources);
    };
    add({pollers.admin}, admin_buffer_bytes, admin_resources, {.use_io_uring = false});
    tcp_acceptor_->add(*poll_groups_.back(), false);
    for (const IoPoller& io : pollers.io) {
        add(io, options.buffer_bytes, {options.shared_receives, first_io_cq_entries}, options.storage);
        tcp_acceptor_->add(*poll_groups_.back(), options.sockets_use_io_uring);
        table_.add_io_poller(*poll_groups_.back());
    }
}

Server::~Server() = default;

std::vector<ListenerState> Server::listener_states() const {
    std::vector<ListenerState> states = acceptor_->listeners().states();
    for (ListenerState& state : tcp_acceptor_->listeners().states()) states.push_back(std::move(state));
    std::ranges::sort(states, {}, &ListenerState::port);
    return states;
}

void Server::listen(std::vector<ListenerSettings> listeners, OnListeners done) {
    listener_.post([this, listeners = std::move(listeners), done = std::move(done)] {
        tcp_acceptor_->listen(only(Transport::tcp, listeners));
        acceptor_->listen(only(Transport::rdma, listeners));
        if (done) done(listener_states());
    });
}

void Server::resume(SavedConnections saved, std::vector<ListenerSettings> listeners) {
    listener_.post([this, saved = std::move(saved), listeners = std::move(listeners)]() mutable {
        tcp_acceptor_->resume(std::move(saved), listeners);
    });
}

void Server::on_listener_change(OnListeners changed) {
    listener_.post([this, changed = std::move(changed)] {
        const auto report_all = [this, changed] { changed(listener_states()); };
        acceptor_->listeners().on_change(report_all);
        tcp_acceptor_->listeners().on_change(report_all);
    });
}

void Server::report(std::function<void(Report)> done) {
    listener_.post([this, done = std::move(done)] {
        Report report = table_.report();
        report.listeners = listener_states();
        done(std::move(report));
    });
}

void Server::stop(Duration grace, std::function<void()> closed, std::function<void()> idle, OnSaved save) {
    listener_.post([this, grace, closed = after_both(std::move(closed)), idle = after_both(std::move(idle)),
                    save = std::move(save)] {
        acceptor_->stop(grace, closed, idle);
        tcp_acceptor_->stop(grace, closed, idle, save);
    });
}

}  // namespace nvmeofd::transport
