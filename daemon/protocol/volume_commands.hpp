#pragma once

#include "daemon/protocol/views.hpp"

/// The commands that only the volume service sends.
namespace nvmeofd::protocol {

using VolumeCommand = control::Async<Json> (*)(control::Service&, Arguments&);

/// Null if it is not one of them.
VolumeCommand find_volume_command(std::string_view name);

}  // namespace nvmeofd::protocol
