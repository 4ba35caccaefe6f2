// The soft ConnectX stands in for the kernel and the card under the real libibverbs and libmlx5. See
// tests/bench/README.md. Here are its settings, and what every part needs.
#pragma once

#include <dlfcn.h>

#include "tests/bench/host/support.hpp"

namespace bench::soft_connectx {

struct Settings {
    uint32_t pause_us = number_setting("SOFT_CONNECTX_PAUSE_US", 0);
    uint32_t reconnects = number_setting("SOFT_CONNECTX_RECONNECTS", 0);
    uint32_t removals = number_setting("SOFT_CONNECTX_REMOVALS", 0);
    bool persist = number_setting("SOFT_CONNECTX_PERSIST", 0);
    bool terminate = number_setting("SOFT_CONNECTX_TERMINATE", 0);
    bool shared_receives = number_setting("SOFT_CONNECTX_SRQ", 1);
};

inline const Settings& settings() {
    static const Settings& all = *new Settings;  // the card's thread outlives static destructors
    return all;
}

/// A big-endian word that the target may be writing on another thread.
inline uint32_t read_record(const uint32_t* word) {
    return __builtin_bswap32(__atomic_load_n(word, __ATOMIC_ACQUIRE));
}

}  // namespace bench::soft_connectx

/// The C library's function of a name that this library has taken over.
#define REAL(name)                                                                             \
    ([] {                                                                                      \
        static const auto real = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name)); \
        return real;                                                                           \
    }())
