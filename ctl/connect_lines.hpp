#pragma once

#include "ctl/commands.hpp"

/// What to run on a host to connect it.
namespace nvmeofd::ctl {

/// For hosts that have the same kinds of key: an `nvme connect` for each address.
struct ConnectLines {
    std::string heading;
    std::vector<std::string> commands;
};

/// The keys that a host has.
struct KeyUse {
    bool host_key = false;
    bool controller_key = false;
    bool tls = false;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the generated comparison with 0 for one
    auto operator<=>(const KeyUse&) const = default;
};

/// From the result of `export`: for the hosts that it `named`, or else for all that the subsystem admits.
std::vector<ConnectLines> connect_lines(const Json& exported, const std::vector<std::string>& named);

std::vector<std::string> commands_in(const std::vector<ConnectLines>& connect);
void print_connect_lines(const Context& context, const std::vector<ConnectLines>& connect);

/// A line that says what a host with keys has to add to `nvme connect`.
std::string key_advice(const KeyUse& keys);

/// The command that serves an exported disk on TCP, at one of this machine's addresses.
std::string tcp_export_command(const Json& exported);

}  // namespace nvmeofd::ctl
