// ceph_gateway FOLDER: the daemon's control logic, target and transport on a simulated fabric of their
// own, with hosts that do what a test asks on standard input. It is a process so that it can be killed
// and frozen, librbd's threads included. FOLDER has config.json, and gets the state.
#include <poll.h>
#include <sys/prctl.h>

#include <csignal>

#include "daemon/process/worker_pool.hpp"
#include "daemon/protocol/protocol.hpp"
#include "tests/ceph/messages.hpp"
#include "tests/sim/harness/client.hpp"

namespace nvmeofd::ceph_test {
namespace {

using namespace std::chrono_literals;

/// In real time, which is what the cluster goes by.
class ControlLoop final : public disks::Loop {
public:
    Time now() const override { return SystemClock().now(); }
    void post(Task task) override { mailbox_.post(std::move(task)); }
    void after(Duration delay, Task task) override { timers_.emplace(now() + delay, std::move(task)); }

    void turn() {
        mailbox_.deliver();
        while (!timers_.empty() && timers_.begin()->first <= now())
            timers_.extract(timers_.begin()).mapped()();
    }

private:
    Mailbox mailbox_;
    std::multimap<Time, Task> timers_;
};

class SimulatedPlane final : public control::DataPlane {
public:
    explicit SimulatedPlane(sim::World& world) : target_(world.target()), server_(world.server()) {}

    void apply(const target::Update& update, std::function<void()> applied) override {
        target_.apply(update, std::move(applied));
    }
    void listen(std::vector<transport::ListenerSettings> listeners,
                std::function<void(Listeners)> done) override {
        server_.listen(std::move(listeners), std::move(done));
    }
    bool disconnect(const std::string& subsystem, uint16_t id) override {
        return target_.disconnect(subsystem, id);
    }
    void when_drained(std::function<void()> done, const target::DrainScope& scope) override {
        target_.when_drained(std::move(done), scope);
    }
    std::vector<target::ControllerInfo> controllers(
        const std::optional<std::string>& subsystem) const override {
        return target_.controllers(subsystem);
    }
    std::optional<target::NamespaceRecord> record(const std::string& subsystem,
                                                  uint32_t nsid) const override {
        return target_.record(subsystem, nsid);
    }
    std::unique_ptr<target::WritePause> pause_writes(const std::string& subsystem, uint32_t nsid,
                                                     std::function<void(bool)> flushed) override {
        return target_.pause_writes(subsystem, nsid, std::move(flushed));
    }
    const target::Refusals& refusals() override { return target_.refusals(); }
    void report(std::function<void(transport::Report)> done) override { server_.report(std::move(done)); }
    void collect_usage(std::function<void(std::vector<target::Usage>)> done) override {
        target_.collect_usage(std::move(done));
    }
    std::vector<control::PollerState> pollers() const override { return {}; }

private:
    target::Target& target_;
    transport::Server& server_;
};

struct NoDescriptors final : disks::DescriptorStore {
    std::multimap<std::string, FileDescriptor> inherit(std::string_view) override { return {}; }
    void keep(const std::string& /*name*/, const FileDescriptor& /*descriptor*/) override {}
    void drop(const std::string& /*name*/) override {}
};

class Program {
public:
    explicit Program(const std::filesystem::path& folder)
        : directory_(folder / "state"),
          lock_(directory_.lock(5s)),
          state_store_(loop_, workers_, directory_, directory_.load()),
          service_({loop_, workers_, random_, state_store_, backends_}, plane_, {folder / "config.json"}) {
        log::set_sink([name = folder.filename().string()](log::Level, std::string_view line) {
            fmt::print(stderr, "{:.2f} {}: {}\n", to_seconds(SystemClock().now().time_since_epoch()), name,
                       line);
        });
        const control::Configuration configuration = control::read_configuration({folder / "config.json"});
        network_ = configuration.config.gateway ? configuration.config.gateway->id : 1;
        bool started = false;
        const auto starting = [&]() -> control::Async<> {
            co_await service_.reloader.start(configuration);
            started = true;
        };
        control::spawn(loop_, starting());
        run_until([&] { return started; });
    }

