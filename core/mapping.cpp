#include "core/mapping.hpp"

#include <fmt/format.h>
#include <linux/mman.h>
#include <numaif.h>
#include <sys/mman.h>

#include <array>
#include <climits>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace nvmeofd {
namespace {

void* map_anonymous(size_t bytes, int flags) {
    return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

/// Only a preference, so a kernel or sandbox that refuses it is no error.
void prefer_node(void* memory, size_t bytes, unsigned node) {
    constexpr size_t word_bits = sizeof(unsigned long) * CHAR_BIT;
    std::array<unsigned long, 16> nodes{};
    if (node >= nodes.size() * word_bits) return;
    nodes[node / word_bits] = 1UL << (node % word_bits);
    mbind(memory, bytes, MPOL_PREFERRED, nodes.data(), nodes.size() * word_bits, 0);
}

/// A cgroup can allow huge pages to be mapped and then refuse them at the first access, which would fail
/// their registration. So they are populated here, where falling back to ordinary pages is still possible.
void* map_huge(size_t bytes, int numa_node) {
    void* const memory = map_anonymous(bytes, MAP_HUGETLB | MAP_HUGE_2MB);
    if (memory == MAP_FAILED) return memory;
    if (numa_node >= 0) prefer_node(memory, bytes, numa_node);
    // EINVAL: Linux before 5.14 cannot tell.
    if (madvise(memory, bytes, MADV_POPULATE_WRITE) == 0 || errno == EINVAL) return memory;
    munmap(memory, bytes);
    return MAP_FAILED;
}

}  // namespace

Mapping::Mapping(size_t bytes, int numa_node) {
    void* memory = bytes % (2 * MiB) == 0 ? map_huge(bytes, numa_node) : MAP_FAILED;
    if (memory == MAP_FAILED) memory = map_anonymous(bytes, 0);
    if (memory == MAP_FAILED) {
        const int code = errno;
        throw_errno(fmt::format("cannot allocate {} of memory", format_bytes(bytes)), code);
    }
    memory_ = {static_cast<std::byte*>(memory), Unmap{bytes}};
    madvise(memory, bytes, MADV_HUGEPAGE);
    madvise(memory, bytes, MADV_DONTDUMP);
    if (numa_node >= 0) prefer_node(memory, bytes, numa_node);
}

/// In whole pages, or ThreadSanitizer blames the accesses to the last one on the next user of its address.
void Mapping::Unmap::operator()(std::byte* memory) const {
    munmap(memory, (bytes + page_bytes - 1) / page_bytes * page_bytes);
}

}  // namespace nvmeofd
