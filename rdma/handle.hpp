#pragma once

#include <fcntl.h>

#include <memory>

#include "core/error.hpp"

namespace nvmeofd::rdma {

/// Failure is ignored: it means that the device is gone, and the kernel's object with it.
template <auto destroy>
struct Destroyer {
    template <class Object>
    void operator()(Object* object) const {
        destroy(object);
    }
};

/// Owns an object of the C libraries.
template <class Object, auto destroy>
using Handle = std::unique_ptr<Object, Destroyer<destroy>>;

inline void make_non_blocking(int descriptor) {
    const int flags = fcntl(descriptor, F_GETFL);
    if (flags < 0 || fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) < 0) {
        throw_errno("cannot make an RDMA descriptor non-blocking");
    }
}

}  // namespace nvmeofd::rdma
