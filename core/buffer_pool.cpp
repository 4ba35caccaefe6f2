#include "core/buffer_pool.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"

namespace nvmeofd {

size_t BufferPool::reserved_slabs(size_t size_class, size_t slabs) {
    if (slabs < 8) return 0;
    return size_class == reserved_whole ? (slabs + 7) / 8 : std::min<size_t>((slabs + 15) / 16, 4);
}

size_t BufferPool::ordinary_slabs(size_t slabs) {
    return slabs - reserved_slabs(reserved_whole, slabs) - reserved_slabs(reserved_page, slabs);
}

Buffer* BufferPool::take_after_refill(size_t size_class) {
    if (cut_a_slab(size_class)) return take_free(size_class);

    // If nothing is in use, the pool is large enough and only its slabs are cut to the wrong sizes.
    if (slabs_.empty() || !all_returned()) wants_growth_ = slabs_.size() < cap_slabs_;
    reclaim_idle_slabs();
    if (cut_a_slab(size_class)) return take_free(size_class);

    for (size_t larger = size_class + 1; larger <= whole; ++larger) {
        if (free_[larger]) return take_free(larger);
    }
    return cut_a_slab(whole) ? take_free(whole) : nullptr;
}

Buffer* BufferPool::take_reserved(size_t size_class) {
    return free_[size_class] || cut_a_slab(size_class) ? take_free(size_class) : nullptr;
}

bool BufferPool::may_cut(size_t size_class) const {
    if (size_class > whole) return cut_[size_class] < reserved_slabs(size_class, slabs_.size());
    const size_t ordinary = ordinary_slabs(slabs_.size());
    const size_t small = std::accumulate(cut_.begin(), cut_.begin() + whole, size_t{0});
    if (small + cut_[whole] >= ordinary) return false;

    // One slab stays whole even in a pool that cannot reach its cap.
    return size_class == whole || (small < ordinary_slabs(cap_slabs_) / 2 && small + 1 < ordinary);
}

bool BufferPool::cut_a_slab(size_t size_class) {
    if (!may_cut(size_class)) return false;

    // Cut the lowest slab, so that the last regions become idle first.
    const auto uncut = std::ranges::find_if(slabs_, [](const auto& slab) { return slab->buffers.empty(); });
    if (uncut == slabs_.end()) return false;

    Slab& slab = **uncut;
    const size_t bytes = size_class == reserved_page ? page_bytes : page_bytes << std::min(size_class, whole);
    slab.used_lately = true;
    slab.buffers.assign(slab_bytes / bytes, slab.memory);
    for (size_t index = slab.buffers.size(); index--;) {
        Buffer& buffer = slab.buffers[index];
        buffer.data += index * bytes;
        buffer.bytes = bytes;
        buffer.size_class = size_class;
        buffer.next = free_[size_class];
        free_[size_class] = &buffer;
    }
    ++cut_[size_class];
    return true;
}

void BufferPool::reclaim_idle_slabs() {
    const auto idle = [](const auto& slab) { return slab->taken == 0 && !slab->buffers.empty(); };
    if (std::ranges::none_of(slabs_, idle)) return;

    for (Buffer*& list : free_) {
        for (Buffer** link = &list; *link;) {
            if (*(*link)->taken_from_slab == 0) {
                *link = (*link)->next;
            } else {
                link = &(*link)->next;
            }
        }
    }
    for (const auto& slab : slabs_) {
        if (!idle(slab)) continue;
        --cut_[slab->buffers.front().size_class];
        slab->buffers.clear();
    }
}

bool BufferPool::all_returned() const {
    return std::ranges::all_of(slabs_, [](const auto& slab) { return slab->taken == 0; });
}

size_t BufferPool::next_region_bytes() const {
    const size_t largest = std::max<size_t>(16, cap_slabs_ / (max_regions / 2) + 1);
    return std::min(std::clamp<size_t>(3 * slabs_.size(), 2, largest), cap_slabs_ - slabs_.size()) *
           slab_bytes;
}

void BufferPool::add_region(std::span<std::byte> memory, int16_t key) {
    NVMEOFD_ASSERT(regions() < max_regions && memory.size() % slab_bytes == 0);
    const auto region = static_cast<uint8_t>(regions());
    region_starts_.push_back(slabs_.size());
    for (size_t offset = 0; offset < memory.size(); offset += slab_bytes) {
        Slab& slab = *slabs_.emplace_back(std::make_unique<Slab>());
        slab.memory = {.data = &memory[offset], .taken_from_slab = &slab.taken, .key = key, .region = region};
    }
    wants_growth_ = false;
}

void BufferPool::shrink() {
    reclaim_idle_slabs();
    const auto needed = [](const auto& slab) { return slab->used_lately || slab->taken; };
    const auto in_use = static_cast<size_t>(std::ranges::count_if(slabs_, needed));
    // One slab has to be spare. It cannot be cut into small buffers, so the pool would grow again at once.
    while (regions() > 1 && std::ranges::none_of(std::span(slabs_).subspan(region_starts_.back()), needed) &&
           in_use < ordinary_slabs(region_starts_.back())) {
        slabs_.resize(region_starts_.back());
        region_starts_.pop_back();
    }
    for (const auto& slab : slabs_) slab->used_lately = slab->taken != 0;
    wants_growth_ = false;
}

}  // namespace nvmeofd
