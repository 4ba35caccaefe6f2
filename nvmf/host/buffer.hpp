#pragma once

#include "core/mapping.hpp"
#include "nvmf/spec/capsule.hpp"
#include "rdma/memory_region.hpp"

namespace nvmeofd::host {

/// One command's memory: a view into a BufferPool. The default is no data.
class Buffer {
public:
    Buffer() = default;

    explicit operator bool() const { return bytes_.data() != nullptr; }
    std::span<std::byte> bytes() const { return bytes_; }
    uint32_t size() const { return static_cast<uint32_t>(bytes_.size()); }
    Buffer first(size_t count) const;

    /// The descriptor by which a target reaches it.
    spec::Sgl keyed() const;

private:
    friend class BufferPool;
    friend class RdmaConnection;

    Buffer(std::span<std::byte> bytes, const rdma::MemoryRegion* region) : bytes_(bytes), region_(region) {}

    std::span<std::byte> bytes_;
    const rdma::MemoryRegion* region_ = nullptr;
};

/// Zeroed buffers of one size, which a target may read and write. Each has room for a command in
/// front of it, so that in-capsule data is sent from where it lies. The pool must outlive the
/// commands that use it.
class BufferPool {
public:
    /// Registers them on `device`, which is null for TCP. Throws Error.
    BufferPool(std::shared_ptr<rdma::Device> device, size_t count, size_t buffer_bytes);
    BufferPool(const BufferPool&) = delete;
    BufferPool& operator=(const BufferPool&) = delete;

    size_t size() const { return count_; }
    Buffer operator[](size_t index) const;

private:
    size_t count_;
    size_t buffer_bytes_;
    size_t stride_;
    Mapping memory_;
    rdma::MemoryRegion region_;
};

}  // namespace nvmeofd::host
