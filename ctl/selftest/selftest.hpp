#pragma once

#include <ostream>

#include "ctl/selftest/options.hpp"
#include "ctl/selftest/private_target.hpp"

/// `nvmeofctl selftest`: our initiator against a private nvmeofd, through each RDMA port of this machine.
///
/// There are three processes. The first only prints, keeps time and cleans up, so that a provider that
/// crashes or hangs is reported like any other failure. It forks the initiator, which starts each target.
namespace nvmeofd::selftest {

/// Prints the report as it grows, or at the end as JSON. Returns whether everything passed. Throws Error for
/// options that make no sense. This process must have one thread, and must not have used RDMA.
bool run(const Options& options, const AskDaemon& ask, std::ostream& out);

}  // namespace nvmeofd::selftest
