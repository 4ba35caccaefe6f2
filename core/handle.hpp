#pragma once

#include <memory>

namespace nvmeofd {

template <auto destroy>
struct Destroyer {
    void operator()(auto* object) const { destroy(object); }
};

/// Owns an object of a C library. The result of `destroy` is ignored.
template <class Object, auto destroy>
using Handle = std::unique_ptr<Object, Destroyer<destroy>>;

}  // namespace nvmeofd
