#pragma once

#include "nvmf/host/connection.hpp"
#include "rdma/memory_region.hpp"
#include "rdma/verbs/plain_completion_queue.hpp"

namespace nvmeofd::host {

/// The RDMA objects behind one Queue.
class RdmaConnection final : public Connection {
public:
    /// Starts to resolve the address. The connection events carry `context`. `options` must outlive it.
    RdmaConnection(Host& host, Events& events, void* context, const QueueOptions& options);
    ~RdmaConnection() override;

    /// For each connection event that does not end it.
    void advance(const rdma::ConnectionEvent& event);

    Path path() const override;

    /// Null until the address is resolved.
    std::shared_ptr<rdma::Device> device() const override { return channel_ ? channel_->device : nullptr; }

    void add(Request& request) override;
    bool reap() override;
    bool flush() override;
    void arm() override;

private:
    struct Capsule {
        uint16_t slot;
        ibv_sge memory;
    };

    /// Work request ids: one of these bits, and the number of a slot or of a response buffer.
    static constexpr uint64_t send_bit = uint64_t{1} << 33;
    static constexpr uint64_t receive_bit = uint64_t{1} << 32;

    void request();
    ibv_sge build_capsule(Request& request);
    void add_capsules(rdma::SendBatch auto& batch);
    void take(const ibv_wc& completion);
    const std::byte* response_buffer(uint64_t id) const;
    void post_receive(uint64_t id);

    Host& host_;
    Events& events_;
    const QueueOptions& options_;
    rdma::ConnectionId id_;
    std::shared_ptr<Host::DeviceChannel> channel_;
    std::vector<std::byte> memory_;  ///< a command for each slot, and then the responses
    rdma::MemoryRegion region_;
    std::unique_ptr<rdma::PlainCompletionQueue> completions_;
    std::unique_ptr<rdma::QueuePair> queue_pair_;
    std::vector<Capsule> unposted_;
    bool requested_ = false;
    bool established_ = false;
};

}  // namespace nvmeofd::host
