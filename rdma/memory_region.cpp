#include "rdma/memory_region.hpp"

#include "core/text.hpp"

namespace nvmeofd::rdma {
namespace {

unsigned access_flags(const Device& device, Access access) {
    unsigned flags = IBV_ACCESS_LOCAL_WRITE;
    if (access == Access::remote) flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    if (access == Access::read_sink && device.limits().iwarp) flags |= IBV_ACCESS_REMOTE_WRITE;
    // Nothing here reads memory before its completion, which still follows the data: see ibv_reg_mr(3).
    // libibverbs leaves the flag out for a kernel that is too old for it.
    if (device.features().relaxed_ordering) flags |= IBV_ACCESS_RELAXED_ORDERING;
    return flags;
}

}  // namespace

MemoryRegion::MemoryRegion(std::shared_ptr<Device> device, std::span<std::byte> memory, Access access)
    : device_(std::move(device)) {
    const unsigned flags = access_flags(*device_, access);
    region_.reset(ibv_reg_mr(device_->protection_domain(), memory.data(), memory.size(), flags));
    if (region_) return;
    const int code = errno;
    throw_device_error(*device_, "register " + format_bytes(memory.size()) + " of memory", code);
}

}  // namespace nvmeofd::rdma
