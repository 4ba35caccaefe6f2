#include "nvmf/transport/server.hpp"

#include "core/text.hpp"
#include "nvmf/transport/rdma/acceptor.hpp"

namespace nvmeofd::transport {
namespace {

constexpr size_t admin_buffer_bytes = 64 * MiB;

// Completion queues are one short of a power of two, as devices add an entry and round up.
constexpr ResourceOptions admin_resources{.shared_receives = 256, .first_cq_entries = 4095};
constexpr uint32_t first_io_cq_entries = 8191;

}  // namespace

Server::Server(target::Target& target, const Pollers& pollers, const Options& options)
    : listener_(*pollers.listener), table_(listener_, options.max_connections) {
    NVMEOFD_ASSERT(!pollers.io.empty() && options.buffer_bytes >= 16 * MiB);
    const std::optional<rdma::Provider> provider = rdma::parse_provider(options.provider);
    if (!provider) throw Error("there is no RDMA provider " + quote(options.provider));
    acceptor_ = std::make_unique<Acceptor>(listener_, target.workers(), *provider, options.drivers, table_);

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
    for (const IoPoller& io : pollers.io) {
        add(io, options.buffer_bytes, {options.shared_receives, first_io_cq_entries}, options.storage);
        table_.add_io_poller(*poll_groups_.back());
    }
}

Server::~Server() = default;

void Server::listen(std::vector<ListenerSettings> listeners, OnListeners done) {
    listener_.post([this, listeners = std::move(listeners), done = std::move(done)] {
        acceptor_->listen(listeners);
        if (done) done(acceptor_->listeners().states());
    });
}

void Server::on_listener_change(OnListeners changed) {
    listener_.post([this, changed = std::move(changed)] { acceptor_->listeners().on_change(changed); });
}

void Server::report(std::function<void(Report)> done) {
    listener_.post([this, done = std::move(done)] {
        Report report = table_.report();
        report.listeners = acceptor_->listeners().states();
        done(std::move(report));
    });
}

void Server::stop(Duration grace, std::function<void()> closed, std::function<void()> idle) {
    listener_.post([this, grace, closed = std::move(closed), idle = std::move(idle)] {
        acceptor_->stop(grace, closed, idle);
    });
}

}  // namespace nvmeofd::transport
