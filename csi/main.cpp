#include <grpcpp/server_builder.h>
#include <sys/stat.h>
#include <sysexits.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>
#include <thread>

#include "core/version/version.hpp"
#include "csi/controller.hpp"
#include "csi/host/refusals.hpp"
#include "csi/identity.hpp"
#include "csi/node.hpp"

namespace nvmeofd::csi {
namespace {

/// Kubernetes waits 30 s before it kills a pod.
constexpr unsigned stop_seconds = 25;

struct Options {
    std::string endpoint;
    std::string name = "nvmeofd";
    std::string server;
    std::string certificates = "/etc/nvmeofd-csi";
    std::string host_nqn;
    std::string registration_socket;
};

std::string socket_in(std::string_view endpoint) {
    if (endpoint.starts_with("unix://")) endpoint.remove_prefix(std::string_view("unix://").size());
    if (!endpoint.starts_with('/')) throw Error("expected a socket, as in unix:///csi/csi.sock");
    return std::string(endpoint);
}

std::unique_ptr<grpc::Server> start(const std::string& socket, const std::vector<grpc::Service*>& services) {
    std::filesystem::create_directories(std::filesystem::path(socket).parent_path());
    grpc::ServerBuilder builder;
    builder.AddListeningPort("unix:" + socket, grpc::InsecureServerCredentials());
    for (grpc::Service* service : services) builder.RegisterService(service);
    std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
    if (!server) throw Error("cannot listen on " + printable(socket));
    return server;
}

void serve(const Options& options) {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGINT, SIGTERM}) sigaddset(&signals, signal);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
    umask(0077);

    const std::string socket = rpc::parse_argument("--endpoint", options.endpoint, socket_in);
    Identity identity(options.name);
    Registration registration(options.name, socket);
    std::optional<Controller> controller;
    std::optional<Node> node;
    std::vector<grpc::Service*> services{&identity};
    if (!options.server.empty()) {
        const auto parse = [](std::string_view url) {
            return https::Server::parse(url, config::default_management_port);
        };
        const https::Server server = rpc::parse_argument("--server", options.server, parse);
        const https::TlsStream trial(options.certificates);
        services.push_back(&controller.emplace(ManagementClient(server, options.certificates)));
    }
    if (!options.host_nqn.empty()) {
        const std::string id = rpc::parse_argument("--host-nqn", options.host_nqn, parse_node_id);
        services.push_back(&node.emplace(id));
        watch_for_refusals(id);
    }
    if (!controller && !node)
        rpc::bad_request("give --server for the controller, or --host-nqn for a node, or both");

    const auto server = start(socket, services);
    const auto registrar =
        options.registration_socket.empty()
            ? nullptr
            : start(std::filesystem::absolute(options.registration_socket), {&registration});
    log::info("nvmeofd-csi {} is ready", build_version());
    int received = 0;
    sigwait(&signals, &received);

    // Calls under way may finish, as an interrupted mkfs leaves a volume that is neither blank nor usable.
    std::thread([] {
        sleep(stop_seconds);
        std::_Exit(EXIT_FAILURE);
    }).detach();
    if (registrar) registrar->Shutdown();
    server->Shutdown();
}

int run(int argc, char** argv) {
    Options options;
    CLI::App parser("The Kubernetes driver for the volumes of nvmeofd.", "nvmeofd-csi");
    parser.option_defaults()->always_capture_default();
    parser.add_option("--endpoint", options.endpoint, "The driver's socket")
        ->type_name("unix://PATH")
        ->envname("CSI_ENDPOINT")
        ->required();
    parser.add_option("--name", options.name, "The driver's name; each server needs its own")
        ->type_name("NAME");
    parser.add_option("--server", options.server, "Be the controller, for this remote management")
        ->type_name("URL");
    parser.add_option("--certificates", options.certificates, "Has ca.crt, tls.crt and tls.key")
        ->type_name("FOLDER");
    CLI::Option* node =
        parser
            .add_option("--host-nqn", options.host_nqn, "Be a node, with this NQN, which no other may have")
            ->type_name("NQN");
    parser
        .add_option("--registration-socket", options.registration_socket,
                    "A socket to make in kubelet's plugins_registry")
        ->type_name("PATH")
        ->needs(node);
    parser.set_version_flag("--version", std::string("nvmeofd-csi ") + build_version());
    try {
        parser.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return parser.exit(error) == 0 ? EXIT_SUCCESS : EX_USAGE;
    }
    serve(options);
    return EXIT_SUCCESS;
}

}  // namespace
}  // namespace nvmeofd::csi

int main(int argc, char** argv) {
    try {
        return nvmeofd::csi::run(argc, argv);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "nvmeofd-csi: %s\n", error.what());
        return dynamic_cast<const nvmeofd::rpc::Refusal*>(&error) ? EX_USAGE : EXIT_FAILURE;
    }
}
