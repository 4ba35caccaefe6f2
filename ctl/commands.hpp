#pragma once

#include "core/endpoint.hpp"
#include "ctl/client.hpp"
#include "ctl/command_line.hpp"

namespace nvmeofd::ctl {

/// The arguments and the console of a running command.
struct Context {
    const Invocation& call;
    const Console& console;
    double timeout_seconds;

    /// Sends the request that the command line stands for.
    Json ask() const;
    Json ask(const Json& request) const;

    /// With --json, prints `result` and returns true.
    bool printed_as_json(const Json& result) const;

    /// One line, made printable, on standard output or on standard error.
    void say(std::string_view line) const;
    void warn(std::string_view line) const;
};

inline constexpr const char* default_config_file = "/etc/nvmeofd/config.json";

Json request_for(const Invocation& call);

/// Repeats a request to disable a disk until the daemon has closed it, or the time is up.
Json disable_and_wait(const Context& context, const Json& request);

// These are in userspace.cpp. Each sends the command's request, and moves the SSD between the drivers.
Json export_to_userspace(const Context& context);
Json export_to_kernel(const Context& context);
Json unexport_and_give_back(const Context& context);

/// A member as a table shows it: "-" for null.
std::string cell(const Json& value);
std::string cell(const Json& object, const char* key);
std::string size_cell(const Json& bytes);
Endpoint endpoint_of(const Json& endpoint);

/// Prints the result of a dry run, or of a command on several things. Returns the exit status.
int print_outcome(const Context& context, const Json& outcome);

/// The "pools" of `status` or of `pool list`.
void print_pools(const Context& context, const Json& pools);

// Each returns the exit status, and throws Error.
int show_status(const Context& context);
int show_health(const Context& context);
int show_config(const Context& context);
int show_connections(const Context& context);
int show_top(const Context& context);

int reload(const Context& context);
int export_disk(const Context& context);
int edit_drop_in(const Context& context);
int disable(const Context& context);
int open_disk(const Context& context);
int set_drained(const Context& context);
int disconnect(const Context& context);
int ask_and_report(const Context& context);
int make_backup(const Context& context);
int restore_backup(const Context& context);

int manage_volumes(const Context& context);
int make_certificates(const Context& context);

int bind_ssds(const Context& context);
int run_doctor(const Context& context);
int run_import(const Context& context);

}  // namespace nvmeofd::ctl
