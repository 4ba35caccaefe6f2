#include "ctl/selftest/private_target.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>

#include <csignal>
#include <fstream>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/uuid.hpp"
#include "nvmf/auth/key.hpp"

namespace nvmeofd::selftest {
namespace {

namespace fs = std::filesystem;

constexpr size_t most_logged_problems = 10;

/// The daemon gives commands, connections and disks 13 s in all.
constexpr std::chrono::seconds stop_timeout(15);

/// A connection can break shortly before the target's exit can be observed.
constexpr std::chrono::milliseconds death_timeout(300);

/// By default the private target would choose the same CPU as the machine's own daemon.
unsigned last_allowed_cpu() {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        throw_errno("cannot find out which CPUs may be used");
    unsigned cpu = CPU_SETSIZE - 1;
    while (!CPU_ISSET(cpu, &allowed)) --cpu;
    return cpu;
}

Json configuration_for(const TargetPlan& plan) {
    Json disks = Json::array();
    for (const int nsid : {1, 2}) {
        disks.push_back(
            {{"nsid", nsid}, {"type", "ram"}, {"size", PrivateTarget::disk_bytes}, {"block_size", 512}});
    }
    Json listener{{"address", plan.listener.host()}, {"port", plan.listener.port()}};
    if (plan.variant.is_tcp())
        listener.update({{"transport", "tcp"}, {"tls", "optional"}, {"discovery_port", 0}});
    Json host{{"nqn", plan.host_nqn}};
    if (!plan.tls_key_file().empty()) host["tls_key"] = {{"file", plan.tls_key_file()}};
    const Json subsystem{{"nqn", plan.subsystem_nqn}, {"hosts", Json::array({host})}, {"namespaces", disks}};
    return {{"listeners", Json::array({listener})},
            {"subsystems", Json::array({subsystem})},
            {"pollers", {{"cpus", Json::array({last_allowed_cpu()})}, {"buffer_memory", "16MiB"}}},
            {"rdma", {{"provider", rdma::to_string(plan.variant.provider())}}}};
}

void write_text(const fs::path& file, const std::string& text) {
    if (!(std::ofstream(file) << text << std::flush)) throw_errno("cannot write " + quote(file.string()));
}

TargetPlan with_files(TargetPlan plan) {
    fs::create_directory(plan.folder);
    write_text(plan.folder / "config.json", configuration_for(plan).dump());
    SystemRandom random;
    if (!plan.tls_key_file().empty())
        write_text(plan.tls_key_file(), auth::Key::generate(auth::tls_format, random).reveal());
    return plan;
}

}  // namespace

fs::path find_daemon(const fs::path& ours) {
    const fs::path beside = ours.parent_path() / "nvmeofd";
    fs::path installed = (ours.parent_path() / NVMEOFD_BIN_TO_SBIN / "nvmeofd").lexically_normal();
    for (const fs::path& candidate : {beside, installed}) {
        if (access(candidate.c_str(), X_OK) == 0) return candidate;
    }
    throw Error(fmt::format("cannot find nvmeofd at {} or {}: install it together with nvmeofctl",
                            quote(installed.string()), quote(beside.string())));
}

std::string random_nqn(Random& random) {
    return uuid_nqn(version_4_uuid(random.make<Uuid>()));
}

PrivateTarget::PrivateTarget(TargetPlan plan, AskDaemon ask)
    : plan_(with_files(std::move(plan))), ask_(std::move(ask)), child_([this] { execute(); }) {}

/// Runs in the child. It clears systemd's variables, in case nvmeofctl itself runs within a service.
void PrivateTarget::execute() const {
    const int input = open("/dev/null", O_RDONLY);
    const int output = open((plan_.folder / "log").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (dup2(input, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0 || dup2(output, STDERR_FILENO) < 0) {
        throw_errno("cannot open the private target's log");
    }
    closefrom(STDERR_FILENO + 1);
    for (const char* name : {"NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "LISTEN_PID", "LISTEN_FDS",
                             "LISTEN_FDNAMES", "JOURNAL_STREAM", "CREDENTIALS_DIRECTORY"}) {
        unsetenv(name);
    }
    const fs::path &program = plan_.program, &folder = plan_.folder;
    execl(program.c_str(), program.c_str(), "--config", (folder / "config.json").c_str(), "--state-dir",
          (folder / "state").c_str(), "--socket", (folder / "socket").c_str(), nullptr);
    throw_errno("cannot run " + quote(program.string()));
}

Json PrivateTarget::ask(const char* command) const {
    return ask_(plan_.folder / "socket", {{"command", command}}, to_seconds(plan_.timeout));
}

std::string PrivateTarget::await_ready() {
    std::string problem = "the target did not start";
    bool ready = false;
    eventually(plan_.timeout, [&] {
        try {
            const Json problems = ask("health").at("problems");
            ready = problems.empty();
            if (!ready) problem = problems.front();
        } catch (const Error& error) {
            if (error.code() != ENOENT && error.code() != ECONNREFUSED) throw;
        }
        return ready || child_.wait({});
    });
    if (!ready) throw Error(problem);
    return ask("status").at("version");
}

void PrivateTarget::stop() {
    child_.signal(SIGTERM);
    const std::optional<int> status = child_.wait(stop_timeout);
    if (!status) throw Error(fmt::format("the target still runs {} s after SIGTERM", stop_timeout.count()));
    if (*status != 0) throw Error("the target did not stop cleanly");
}

std::optional<std::string> PrivateTarget::end() {
    const std::optional<int> status = child_.wait(death_timeout);
    return status ? std::optional(describe_exit(*status)) : std::nullopt;
}

std::vector<std::string> PrivateTarget::logged_problems() const {
    std::vector<std::string> lines;
    std::ifstream log(plan_.folder / "log");
    for (std::string line; std::getline(log, line);) {
        if (line.find(" info: ") != std::string::npos) continue;
        if (lines.size() == most_logged_problems) lines.erase(lines.begin());
        lines.push_back(line);
    }
    return lines;
}

}  // namespace nvmeofd::selftest
