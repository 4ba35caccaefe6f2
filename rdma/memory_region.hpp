#pragma once

#include <span>

#include "rdma/device.hpp"

namespace nvmeofd::rdma {

enum class Access {
    local,      ///< for sends, receives and the source of RDMA WRITEs
    read_sink,  ///< also where RDMA READs land, which iWARP treats as a remote write
    remote,     ///< the peer may read and write it
};

/// Memory that a device may use. The memory is the caller's, and must outlive the region.
class MemoryRegion {
public:
    MemoryRegion() = default;

    /// Pins the pages, which is slow for many. Throws Error.
    MemoryRegion(std::shared_ptr<Device> device, std::span<std::byte> memory, Access access);
    MemoryRegion(MemoryRegion&&) = default;
    MemoryRegion& operator=(MemoryRegion other) noexcept {
        device_.swap(other.device_);
        region_.swap(other.region_);
        return *this;
    }

    explicit operator bool() const { return region_ != nullptr; }
    const Device& device() const { return *device_; }
    uint32_t local_key() const { return region_->lkey; }
    uint32_t remote_key() const { return region_->rkey; }

private:
    std::shared_ptr<Device> device_;
    Handle<ibv_mr, ibv_dereg_mr> region_;
};

}  // namespace nvmeofd::rdma
