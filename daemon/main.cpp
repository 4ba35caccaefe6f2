#include <sysexits.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "config/spelling.hpp"
#include "core/resource_limits.hpp"
#include "core/version/version.hpp"
#include "daemon/application.hpp"
#include "daemon/process/async_log.hpp"
#include "daemon/process/connection_store.hpp"
#include "rdma/driver.hpp"

namespace nvmeofd::program {
namespace {

const process::AsyncLog* log_to_flush = nullptr;

/// Writes out the queued log lines, which include the reason for the abort.
void flush_log_and_abort(int signal) {
    log_to_flush->flush();
    std::signal(signal, SIG_DFL);
    std::raise(signal);
}

[[noreturn]] void serve(const Options& options) {
    sockets::block_signals({SIGHUP, SIGINT, SIGTERM});
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    raise_soft_limit(RLIMIT_MEMLOCK);
    raise_soft_limit(RLIMIT_NOFILE);
    process::ServiceManager manager;

    process::AsyncLog async_log(STDERR_FILENO, process::is_journal(STDERR_FILENO));
    log::set_sink([&async_log](log::Level level, std::string_view line) { async_log.write(level, line); });
    log_to_flush = &async_log;
    std::signal(SIGABRT, flush_log_and_abort);

    int status = EXIT_SUCCESS;
    std::optional<Application> application;
    try {
        // First, so that their hosts are not left waiting if this process fails to start.
        transport::SavedConnections inherited = process::take_connections(manager);
        Startup startup = prepare(options);
        log::set_level(startup.configuration.config.log_level);
        application.emplace(options, std::move(startup), manager).run(std::move(inherited));
    } catch (const control::Refusal& refusal) {
        for (const std::string& detail : refusal.details()) log::error("{}", detail);
        log::error("cannot start: {}", refusal.what());
        if (refusal.kind() == control::Refusal::Kind::invalid_config && !options.last_good) {
            log::error(
                "`nvmeofd --last-good` starts from the last configuration that was in force. Under systemd, "
                "run `systemctl set-environment NVMEOFD_OPTIONS=--last-good` and `systemctl start nvmeofd`. "
                "Once you have corrected the files and reloaded, run "
                "`systemctl unset-environment NVMEOFD_OPTIONS`");
        }
        status = EX_CONFIG;  // which tells systemd not to try again
    } catch (const std::exception& error) {
        log::error("{}", error.what());
        status = EXIT_FAILURE;
    }
    // Without destructors: other threads still run, and one may be stuck on a disk.
    async_log.flush();
    std::_Exit(status);
}

void suggest_options(const CLI::App& parser) {
    std::vector<std::string_view> names;
    for (const CLI::Option* known : parser.get_options())
        names.insert(names.end(), known->get_lnames().begin(), known->get_lnames().end());
    for (const std::string& word : parser.remaining()) {
        if (!word.starts_with("--")) continue;
        const std::string_view likely = config::likely_meant(word.substr(2, word.find('=') - 2), names);
        if (!likely.empty()) fmt::print(stderr, "nvmeofd: did you mean --{}?\n", likely);
    }
}

int run(int argc, char** argv) {
    if (std::any_of(argv + 1, argv + argc, config::resembles_key)) {
        fmt::print(stderr,
                   "nvmeofd: an argument looks like a secret key, which belongs in the configuration\n");
        return EX_USAGE;
    }
    Options options;
    bool only_check = false;
    CLI::App parser("Serves disks to NVMe over Fabrics hosts, over RDMA and TCP.", "nvmeofd");
    parser.option_defaults()->always_capture_default();
    parser.add_option("--config", options.config_file, "The configuration")->type_name("FILE");
    parser.add_option("--state-dir", options.state_directory, "Where identities and reservations are kept")
        ->type_name("DIR");
    parser.add_option("--socket", options.socket, "The socket for nvmeofctl")->type_name("PATH");
    CLI::Option* last_good = parser.add_flag("--last-good", options.last_good,
                                             "Start from the last configuration that was in force");
    CLI::Option* checking = parser.add_flag(
        "--check", only_check, "Check the configuration and the state, open no disk, and exit with 0 or 1");
    parser
        .add_option("--candidate", options.candidate,
                    "Check this file in place of the main one, with its drop-ins")
        ->type_name("FILE")
        ->needs(checking)
        ->excludes(last_good)
        ->check([](const std::string& file) { return file.empty() ? "it is empty" : ""; });
    parser.set_version_flag("--version", std::string("nvmeofd ") + build_version());
    parser.footer("SIGHUP reloads the configuration, and SIGTERM stops the daemon.");
    try {
        parser.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        if (parser.exit(error) == 0) return EXIT_SUCCESS;
        suggest_options(parser);
        return EX_USAGE;
    }
    if (only_check) return check(options) ? EXIT_SUCCESS : EXIT_FAILURE;
    serve(options);
}

}  // namespace
}  // namespace nvmeofd::program

int main(int argc, char** argv) {
    nvmeofd::rdma::allow_destroy_after_removal();
    try {
        return nvmeofd::program::run(argc, argv);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "nvmeofd: %s\n", error.what());
        return EXIT_FAILURE;
    }
}
