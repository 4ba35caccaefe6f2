// Registered memory, and the checks that a card makes on each data segment.
#pragma once

#include <infiniband/mlx5dv.h>

#include <vector>

#include "tests/bench/soft_connectx/common.hpp"

namespace bench::soft_connectx {

class MemoryKeys {
public:
    struct Region {
        uint32_t domain = 0;
        uint64_t start = 0, device_address = 0, bytes = 0;
        bool writable = false;
        bool live = true;
    };

    /// Keys are never used twice, so that a stale one is always caught.
    uint32_t add(const Region& region) {
        regions_.push_back(region);
        return first_key + (regions_.size() - 1) * 0x100;
    }

    Region* find(uint32_t key) {
        const uint32_t index = (key - first_key) >> 8;
        const bool valid = index < regions_.size() && uint8_t(key) == uint8_t(first_key);
        return valid && regions_[index].live ? &regions_[index] : nullptr;
    }

    Bytes resolve(const mlx5_wqe_data_seg& segment, uint32_t domain, bool card_writes) {
        const uint32_t key = be32toh(segment.lkey), bytes = be32toh(segment.byte_count);
        const Region* region = find(key);
        if (!region || region->domain != domain) fail("unknown local key, or another domain's", key);
        if (bytes == 0) fail("a data segment has length 0, which means 2 GiB");
        if (card_writes && !region->writable) fail("the region lacks local write access", key);
        const uint64_t offset = be64toh(segment.addr) - region->device_address;
        if (offset > region->bytes || bytes > region->bytes - offset) {
            fail("a data segment is outside its region", be64toh(segment.addr));
        }
        return {reinterpret_cast<std::byte*>(region->start + offset), bytes};
    }

private:
    static constexpr uint32_t first_key = 0x10005a;
    std::vector<Region> regions_;
};

}  // namespace bench::soft_connectx
