#pragma once

#include <array>
#include <cstdlib>
#include <vector>

#include "core/handle.hpp"
#include "nvmf/spec/transport.hpp"

namespace nvmeofd::transport::tcp {

/// One poller's memory for in-capsule data.
///
/// It is not taken from the buffer pool, because a connection that waited for a buffer could not read the
/// data that its other commands wait for. The queues' entries bound it.
class CapsulePages {
public:
    /// Aligned to a page, and not cleared.
    struct Pages {
        Handle<std::byte, std::free> memory;
        bool large = false;
    };

    [[gnu::always_inline]] void take(Pages& pages, size_t bytes) {
        pages.large = bytes > page_bytes;
        auto& spare = spare_[pages.large];
        if (spare.empty()) [[unlikely]] {
            return allocate(pages);
        }
        pages.memory = std::move(spare.back());
        spare.pop_back();
    }

    [[gnu::always_inline]] void give_back(Pages& pages) {
        if (pages.memory) spare_[pages.large].push_back(std::move(pages.memory));
    }

    /// Frees half of what is not in use. Returns whether any is left.
    bool shrink();

private:
    static void allocate(Pages& pages);

    std::array<std::vector<Handle<std::byte, std::free>>, 2> spare_;
};

}  // namespace nvmeofd::transport::tcp
