#pragma once

namespace nvmeofd {

/// "0.1.0+20261231.090000.g7baa5e9d01": see cmake/Version.cmake. It is a library of its own, so that a new
/// commit rebuilds nothing else.
const char* build_version();

}  // namespace nvmeofd
