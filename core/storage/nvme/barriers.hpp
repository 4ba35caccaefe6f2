#pragma once

/// The order between memory that an SSD shares and its registers. x86-64 keeps both orders by itself.
namespace nvmeofd::storage::nvme {

#if defined(__x86_64__) || defined(__aarch64__)
inline constexpr bool has_barriers = true;
#else
inline constexpr bool has_barriers = false;  // so no device is opened
#endif

/// Earlier loads and stores of memory come before a later store to a register.
[[gnu::always_inline]] inline void before_doorbell() {
#ifdef __aarch64__
    asm volatile("dmb osh" ::: "memory");
#else
    asm volatile("" ::: "memory");
#endif
}

/// The load of a completion's phase comes before the loads of its other fields and of its data.
[[gnu::always_inline]] inline void after_phase() {
#ifdef __aarch64__
    asm volatile("dmb oshld" ::: "memory");
#else
    asm volatile("" ::: "memory");
#endif
}

}  // namespace nvmeofd::storage::nvme
