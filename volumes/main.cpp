#include <sysexits.h>
#include <systemd/sd-daemon.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>

#include "core/version/version.hpp"
#include "rpc/unix_socket.hpp"
#include "volumes/local_server.hpp"
#include "volumes/service.hpp"

namespace nvmeofd::volumes {
namespace {

[[noreturn]] void serve(const std::string& state_directory, const std::string& daemon_socket) {
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    setenv("LC_ALL", "C", 1);  // for the numbers that LVM prints
    const bool is_activated = sd_listen_fds(1) == 1;

    Service service(state::Directory(std::filesystem::absolute(state_directory)), daemon_socket);
    FileDescriptor socket = is_activated ? FileDescriptor(SD_LISTEN_FDS_START)
                                         : listen_locally(rpc::volume_socket_of(daemon_socket));
    log::info("nvmeofd-volumes {} is ready", build_version());
    sd_notify(1, "READY=1");
    service.run(std::move(socket), is_activated);
    log::info("nvmeofd has given it no pool, so it stops");
    std::_Exit(EXIT_SUCCESS);  // without destructors, as other threads still run
}

int run(int argc, char** argv) {
    std::string state_directory = state::default_directory;
    std::string socket = rpc::default_socket;
    CLI::App parser("Makes volumes and snapshots in the pools of nvmeofd.", "nvmeofd-volumes");
    parser.option_defaults()->always_capture_default();
    parser.add_option("--state-dir", state_directory, "The daemon's state directory")->type_name("DIR");
    parser.add_option("--socket", socket, "The daemon's control socket")->type_name("PATH");
    parser.set_version_flag("--version", std::string("nvmeofd-volumes ") + build_version());
    try {
        parser.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return parser.exit(error) == 0 ? EXIT_SUCCESS : EX_USAGE;
    }
    serve(state_directory, socket);
}

}  // namespace
}  // namespace nvmeofd::volumes

int main(int argc, char** argv) {
    try {
        return nvmeofd::volumes::run(argc, argv);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "nvmeofd-volumes: %s\n", error.what());
        return EXIT_FAILURE;
    }
}
