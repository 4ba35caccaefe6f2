#include "core/clock.hpp"

namespace nvmeofd {

Time SystemClock::now() const {
    return std::chrono::steady_clock::now();
}

}  // namespace nvmeofd
