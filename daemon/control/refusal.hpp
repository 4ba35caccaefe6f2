#pragma once

#include "rpc/refusal.hpp"

namespace nvmeofd::control {

using rpc::Refusal;

}  // namespace nvmeofd::control
