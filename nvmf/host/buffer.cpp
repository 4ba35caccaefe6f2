#include "nvmf/host/buffer.hpp"

#include <fmt/format.h>

namespace nvmeofd::host {
namespace {

constexpr size_t headroom_bytes = sizeof(spec::Command);

size_t stride_for(size_t buffer_bytes) {
    if (buffer_bytes > spec::Sgl::max_keyed_length) {
        throw Error(fmt::format("a command cannot move {} bytes: this initiator allows less than 16 MiB",
                                buffer_bytes));
    }
    return (buffer_bytes + 2 * headroom_bytes - 1) / headroom_bytes * headroom_bytes;
}

}  // namespace

Buffer Buffer::first(size_t count) const {
    NVMEOFD_ASSERT(*this && count <= bytes_.size());
    return {bytes_.first(count), region_};
}

spec::Sgl Buffer::keyed() const {
    return spec::Sgl::keyed(reinterpret_cast<uintptr_t>(bytes_.data()), size(), region_->remote_key());
}

BufferPool::BufferPool(std::shared_ptr<rdma::Device> device, size_t count, size_t buffer_bytes)
    : count_(count),
      buffer_bytes_(buffer_bytes),
      stride_(stride_for(buffer_bytes)),
      memory_(count * stride_, device ? device->numa_node() : -1) {
    if (device) region_ = rdma::MemoryRegion(std::move(device), memory_.bytes(), rdma::Access::remote);
}

Buffer BufferPool::operator[](size_t index) const {
    NVMEOFD_ASSERT(index < count_);
    return {memory_.bytes().subspan(index * stride_ + headroom_bytes, buffer_bytes_),
            region_ ? &region_ : nullptr};
}

}  // namespace nvmeofd::host
