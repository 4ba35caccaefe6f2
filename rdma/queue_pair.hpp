#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "rdma/completion_queue.hpp"
#include "rdma/shared_receive_queue.hpp"

namespace nvmeofd::rdma {

struct Capacities {
    uint32_t sends = 0;
    uint32_t receives = 0;  ///< ignored with a shared receive queue
    uint32_t receive_scatter_entries = 1;
    uint32_t inline_bytes = 0;
};

struct QueuePairOptions {
    CompletionQueue* completions = nullptr;  ///< for sends and receives
    SharedReceiveQueue* shared_receives = nullptr;
    std::shared_ptr<ThreadDomain> thread_domain;  ///< optional, but for mlx5_direct

    /// These are minimums, except for the inline size, which is reduced until the device accepts it.
    Capacities capacities;

    /// Whether the peer will read and write our memory.
    bool remote_access = false;
};

/// A reliable connection's queue pair. A provider's class posts its sends: see providers.hpp.
///
/// One thread may create, connect, disconnect and destroy it while another posts. Close it in this order:
/// disconnect, reap its completions, destroy it, destroy its id.
class QueuePair : public ReceiveQueue {
public:
    /// Uses the device's provider. Receives may be posted at once. Throws Error.
    static std::unique_ptr<QueuePair> create(std::shared_ptr<Device> device, ConnectionId& id,
                                             const QueuePairOptions& options);
    QueuePair(const QueuePair&) = delete;
    QueuePair& operator=(const QueuePair&) = delete;

    ibv_qp* get() const { return verbs_; }
    uint32_t number() const { return number_; }
    const Device& device() const { return *device_; }

    /// What the device gave, which may be more than was asked for.
    const Capacities& capacities() const { return capacities_; }

    /// The passive side. `depths` must be within the request's and the device's. Throws Error, and
    /// leaves the queue pair in the error state then.
    void accept(std::span<const std::byte> private_data, ReadDepths depths);

    /// The active side: connect() once the route is resolved, then complete_connect() on the event
    /// CONNECT_RESPONSE or ESTABLISHED, whichever comes. Both throw Error.
    void connect(std::span<const std::byte> private_data, ReadDepths depths);
    virtual void complete_connect(const ConnectionEvent& reply) = 0;

    /// Enters the error state and tells the peer. It may be called in any state, and more than once. Returns
    /// whether the device will flush its work requests, which a removed one does not.
    virtual bool disconnect() = 0;

    /// Makes the device flush all work requests. Either thread may call it. Fails on a removed device.
    bool enter_error_state();

    /// Ends all work without completions, and makes the library remove those that are in the queue. Where
    /// the library takes no locks, only the polling thread may do that. So it calls this first unless it has
    /// reaped the last completion. It enters the kernel, and fails on a removed device.
    bool reset();

    Posting post_receives(ReceiveRequest& first) override;

protected:
    /// 0.08 ms. rdma_cm's default stalls a peer for 655 ms whenever it finds no receive posted.
    static constexpr uint8_t receiver_not_ready_timer = 6;

    QueuePair(std::shared_ptr<Device> device, ConnectionId& id, const QueuePairOptions& options)
        : device_(std::move(device)), thread_domain_(options.thread_domain), id_(id.get()) {}

    /// Calls `make`, which returns null and sets errno on failure, halving the inline size after each EINVAL.
    template <class Make>
    void negotiate(const QueuePairOptions& options, Make make) {
        for (uint32_t inline_bytes = options.capacities.inline_bytes;; inline_bytes /= 2) {
            ibv_qp_init_attr_ex attributes = initial_attributes(options, inline_bytes);
            if (ibv_qp* made = make(attributes)) return adopt(made, attributes.cap);
            if (inline_bytes == 0 || errno != EINVAL) throw_not_created(errno);
        }
    }

    void limit_inline_bytes(uint32_t most) {
        capacities_.inline_bytes = std::min(capacities_.inline_bytes, most);
    }
    rdma_cm_id* id() const { return id_; }

private:
    /// Both return an errno value, or 0.
    virtual int send_accept(rdma_conn_param& parameters) = 0;
    virtual int send_request(rdma_conn_param& parameters) = 0;

    ibv_qp_init_attr_ex initial_attributes(const QueuePairOptions& options, uint32_t inline_bytes) const;
    void adopt(ibv_qp* made, const ibv_qp_cap& given);
    [[noreturn]] void throw_not_created(int code) const;
    rdma_conn_param parameters_for(std::span<const std::byte> private_data, ReadDepths depths) const;

    ibv_qp* verbs_ = nullptr;
    std::shared_ptr<Device> device_;
    std::shared_ptr<ThreadDomain> thread_domain_;
    rdma_cm_id* id_;
    uint32_t number_ = 0;
    Capacities capacities_;
};

}  // namespace nvmeofd::rdma
