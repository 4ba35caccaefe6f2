#include "rdma/thread_domain.hpp"

#include "core/log.hpp"

namespace nvmeofd::rdma {

std::shared_ptr<ThreadDomain> ThreadDomain::create(const std::shared_ptr<Device>& device) {
    const bool required = device->provider() == Provider::mlx5_direct;
    if (!required && !device->features().single_threaded_queues) return nullptr;

    auto made = std::make_shared<ThreadDomain>();
    made->device_ = device;
    ibv_td_init_attr attributes{};
    made->thread_domain_.reset(ibv_alloc_td(device->context(), &attributes));
    if (made->thread_domain_) {
        ibv_parent_domain_init_attr parent{.pd = device->protection_domain(),
                                           .td = made->thread_domain_.get()};
        made->parent_domain_.reset(ibv_alloc_parent_domain(device->context(), &parent));
    }
    if (made->parent_domain_) return made;

    const int code = errno;
    if (required) throw_device_error(*device, "allocate the thread domain that mlx5_direct needs", code);
    log::debug("{} gives no thread domain, so its queues keep their locks: {}", device->name(),
               errno_text(code));
    return nullptr;
}

}  // namespace nvmeofd::rdma
