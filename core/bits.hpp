#pragma once

#include <cstddef>
#include <cstdint>

namespace nvmeofd {

/// std::bit_width(value) - 1, for a value that is not 0. GCC 12 compiles this to one instruction on x86-64,
/// and that to five.
[[gnu::always_inline]] inline size_t highest_bit(uint64_t value) {
    return 63U ^ static_cast<unsigned>(__builtin_clzll(value));
}

}  // namespace nvmeofd
