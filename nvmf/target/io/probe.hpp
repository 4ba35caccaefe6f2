#pragma once

#include "nvmf/target/request.hpp"

/// A command gets a reserve buffer only if its disk has just answered a probe. For a reading command the
/// probe reads its first block. For a Write it also writes that block back unchanged, inside the write gate,
/// because a full thin pool or a frozen filesystem blocks only writes.
namespace nvmeofd::target {

/// For a request that waits for a buffer: whether its disk has no recent successful probe.
bool needs_probe(const Request& request);

/// The request must be out of its quota's wait list. It returns to the front of that list, unless it fails.
void start_probe(Request& request);

}  // namespace nvmeofd::target
