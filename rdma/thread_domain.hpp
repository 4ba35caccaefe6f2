#pragma once

#include "rdma/device.hpp"

namespace nvmeofd::rdma {

/// Tells the library that one thread posts to and polls the queues that are made with it. libmlx5 then takes
/// no locks for them. Their doorbell register is the domain's own, or one without BlueFlame that needs no
/// lock.
///
/// Another thread may create, connect and destroy those queues. But the library removes a queue pair's
/// completions as it destroys it, so none may be left or still to come: see QueuePair::reset().
class ThreadDomain {
public:
    /// Null where the device's features rule it out, or the library has none to give. Throws Error if the
    /// provider cannot do without.
    static std::shared_ptr<ThreadDomain> create(const std::shared_ptr<Device>& device);

    /// Takes the place of the device's, and accepts the same memory keys.
    ibv_pd* protection_domain() const { return parent_domain_.get(); }

    /// For mlx5_direct: the offset of the half of the register that takes the next doorbell.
    uint32_t doorbell_offset = 0;

private:
    /// The library's function is static, so it cannot be a template argument in a header.
    static int deallocate(ibv_td* domain) { return ibv_dealloc_td(domain); }

    std::shared_ptr<Device> device_;
    Handle<ibv_td, deallocate> thread_domain_;
    Handle<ibv_pd, ibv_dealloc_pd> parent_domain_;
};

}  // namespace nvmeofd::rdma
