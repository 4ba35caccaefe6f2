#include "core/random.hpp"

#include <sys/random.h>

#include "core/error.hpp"

namespace nvmeofd {

void SystemRandom::fill(std::span<std::byte> bytes) {
    while (!bytes.empty()) {
        const ssize_t count = getrandom(bytes.data(), bytes.size(), 0);
        if (count < 0 && errno != EINTR) throw_errno("cannot get random bytes from the kernel");
        if (count > 0) bytes = bytes.subspan(count);
    }
}

}  // namespace nvmeofd
