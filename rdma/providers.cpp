#include "rdma/providers.hpp"

namespace nvmeofd::rdma {

std::unique_ptr<QueuePair> QueuePair::create(std::shared_ptr<Device> device, ConnectionId& id,
                                             const QueuePairOptions& options) {
    NVMEOFD_ASSERT(id.verbs() == device->context() && options.completions);
    switch (device->provider()) {
    case Provider::verbs: return std::make_unique<ManagedQueuePair>(std::move(device), id, options);
    case Provider::mlx5_direct:
        return std::make_unique<mlx5::DirectQueuePair>(std::move(device), id, options);
    default: return std::make_unique<ExtendedQueuePair>(std::move(device), id, options);
    }
}

std::unique_ptr<SharedReceiveQueue> SharedReceiveQueue::create(std::shared_ptr<Device> device,
                                                               std::shared_ptr<ThreadDomain> domain,
                                                               uint32_t entries) {
    if (device->provider() == Provider::mlx5_direct)
        return std::make_unique<mlx5::SharedReceiveRing>(std::move(device), std::move(domain), entries);
    return std::make_unique<SharedReceiveQueue>(std::move(device), std::move(domain), entries);
}

std::unique_ptr<CompletionQueue> CompletionQueue::create(const std::shared_ptr<Device>& device,
                                                         const CompletionQueueOptions& options) {
    if (device->provider() == Provider::mlx5_direct)
        return std::make_unique<mlx5::CompletionRing>(device, options);
    if (device->features().single_threaded_queues) {
        try {
            return std::make_unique<ExtendedCompletionQueue>(device, options);
        } catch (const Error& error) {
            if (error.code() != EOPNOTSUPP) throw;
        }
    }
    return std::make_unique<PlainCompletionQueue>(device, options);
}

}  // namespace nvmeofd::rdma