    [[noreturn]] void serve() {
        for (;;) {
            pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
            run_until([&] { return poll(&input, 1, 0) > 0; });
            send_message(STDIN_FILENO, answer(receive_message(STDIN_FILENO)));
        }
    }

private:
    Message answer(Message question) {
        const Message::Head& head = question.head;
        sim::Order order{head.command, std::move(question.data)};
        switch (head.ask) {
        case Ask::io: return await(client(head.host).start_io(std::move(order)));
        case Ask::admin: return await(client(head.host).start_admin(std::move(order)));
        case Ask::discovery:
            return await(client(head.host, spec::discovery_nqn).start_admin(std::move(order)));
        case Ask::fused: return fuse(head.host, order);
        case Ask::start:
            started_.push_back(client(head.host).start_io(std::move(order)));
            world_.settle();
            return {};
        case Ask::collect: return await(started_.at(collected_++));
        case Ask::control: return control(text_from(order.data));
        case Ask::stop: return stop();
        }
        throw Error("unknown question");
    }

    Message fuse(unsigned host, const sim::Order& both) {
        const auto middle = both.data.begin() + std::ssize(both.data) / 2;
        const spec::Command& write = both.command;
        const auto [first, second] = sim::Pending::fused(
            world_, client(host).controller().io(0),
            sim::order::compare(write.nsid, write.first_block(), {both.data.begin(), middle}),
            {write, {middle, both.data.end()}});
        const Message compared = await(first);
        const Message written = await(second);
        return compared.head.status ? compared : written;
    }

    Message control(const std::string& request) {
        std::optional<std::string> reply;
        protocol::handle(service_, request, [&](std::string line) { reply = std::move(line); });
        run_until([&] { return reply.has_value(); });
        return {.data = bytes_from(reply.value_or(""))};
    }

    Message stop() {
        service_.exports.close();
        const disks::DiskManager& disks = service_.exports.disks();
        run_until([&] { return disks.closing().empty() && disks.gateway().idle(); });
        return {};
    }

    Message await(sim::Pending pending) {
        run_until([&] { return pending.ended(); });
        sim::Answer answer = pending.wait();
        return {.head = {.status = answer.status()}, .data = std::move(answer.data)};
    }

    sim::Client& client(unsigned host, std::string_view nqn = sim::subsystem_nqn) {
        host::ControllerOptions options = sim::options_of(host, network_);
        options.subsystem_nqn = nqn;
        options.io_queues = nqn == sim::subsystem_nqn;
        sim::Client& client = clients_.try_emplace({host, nqn}, world_, options).first->second;
        if (!client.ready()) throw Error("a host cannot connect");
        return client;
    }

    void run_until(const std::function<bool()>& condition) {
        for (;; std::this_thread::sleep_for(1ms)) {
            loop_.turn();
            world_.advance(1ms);
            if (condition()) return;
        }
    }

    sim::World world_{{.transport = {.buffer_bytes = 256 * MiB, .shared_receives = 64, .storage = {false}}}};
    SimulatedPlane plane_{world_};
    ControlLoop loop_;
    process::WorkerPool workers_;
    SystemRandom random_;
    NoDescriptors descriptors_;
    disks::Backends backends_{loop_, workers_, random_, descriptors_};
    state::Directory directory_;
    FileDescriptor lock_;
    disks::StateStore state_store_;
    control::Service service_;

    target::PortId network_ = 1;
    std::map<std::pair<unsigned, std::string_view>, sim::Client> clients_;
    std::vector<sim::Pending> started_;
    size_t collected_ = 0;
};

}  // namespace
}  // namespace nvmeofd::ceph_test

int main(int argc, char** argv) {
    if (argc != 2) return EXIT_FAILURE;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::optional<nvmeofd::ceph_test::Program> program;
    try {
        program.emplace(argv[1]).serve();
    } catch (const std::exception& error) {
        std::fprintf(stderr, "ceph_gateway: %s\n", error.what());
    }
    std::_Exit(EXIT_FAILURE);
}
