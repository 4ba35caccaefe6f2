#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace nvmeofd {

/// Zeroed, page-aligned anonymous memory. It holds hosts' data, so it is left out of core dumps.
class Mapping {
public:
    Mapping() = default;

    /// Takes huge pages where the administrator has reserved some and `bytes` is a multiple of
    /// 2 MiB. `numa_node` is a preference; -1 is none. Throws Error.
    explicit Mapping(size_t bytes, int numa_node = -1);

    std::byte* data() const { return memory_.get(); }
    size_t size() const { return memory_ ? memory_.get_deleter().bytes : 0; }
    std::span<std::byte> bytes() const { return {data(), size()}; }

private:
    struct Unmap {
        size_t bytes;
        void operator()(std::byte* memory) const;
    };

    std::unique_ptr<std::byte, Unmap> memory_{nullptr, Unmap{0}};
};

}  // namespace nvmeofd
