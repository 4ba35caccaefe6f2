#pragma once

#include "core/file_descriptor.hpp"
#include "daemon/control/configuration.hpp"
#include "daemon/state/directory.hpp"
#include "rpc/unix_socket.hpp"

namespace nvmeofd::program {

inline constexpr const char* default_config_file = "/etc/nvmeofd/config.json";
using rpc::default_socket;

struct Options {
    std::string config_file = default_config_file;
    std::string state_directory = state::default_directory;
    std::string socket = default_socket;
    bool last_good = false;
    std::string candidate;  ///< check() reads it in place of `config_file`
};

/// What the daemon reads before it starts any thread.
struct Startup {
    control::Locations locations;
    control::Configuration configuration;
    bool is_last_good = false;  ///< and not what the files hold

    std::optional<state::Directory> directory;
    std::string directory_problem;  ///< why there is none
    FileDescriptor lock;
    state::State state;
};

/// Reads the configuration, and locks and reads the state directory. Throws a Refusal where trying again
/// cannot help, and another Error where it may.
Startup prepare(const Options& options);

/// Reads the same without locking or changing anything, so that it can run beside a daemon. Prints what
/// it finds, and returns whether that is fit to start on.
bool check(const Options& options);

}  // namespace nvmeofd::program
