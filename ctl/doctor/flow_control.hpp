#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

/// Priority flow control, from the kernel's data center bridging interface (linux/dcbnl.h).
namespace nvmeofd::doctor {

/// A bit for each priority that has it. Nothing if the interface does not say.
std::optional<uint8_t> query_flow_control(const std::string& interface);

/// The same, from the netlink reply to DCB_CMD_IEEE_GET.
std::optional<uint8_t> parse_flow_control(std::span<const std::byte> reply);

}  // namespace nvmeofd::doctor
