#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/bits.hpp"
#include "core/units.hpp"

namespace nvmeofd {

struct Buffer {
    Buffer* next = nullptr;
    std::byte* data = nullptr;
    uint32_t* taken_from_slab = nullptr;
    uint32_t bytes = 0;
    int16_t key = 0;     ///< as given with its region
    uint8_t region = 0;  ///< counted in the order of adding
    uint8_t size_class = 0;
};

/// One thread's contiguous, page-aligned buffers, in powers of two from 4 KiB to 1 MiB.
///
/// The owner adds and removes memory in regions, because registering it is slow. A region is cut into slabs,
/// and a slab into buffers of one size. At most half of the non-reserved slabs are cut into small buffers, so
/// that a few stuck buffers in every slab cannot starve large commands.
///
/// Some slabs are a reserve that take() leaves alone. They are a share of the pool's present size, as
/// the owner may be unable to supply the whole cap.
class BufferPool {
public:
    static constexpr size_t slab_bytes = MiB;
    static constexpr size_t max_regions = 256;

    explicit BufferPool(size_t cap_bytes) : cap_slabs_(cap_bytes / slab_bytes) {}

    /// Returns a buffer of at least `bytes` (1 to slab_bytes), or null. The buffer is not cleared.
    [[gnu::always_inline]] Buffer* take(size_t bytes) {
        const size_t size_class = highest_bit((bytes - 1) | (page_bytes - 1)) + 1 - page_shift;
        if (!free_[size_class]) [[unlikely]] {
            return take_after_refill(size_class);
        }
        return take_free(size_class);
    }

    /// From the reserve, or null.
    Buffer* take_reserved_page() { return take_reserved(reserved_page); }
    Buffer* take_reserved_slab() { return take_reserved(reserved_whole); }

    void give_back(Buffer& buffer) {
        --*buffer.taken_from_slab;
        buffer.next = free_[buffer.size_class];
        free_[buffer.size_class] = &buffer;
    }

    size_t cap() const { return cap_slabs_ * slab_bytes; }
    /// How much of the cap is for take(), and for take_reserved_slab().
    size_t ordinary_cap() const { return ordinary_slabs(cap_slabs_) * slab_bytes; }
    size_t reserve_cap() const { return reserved_slabs(reserved_whole, cap_slabs_) * slab_bytes; }
    size_t size() const { return slabs_.size() * slab_bytes; }
    size_t regions() const { return region_starts_.size(); }
    bool all_returned() const;

    /// Whether it has run short, below its cap, since the last region was added.
    bool wants_growth() const { return wants_growth_; }

    /// How much the next region should have: it quadruples the pool, in steps of bounded size.
    size_t next_region_bytes() const;
    void add_region(std::span<std::byte> memory, int16_t key);

    /// Drops the regions, other than the first, that nothing has used since the previous call.
    void shrink();

private:
    static constexpr unsigned page_shift = std::countr_zero(page_bytes);
    static constexpr size_t whole = std::countr_zero(slab_bytes) - page_shift;
    static constexpr size_t reserved_page = whole + 1;
    static constexpr size_t reserved_whole = whole + 2;
    static constexpr size_t size_classes = whole + 3;

    struct Slab {
        Buffer memory;
        uint32_t taken = 0;
        bool used_lately = true;
        std::vector<Buffer> buffers;  ///< empty while it is uncut
    };

    Buffer* take_free(size_t size_class) {
        Buffer* const buffer = free_[size_class];
        free_[size_class] = buffer->next;
        ++*buffer->taken_from_slab;
        return buffer;
    }

    /// In a pool of `slabs`.
    static size_t reserved_slabs(size_t size_class, size_t slabs);
    static size_t ordinary_slabs(size_t slabs);

    Buffer* take_after_refill(size_t size_class);
    Buffer* take_reserved(size_t size_class);
    bool may_cut(size_t size_class) const;
    bool cut_a_slab(size_t size_class);
    void reclaim_idle_slabs();

    std::array<Buffer*, size_classes> free_{};
    const size_t cap_slabs_;
    std::array<size_t, size_classes> cut_{};  ///< how many slabs, by size class
    bool wants_growth_ = false;
    std::vector<std::unique_ptr<Slab>> slabs_;
    std::vector<size_t> region_starts_;  ///< indexes into slabs_
};

}  // namespace nvmeofd
