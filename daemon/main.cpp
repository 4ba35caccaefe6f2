#include <sys/resource.h>
#include <sysexits.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "daemon/application.hpp"
#include "daemon/process/log_writer.hpp"

namespace nvmeofd::program {
namespace {

const process::LogWriter* log_to_flush = nullptr;

/// The line that says why we abort is still on its way.
void flush_log_and_abort(int signal) {
    log_to_flush->flush();
    std::signal(signal, SIG_DFL);
    std::raise(signal);
}

void raise_soft_limit(int resource) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
}

[[noreturn]] void serve(const Options& options) {
    sockets::block_signals({SIGHUP, SIGINT, SIGTERM});
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    raise_soft_limit(RLIMIT_MEMLOCK);
    raise_soft_limit(RLIMIT_NOFILE);
    process::ServiceManager manager;

    process::LogWriter writer(STDERR_FILENO, process::is_journal(STDERR_FILENO));
    log::set_sink([&writer](log::Level level, std::string_view line) { writer.write(level, line); });
    log_to_flush = &writer;
    std::signal(SIGABRT, flush_log_and_abort);

    int status = EXIT_SUCCESS;
    std::optional<Application> application;
    try {
        Startup startup = prepare(options);
        log::set_level(startup.configuration->config.log_level);
        application.emplace(options, std::move(startup), manager).run();
    } catch (const control::Refusal& refusal) {
        for (const std::string& detail : refusal.details()) log::error("{}", detail);
        log::error("cannot start: {}", refusal.what());
        status = EX_CONFIG;  // which tells systemd not to try again
    } catch (const std::exception& error) {
        log::error("{}", error.what());
        status = EXIT_FAILURE;
    }
    // Without destructors: other threads still run, and one may be stuck on a disk.
    writer.flush();
    std::_Exit(status);
}

int run(int argc, char** argv) {
    Options options;
    bool only_check = false;
    CLI::App parser("Serves disks to NVMe over Fabrics hosts, over RDMA.", "nvmeofd");
    parser.add_option("--config", options.config_file, "The configuration")
        ->type_name("FILE")
        ->capture_default_str();
    parser.add_option("--state-dir", options.state_directory, "Where identities and reservations are kept")
        ->type_name("DIR")
        ->capture_default_str();
    parser.add_option("--socket", options.socket, "The socket for nvmeofctl")
        ->type_name("PATH")
        ->capture_default_str();
    parser.add_flag("--check", only_check,
                    "Check the configuration and the state, open no disk, and exit with 0 or 1");
    parser.set_version_flag("--version", "nvmeofd " NVMEOFD_VERSION);
    parser.footer("SIGHUP reloads the configuration, and SIGTERM stops the daemon.");
    try {
        parser.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return parser.exit(error) == 0 ? EXIT_SUCCESS : EX_USAGE;
    }
    if (only_check) return check(options) ? EXIT_SUCCESS : EXIT_FAILURE;
    serve(options);
}

}  // namespace
}  // namespace nvmeofd::program

int main(int argc, char** argv) {
    try {
        return nvmeofd::program::run(argc, argv);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "nvmeofd: %s\n", error.what());
        return EXIT_FAILURE;
    }
}
