#pragma once

#include <sys/resource.h>

namespace nvmeofd {

/// Raises it to the hard limit.
inline void raise_soft_limit(int resource) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
}

}  // namespace nvmeofd
