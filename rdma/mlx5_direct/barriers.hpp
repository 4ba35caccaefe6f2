#pragma once

#include <endian.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

/// The order in which the processor and the card see each other's writes. Compare rdma-core's
/// util/udma_barrier.h and util/mmio.h. No stand-in shows a missing barrier, so each is as strong as
/// libmlx5's.
namespace nvmeofd::rdma::mlx5 {

#ifdef __x86_64__

inline constexpr bool has_barriers = true;

/// The card sees earlier stores to memory before later ones. x86-64 keeps that order, so this only binds the
/// compiler. Like udma_to_device_barrier().
[[gnu::always_inline]] inline void order_stores() {
    asm volatile("" ::: "memory");
}

/// Later loads do not run before earlier ones. Like udma_from_device_barrier().
[[gnu::always_inline]] inline void order_loads() {
    asm volatile("lfence" ::: "memory");
}

/// Earlier stores, also those to write-combining registers, leave the processor before later ones. Like
/// mmio_wc_start() and mmio_flush_writes().
[[gnu::always_inline]] inline void flush_stores() {
    asm volatile("sfence" ::: "memory");
}

#else

/// Device refuses the provider, so none of these is called.
inline constexpr bool has_barriers = false;

inline void order_stores() {
    std::abort();
}
inline void order_loads() {
    std::abort();
}
inline void flush_stores() {
    std::abort();
}

#endif

/// Sets a doorbell record, after all earlier stores. The card reads it from memory at any time.
[[gnu::always_inline]] inline void publish(uint32_t* record, uint32_t value) {
    order_stores();
    std::atomic_ref(*record).store(htobe32(value), std::memory_order_relaxed);
}

/// One store of eight bytes, which the compiler may not split, merge, move or leave out.
[[gnu::always_inline]] inline void write_register(std::byte* address, uint64_t big_endian) {
    __atomic_store_n(reinterpret_cast<volatile uint64_t*>(address), big_endian, __ATOMIC_RELAXED);
}

}  // namespace nvmeofd::rdma::mlx5
