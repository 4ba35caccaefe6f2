#pragma once
#include <variant>

#include "ctl/run.hpp"
#include "ctl/selftest/options.hpp"
#include "ctl/tools/perf.hpp"
#include "rpc/unix_socket.hpp"

namespace nvmeofd::ctl {

using rpc::default_socket;

/// A command line, parsed. Each command sets only the members that it has options for.
struct Invocation {
    std::string command;  ///< "config show" is "config"
    std::string socket = default_socket;
    bool json = false;
    std::optional<double> timeout_seconds;

    std::string target;  ///< the first operand: a path, a subsystem, a listener or a file
    std::optional<std::string> subsystem;
    std::optional<uint32_t> nsid;
    std::optional<std::string> host;
    std::optional<uint16_t> controller_id;
    bool force = false;
    bool dry_run = false;
    bool any_host = false;
    bool all = false;
    bool strict = false;
    bool keep_identity = false;
    bool new_identity = false;
    bool secrets = false;
    bool queues = false;
    bool by_host = false;

    std::optional<uint64_t> size;
    std::optional<uint32_t> block_size;
    bool read_only = false;
    bool only_hosts = false;
    bool userspace = false;
    bool kernel = false;
    std::vector<std::string> hosts;
    std::vector<std::string> listen;
    std::optional<std::string> key_file;
    std::optional<std::string> controller_key_file;
    std::optional<std::string> tls_key_file;
    std::optional<auth::Derivation> tls_derivation;

    std::string kind;                   ///< what `set` changes
    std::vector<std::string> operands;  ///< its name, and then each KEY=VALUE
    std::vector<std::string> cleared;

    std::string action;  ///< the word after `volume`, `snapshot` or `pool`
    std::optional<std::string> source;
    bool shared = false;
    std::vector<std::string> server_names;
    std::vector<std::string> clients;

    double interval_seconds = 1;
    std::optional<unsigned> count;

    std::optional<std::string> config_file;
    std::optional<std::string> state_directory;
    std::vector<std::string> bdev_paths;  ///< "BDEV=PATH"
    tools::PerfOptions perf;              ///< `probe` takes its target from here too
    selftest::Options selftest;
};

/// An exit status instead, if the line asks for help or is wrong; that has been printed then.
std::variant<Invocation, int> parse_command_line(const std::vector<std::string>& arguments,
                                                 const Console& console);

}  // namespace nvmeofd::ctl
