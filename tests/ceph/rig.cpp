#include "tests/ceph/rig.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "core/storage/sysfs.hpp"

namespace nvmeofd::ceph_test {
namespace {

std::string cluster_folder() {
    const char* const folder = std::getenv("NVMEOFD_TEST_CEPH");
    if (!folder) throw Error("this needs a cluster: run it through `scripts/ceph run`");
    return folder;
}

}  // namespace

std::string ceph_conf() {
    return cluster_folder() + "/ceph.conf";
}

std::string ceph(const std::string& tool, const std::string& arguments) {
    return storage::shell(fmt::format("timeout 60 {} --conf '{}' {}", tool, ceph_conf(), arguments));
}

std::string new_image(const std::string& options) {
    static unsigned count = 0;
    std::string name = fmt::format("image-{}-{}", getpid(), ++count);
    ceph("rbd", fmt::format("create {} --size {}B {}", name, storage::test_disk_bytes, options));
    return name;
}

size_t blocklisted_clients() {
    return std::stoul(ceph("ceph", "osd blocklist ls 2>/dev/null | wc -l"));
}

testing::AssertionResult eventually(const std::function<bool()>& condition) {
    const Time deadline = SystemClock().now() + std::chrono::minutes(1);
    while (!condition()) {
        if (SystemClock().now() > deadline) return testing::AssertionFailure() << "not within a minute";
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    return testing::AssertionSuccess();
}

StoppedOsd::StoppedOsd() : pid_(0) {
    std::ifstream(cluster_folder() + "/osd.0.pid") >> pid_;
    if (pid_ <= 0 || kill(pid_, SIGSTOP) != 0) throw Error("cannot stop the OSD");
    // The signal wakes one thread, which then stops the others. Until it has run, they go on serving.
    const auto stopped = [](const storage::sysfs::Path& task) {
        const std::string status = storage::sysfs::text(task / "stat");
        return status.empty() || status.find(") T ") != std::string::npos;
    };
    const std::string tasks = "/proc/" + std::to_string(pid_) + "/task";
    EXPECT_TRUE(eventually([&] { return std::ranges::all_of(storage::sysfs::entries(tasks), stopped); }));
}

StoppedOsd::~StoppedOsd() {
    kill(pid_, SIGCONT);
}

FrozenWriter::FrozenWriter(const std::string& image) {
    // The OSD gives each watch the timeout that it has at that moment, which is usually 30 s.
    ceph("ceph", "config set osd osd_client_watch_timeout 10");
    const storage::Undo usual_timeout(
        fmt::format("timeout 60 ceph --conf '{}' config rm osd osd_client_watch_timeout", ceph_conf()));

    std::string shell = "sh";
    std::string option = "-c";
    std::string command = fmt::format(
        "exec rbd --conf '{}' --rbd-cache=false bench {} --io-type write --io-size 4K --io-threads 1 "
        "--io-total 1G >/dev/null 2>&1",
        ceph_conf(), image);
    const std::array<char*, 4> arguments{shell.data(), option.data(), command.data(), nullptr};
    if (const int failure = posix_spawnp(&pid_, "sh", nullptr, nullptr, arguments.data(), environ))
        throw_errno("cannot start rbd", failure);
    EXPECT_TRUE(eventually([&] {
        address_ = ceph("rbd", "lock ls " + image + " | awk '/^client/ { print $NF }'");
        return !address_.empty();
    }));
    kill(pid_, SIGSTOP);
    siginfo_t stopped{};
    waitid(P_PID, pid_, &stopped, WSTOPPED);
}

FrozenWriter::~FrozenWriter() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
}

bool FrozenWriter::is_blocklisted() const {
    return ceph("ceph", fmt::format("osd blocklist ls 2>/dev/null | grep -F '{} ' | wc -l", address_)) == "1";
}

testing::AssertionResult FrozenWriter::fails_on_waking() const {
    kill(pid_, SIGCONT);
    siginfo_t end{};
    const testing::AssertionResult ended = eventually(
        [&] { return waitid(P_PID, pid_, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid != 0; });
    if (!ended) return ended;
    return end.si_status != 0 ? testing::AssertionSuccess() : testing::AssertionFailure() << "it succeeded";
}

GatewayProcess::GatewayProcess(std::string folder, const std::string& configuration)
    : folder_(std::move(folder)) {
    std::filesystem::create_directory(folder_);
    std::ofstream(folder_ + "/config.json") << configuration;

    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_errno("socketpair");
    socket_ = FileDescriptor(ends[0]);
    const FileDescriptor theirs(ends[1]);
    const timeval timeout{.tv_sec = 60};
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (folder_ + "/log").c_str(),
                                     O_WRONLY | O_CREAT | O_TRUNC, 0600);
    std::array<std::string, 2> words{NVMEOFD_GATEWAY_PROGRAM, folder_};
    const std::array<char*, 3> arguments{words[0].data(), words[1].data(), nullptr};
    const int failure = posix_spawn(&pid_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure) throw_errno("cannot start a gateway", failure);
}

GatewayProcess::~GatewayProcess() {
    kill(pid_, SIGKILL);
    int status = 0;
    waitpid(pid_, &status, 0);
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "it had ended by itself: " << status;
    if (testing::Test::HasFailure() || std::uncaught_exceptions() || std::getenv("NVMEOFD_TRACE"))
        std::clog << std::ifstream(folder_ + "/log").rdbuf();
    std::clog.clear();
}

Message GatewayProcess::ask(Ask ask, sim::Order order, unsigned host) {
    send_message(socket_.get(), {{ask, host, order.command}, std::move(order.data)});
    return receive_message(socket_.get());
}

std::string GatewayProcess::control(const std::string& request) {
    return text_from(ask(Ask::control, {.data = bytes_from(request)}).data);
}

void GatewayProcess::reload(const std::string& configuration) {
    std::ofstream(folder_ + "/config.json") << configuration;
    const std::string reply = control(R"({"command": "reload", "force": true})");
    EXPECT_NE(reply.find(R"("ok":true)"), std::string::npos) << reply;
}

std::string GatewayProcess::ana() {
    const auto words = admin<std::array<uint32_t, 256>>(sim::order::get_log(NVME_LOG_LID_ANA, 1024));
    std::string text;
    for (size_t groups = words[2] & 0xffff, at = 4; groups > 0; --groups) {
        const uint32_t nsids = words.at(at + 1);
        const char* const state = words.at(at + 4) == NVME_ANA_STATE_OPTIMIZED ? "optimized" : "inaccessible";
        if (nsids) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", words.at(at), state);
        at += 8;
        for (const size_t end = at + nsids; at < end; ++at) text += fmt::format(" {}", words.at(at));
    }
    return text;
}

bool GatewayProcess::serves(uint32_t nsid) {
    return admin<nvme_id_ns>(sim::order::identify(NVME_IDENTIFY_CNS_NS, nsid)).nuse != 0;
}

std::string GatewayProcess::letter(uint32_t nsid, uint32_t blocks) {
    std::string letters;
    for (uint32_t first = 0; first < blocks; first += 2048) {
        const Message reply = ask(Ask::io, sim::order::read(nsid, {first, std::min(2048U, blocks - first)}));
        if (reply.head.status) return spec::status::describe(reply.head.status);
        for (const char byte : text_from(reply.data)) {
            if (!letters.ends_with(byte ? byte : '0')) letters += byte ? byte : '0';
        }
    }
    return letters;
}

void GatewayProcess::freeze() {
    kill(pid_, SIGSTOP);
    siginfo_t stopped{};
    waitid(P_PID, pid_, &stopped, WSTOPPED);
}

void GatewayProcess::resume() {
    kill(pid_, SIGCONT);
}

}  // namespace nvmeofd::ceph_test
