#include "nvmf/host/host.hpp"

#include "core/units.hpp"
#include "nvmf/host/queue.hpp"

namespace nvmeofd::host {

Host::DeviceChannel::DeviceChannel(Poller& poller, std::shared_ptr<rdma::Device> opened)
    : device(std::move(opened)),
      channel(device),
      watch(poller, channel.descriptor(), [this] { channel.consume_event(); }) {}

Host::Host(Poller& poller, Random& random, const HostOptions& options)
    : poller_(poller), random_(random), options_(options) {
    poller_.add(*this);
}

Host::~Host() {
    NVMEOFD_ASSERT(queues_.empty());
    poller_.remove(*this);
}

rdma::EventChannel& Host::event_channel() {
    if (!event_channel_) event_channel_.emplace();
    if (!event_watch_) event_watch_.emplace(poller_, event_channel_->descriptor(), [this] { take_events(); });
    return *event_channel_;
}

net::Reactor& Host::reactor() {
    if (!reactor_) reactor_ = net::Reactor::create(poller_, false);
    staging_.resize(256 * KiB);
    return *reactor_;
}

std::shared_ptr<Host::DeviceChannel> Host::channel_for(const rdma::ConnectionId& id) {
    KnownDevice& known = devices_[id.verbs()];
    if (std::shared_ptr<DeviceChannel> device_channel = known.device_channel.lock()) return device_channel;
    std::shared_ptr<rdma::Device> device = known.device.lock();
    const bool direct = options_.provider == rdma::Provider::mlx5_direct;
    if (!device)
        device = std::make_shared<rdma::Device>(id, direct ? rdma::Provider::mlx5_dv : options_.provider);
    auto device_channel = std::make_shared<DeviceChannel>(poller_, device);
    known = {device, device_channel};
    return device_channel;
}

void Host::defer(const void* owner, ReplyHandler handler, const Reply& reply) {
    if (handler) deferred_.push_back({owner, std::move(handler), reply});
}

void Host::defer(const void* owner, std::function<void()> callback) {
    if (callback) defer(owner, [callback = std::move(callback)](const Reply&) { callback(); }, {});
}

void Host::forget(const void* owner) {
    for (std::vector<Deferred>* list : {&running_, &deferred_}) {
        // By index, and never shrinking: a handler's captures may destroy further owners.
        for (size_t index = 0; index < list->size(); ++index) {
            if ((*list)[index].owner == owner) std::exchange((*list)[index].handler, nullptr);
        }
    }
}

bool Host::take_events() {
    bool any = false;
    while (const std::optional<rdma::ConnectionEvent> event = event_channel_->next()) {
        static_cast<Queue*>(event->context)->handle(*event);
        any = true;
    }
    return any;
}

bool Host::run_deferred() {
    if (deferred_.empty()) return false;
    running_.clear();
    running_.swap(deferred_);
    for (Deferred& entry : running_) {
        if (const ReplyHandler handler = std::exchange(entry.handler, nullptr)) handler(entry.reply);
    }
    return true;
}

/// User callbacks run only in run_deferred(), when no queue is in the middle of an update.
bool Host::poll() {
    bool worked = poll_sockets();
    if (event_channel_ && poller_.now() >= next_event_check_) {
        next_event_check_ = poller_.now() + options_.event_interval;
        worked |= take_events();
    }
    for (Queue* queue : queues_) worked |= queue->reap();
    worked |= run_deferred();
    for (Queue* queue : queues_) worked |= queue->flush();
    return worked;
}

void Host::arm() {
    for (Queue* queue : queues_) queue->arm();
}

}  // namespace nvmeofd::host
