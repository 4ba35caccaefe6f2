#include "nvmf/transport/rdma/segments.hpp"

#include <algorithm>
#include <cstring>

#include "core/error.hpp"

namespace nvmeofd::transport {

spec::Status Segments::read(std::span<const std::byte> list) {
    bytes_ = next_ = offset_ = 0;
    if (list.empty() || list.size() % sizeof(spec::Sgl)) return spec::status::sgl_segment_invalid;
    if (list.size() / sizeof(spec::Sgl) > descriptors_.size()) return spec::status::sgl_count_invalid;

    uint32_t total = 0;  // a length has 24 bits
    for (size_t count = 0; !list.empty(); list = list.subspan(sizeof(spec::Sgl))) {
        spec::Sgl descriptor{};
        std::memcpy(&descriptor, list.data(), sizeof descriptor);
        if (descriptor.type() != spec::SglType::keyed && descriptor.type() != spec::SglType::keyed_invalidate)
            return spec::status::sgl_type_invalid;
        if (descriptor.keyed_length()) descriptors_[count++] = descriptor;
        total += descriptor.keyed_length();
    }
    bytes_ = total;
    return spec::status::success;
}

Segments::Piece Segments::next(const ibv_sge& local) {
    NVMEOFD_ASSERT(local.length <= bytes_);
    const spec::Sgl& remote = descriptors_[next_++];
    const uint32_t length = std::min(remote.keyed_length(), local.length - offset_);
    const Piece piece{{local.addr + offset_, length, local.lkey}, {remote.address, remote.key()}};
    offset_ += length;
    if (offset_ == local.length) next_ = offset_ = 0;
    return piece;
}

}  // namespace nvmeofd::transport
