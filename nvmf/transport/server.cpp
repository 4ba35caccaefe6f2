#include "nvmf/transport/server.hpp"

#include "core/text.hpp"
#include "nvmf/transport/acceptor.hpp"

namespace nvmeofd::transport {
namespace {

// Completion queues are one short of a power of two, as devices add an entry and round up.
constexpr SuppliesOptions admin_supplies{
    .cap_bytes = 64 * MiB, .shared_receives = 256, .first_completion_entries = 4095};
constexpr uint32_t first_io_completion_entries = 8191;

}  // namespace

Server::Server(target::Target& target, const Pollers& pollers, const Options& options)
    : listener_(*pollers.listener) {
    NVMEOFD_ASSERT(!pollers.io.empty() && options.buffer_bytes >= 16 * MiB);
    const std::optional<rdma::Provider> provider = rdma::parse_provider(options.provider);
    if (!provider) throw Error("there is no RDMA provider " + quote(options.provider));
    acceptor_ = std::make_unique<Acceptor>(listener_, *provider, options.max_connections);

    const auto add = [&](Poller& poller, const SuppliesOptions& supplies, storage::EngineOptions storage) {
        const ReactorOptions reactor{reactors_.size(), Supplies::pool_bytes(supplies), storage};
        acceptor_->add(*reactors_.emplace_back(std::make_unique<Reactor>(target, poller, listener_, reactor)),
                       supplies);
    };
    add(*pollers.admin, admin_supplies, {.use_io_uring = false});
    for (const IoPoller& io : pollers.io) {
        add(*io.poller,
            {options.buffer_bytes, options.shared_receives, first_io_completion_entries, io.numa_node},
            options.storage);
    }
}

Server::~Server() = default;

void Server::listen(std::vector<ListenerSettings> listeners,
                    std::function<void(std::vector<ListenerState>)> done) {
    listener_.post([this, listeners = std::move(listeners), done = std::move(done)] {
        acceptor_->listen(listeners);
        if (done) done(acceptor_->listeners().states());
    });
}

void Server::on_listener_change(std::function<void(std::vector<ListenerState>)> changed) {
    listener_.post([this, changed = std::move(changed)] { acceptor_->listeners().on_change(changed); });
}

void Server::report(std::function<void(Report)> done) {
    listener_.post([this, done = std::move(done)] { done(acceptor_->report()); });
}

void Server::stop(Duration grace, std::function<void()> closed, std::function<void()> idle) {
    listener_.post([this, grace, closed = std::move(closed), idle = std::move(idle)] {
        acceptor_->stop(grace, closed, idle);
    });
}

}  // namespace nvmeofd::transport
