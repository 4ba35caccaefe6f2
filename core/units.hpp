#pragma once

#include <cstddef>

namespace nvmeofd {

inline constexpr size_t KiB = 1024;
inline constexpr size_t MiB = 1024 * KiB;
inline constexpr size_t GiB = 1024 * MiB;

/// The alignment that satisfies direct I/O on every disk that we serve.
inline constexpr size_t page_bytes = 4 * KiB;

}  // namespace nvmeofd
