#pragma once

#include <fcntl.h>

#include "core/error.hpp"
#include "core/handle.hpp"

namespace nvmeofd::rdma {

/// Destroying a verbs object fails only if the device is gone, and the kernel's object with it. See
/// allow_destroy_after_removal() for the library's object.
using nvmeofd::Handle;

inline void make_non_blocking(int descriptor) {
    const int flags = fcntl(descriptor, F_GETFL);
    if (flags < 0 || fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) < 0) {
        throw_errno("cannot make an RDMA descriptor non-blocking");
    }
}

}  // namespace nvmeofd::rdma
