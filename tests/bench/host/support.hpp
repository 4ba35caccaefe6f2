#pragma once

#include <unistd.h>

#include <cinttypes>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string>

/// What both stand-ins for a NIC are built on. See tests/bench/README.md.
namespace bench {

using Bytes = std::span<std::byte>;

/// The target has done what a NIC or a host would not put up with.
[[noreturn]] inline void fail(const char* why, uint64_t value = 0) {
    std::fprintf(stderr, "null-nic: FAILED: %s (0x%" PRIx64 ")\n", why, value);
    _exit(1);
}

inline std::string text_setting(const char* name, const char* fallback) {
    const char* value = std::getenv(name);
    return value ? value : fallback;
}

inline uint64_t number_setting(const char* name, uint64_t fallback) {
    const char* value = std::getenv(name);
    return value ? std::stoull(value) : fallback;
}

template <class T>
void put(void* base, size_t at, T value) {
    std::memcpy(static_cast<std::byte*>(base) + at, &value, sizeof value);
}

template <class T>
T get(const void* base, size_t at) {
    T value;
    std::memcpy(&value, static_cast<const std::byte*>(base) + at, sizeof value);
    return value;
}

}  // namespace bench
