#pragma once

#include <unordered_map>

#include "nvmf/transport/rdma/connection.hpp"

namespace nvmeofd::transport {

/// What one poller uses of one device, and its connections by queue pair number.
///
/// Where each connection has a completion queue of its own, polling them all would make a turn as slow
/// as there are idle connections. So a queue that has been empty for a while is parked: it is armed, and
/// left alone until its event comes.
class DevicePoller final : private Source {
public:
    DevicePoller(Poller& poller, const DevicePollerSetup& setup);
    ~DevicePoller() override;

    DeviceNumber device() const { return device_; }
    LocalKeys& keys() { return keys_; }

    /// The shared ring of that setup, or a new one for this queue pair alone.
    std::shared_ptr<ReceiveRing> ring_for(const ConnectionSetup& setup, storage::Engine& engine);
    void drop_ring(uint64_t id);

    void add(Connection& connection);
    void remove(const Connection& connection);

    /// Hands the completions of every queue that is not parked to their connections. Returns whether there
    /// were any.
    bool reap() {
        bool any = false;
        for (ActiveCq& cq : active_cqs_) {
            if (cq.reap(*this, *cq.queue) > 0) any = cq.used = true;
        }
        return any;
    }

    /// Reaps all that is in the queue now.
    void empty(rdma::CompletionQueue& queue);

    void arm_cqs();

    /// Stops polling, arming and posting shared receives for good. A device that is being removed refuses a
    /// reset, and may yet complete work. Destroying its queue pairs then changes queues for which the library
    /// takes no lock.
    void halt();
    bool halted() const { return halted_; }

private:
    // Reaping, which is in device_poller_reap.cpp.
    using Reap = int (*)(DevicePoller&, rdma::CompletionQueue&);
    Reap reap_for(rdma::CompletionQueue& queue) const;
    template <class CompletionQueue>
    static int reap_with(DevicePoller& self, rdma::CompletionQueue& queue);
    Connection& find(uint32_t queue_pair_number);

    /// A completion queue, while it has connections and is not parked.
    struct ActiveCq {
        rdma::CompletionQueue* queue;
        Reap reap;
        size_t connections = 1;
        bool used = true;    ///< set by reap(); cleared by park_idle_cqs()
        bool armed = false;  ///< by the last park_idle_cqs()
    };

    /// After a completion queue has failed.
    void close_all(const rdma::CompletionQueue& broken, const target::CloseReason& reason);

    /// Only where queues are parked. A poller that has work does not look at descriptors.
    bool poll() override;
    void arm() override {}

    bool arm_or_close(rdma::CompletionQueue& queue);
    bool take_events();
    void park_idle_cqs();

    std::vector<ActiveCq> active_cqs_;
    std::array<Connection*, 1024> recent_{};
    std::unordered_map<uint32_t, Connection*> connections_;
    LocalKeys keys_;
    const DeviceNumber device_;
    std::map<uint64_t, std::shared_ptr<ReceiveRing>> shared_rings_;
    Poller& poller_;
    rdma::CompletionChannel& channel_;
    Watch completions_;

    bool halted_ = false;
    const bool parks_;
    std::unordered_map<const ibv_cq*, rdma::CompletionQueue*> parked_;
    Time next_parking_{};
    Time next_event_check_{};
    unsigned turns_since_event_check_ = 0;
};

}  // namespace nvmeofd::transport
