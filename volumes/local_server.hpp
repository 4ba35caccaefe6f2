#pragma once

#include "volumes/protocol.hpp"

/// The Unix socket that nvmeofctl talks to.
namespace nvmeofd::volumes {

/// Replaces any socket at `path`, so call it only with the lock on the records. Throws Error.
FileDescriptor listen_locally(const std::string& path);

/// Answers each line, until the client closes or is silent.
void serve_locally(const Parts& parts, const FileDescriptor& connection);

}  // namespace nvmeofd::volumes
