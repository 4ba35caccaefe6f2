#pragma once

#include <string>
#include <vector>

#include "core/file_descriptor.hpp"

namespace nvmeofd {

/// Runs a program from $PATH, without a shell, and returns its standard output. Throws Error with its last
/// messages if it fails. It waits without a limit, because LVM that is killed can leave devices suspended.
///
/// The program can outlive this process: it writes to memory, not to a pipe. `input` becomes its standard
/// input, so a lock on that lasts until the program ends.
std::string run_tool(const std::vector<std::string>& arguments, const FileDescriptor& input = {});

}  // namespace nvmeofd
