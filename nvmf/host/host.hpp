#pragma once

#include <map>

#include "core/poller.hpp"
#include "core/random.hpp"
#include "net/reactor.hpp"
#include "nvmf/host/failure.hpp"
#include "rdma/completion_queue.hpp"

/// The initiator, for RDMA and TCP. Nothing here blocks or creates a thread.
///
/// Callbacks run from the poller's turn, never from within the call that set them up. They may
/// submit, close and destroy anything but the Host. Destroying an object drops its callbacks.
namespace nvmeofd::host {

class Queue;

using ReplyHandler = std::function<void(const Reply&)>;

struct HostOptions {
    /// mlx5_direct serves only the target, and means mlx5_dv here.
    rdma::Provider provider = rdma::Provider::automatic;

    /// A turn asks for connection events, with a system call, at most this often. They wake a
    /// sleeping poller regardless.
    Duration event_interval{};
};

/// What the queues on one poller share. It must outlive them, and is made and destroyed outside the
/// poller's sources.
class Host final : public Source {
public:
    /// A device, and the means to sleep on its completions.
    struct DeviceChannel {
        DeviceChannel(Poller& poller, std::shared_ptr<rdma::Device> opened);

        std::shared_ptr<rdma::Device> device;
        rdma::CompletionChannel channel;
        Watch watch;
    };

    Host(Poller& poller, Random& random, const HostOptions& options = {});
    ~Host() override;

    Poller& poller() const { return poller_; }
    Random& random() const { return random_; }

    /// Both are made at the first call. They throw Error, the first on a machine without RDMA.
    rdma::EventChannel& event_channel();
    net::Reactor& reactor();

    /// What a TCP connection receives into, and must have used by the time that it returns.
    std::span<std::byte> staging() { return staging_; }

    /// For the device that `id` has resolved to. While any buffer or queue keeps a device, later
    /// connections get the same one, so buffers outlast a reconnect. Throws Error.
    std::shared_ptr<DeviceChannel> channel_for(const rdma::ConnectionId& id);

    /// Calls back later, in order, unless forget(owner) comes first. An empty handler is ignored.
    void defer(const void* owner, ReplyHandler handler, const Reply& reply);
    void defer(const void* owner, std::function<void()> callback);
    void forget(const void* owner);

    bool poll() override;
    void arm() override;

private:
    friend class Queue;

    struct Deferred {
        const void* owner;
        ReplyHandler handler;
        Reply reply;
    };

    struct KnownDevice {
        std::weak_ptr<rdma::Device> device;
        std::weak_ptr<DeviceChannel> device_channel;
    };

    bool take_events();
    bool poll_sockets() { return reactor_ && reactor_->poll(); }
    bool run_deferred();

    Poller& poller_;
    Random& random_;
    HostOptions options_;
    std::optional<rdma::EventChannel> event_channel_;
    std::optional<Watch> event_watch_;
    std::unique_ptr<net::Reactor> reactor_;
    std::vector<std::byte> staging_;
    Time next_event_check_{};
    std::map<const ibv_context*, KnownDevice> devices_;
    std::vector<Queue*> queues_;
    std::vector<Deferred> deferred_;
    std::vector<Deferred> running_;
};

}  // namespace nvmeofd::host
