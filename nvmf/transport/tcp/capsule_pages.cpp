#include "nvmf/transport/tcp/capsule_pages.hpp"

#include <new>

namespace nvmeofd::transport::tcp {

void CapsulePages::allocate(Pages& pages) {
    const size_t bytes = pages.large ? spec::tcp_traits.in_capsule_bytes : page_bytes;
    pages.memory.reset(static_cast<std::byte*>(std::aligned_alloc(page_bytes, bytes)));
    if (!pages.memory) throw std::bad_alloc();
}

bool CapsulePages::shrink() {
    for (auto& spare : spare_) spare.resize(spare.size() / 2);
    return !spare_[0].empty() || !spare_[1].empty();
}

}  // namespace nvmeofd::transport::tcp
