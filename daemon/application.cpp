#include "daemon/application.hpp"

#include <fmt/format.h>

#include <csignal>

#include "core/text.hpp"
#include "daemon/control/health.hpp"
#include "daemon/metrics/exposition.hpp"
#include "daemon/process/locked_memory.hpp"

namespace nvmeofd::program {
namespace {

constexpr Duration longest_beat = std::chrono::seconds(1);

/// When stopping: for commands in flight, for closing connections after that, and for closing disks.
constexpr Duration command_grace = std::chrono::seconds(5);
constexpr Duration connection_patience = std::chrono::seconds(3);
constexpr Duration closing_patience = std::chrono::seconds(5);

/// Chooses the I/O pollers' CPUs, and moves this thread, and so all that it starts, off them.
std::vector<unsigned> set_cpus_aside(const config::Config& config) {
    process::Cpus others = process::allowed_cpus();
    std::vector<unsigned> cpus = config.pollers.cpus;
    const process::Topology topology;
    if (cpus.empty()) cpus = {topology.choose_cpu(others, topology.node_of_nic(config.listeners))};
    for (const unsigned cpu : cpus) others.erase(cpu);
    if (!others.empty()) process::run_only_on(others);
    return cpus;
}

/// Buffers are registered only when hosts need them, which is late to learn that they cannot be.
void check_locked_memory(uint64_t buffer_bytes) {
    const std::optional<uint64_t> limit = process::locked_memory_limit();
    if (!limit || *limit >= buffer_bytes) return;
    log::warning(
        "this process may lock only {} of memory, and its buffers can need {}, so hosts may be slowed or "
        "refused: raise the limit with `ulimit -l unlimited`, or with LimitMEMLOCK=infinity in a systemd "
        "unit",
        format_bytes(*limit), format_bytes(buffer_bytes));
}

disks::Keeper make_keeper(disks::Loop& loop, Workers& workers, Startup& startup) {
    if (!startup.directory) return {loop, workers, startup.directory_problem};
    return {loop, workers, *startup.directory, std::move(startup.state)};
}

}  // namespace

Application::Application(const Options& options, Startup startup, process::ServiceManager& manager)
    : manager_(manager),
      startup_(std::move(startup)),
      poller_cpus_(set_cpus_aside(startup_.configuration->config)),
      keeper_(make_keeper(loop_, workers_, startup_)),
      backends_(manager, random_),
      target_(startup_.configuration->config, poller_cpus_, clock_, random_, workers_),
      service_({loop_, workers_, random_, keeper_, backends_}, target_, startup_.locations),
      metrics_(loop_, [this](const std::function<void(std::string)>& page) {
          service_.observer.observe(
              [this, page](const control::Observation& seen) { page(metrics::render(service_, seen)); });
      }) {
    try {
        socket_.emplace(loop_, options.socket,
                        [this](std::string_view request, const protocol::Reply& reply) {
                            protocol::handle(service_, request, reply);
                        });
    } catch (const Error& error) {
        if (options.socket != default_socket) throw;
        log::warning("running without nvmeofctl: {}", error.what());
    }
}

void Application::run() {
    loop_.on_signals({SIGHUP, SIGINT, SIGTERM}, [this](int signal) { signal == SIGHUP ? reload() : stop(); });
    service_.exports.on_commit([this](const config::Config& config) {
        log::set_level(config.log_level);
        if (!stopping_) metrics_.listen(config.metrics);
    });
    const auto disk_failed = [this](const std::string& subsystem, uint32_t nsid, storage::Outcome) {
        loop_.post([this, id = state::NamespaceId{subsystem, nsid}] {
            if (disks::Volume* volume = service_.exports.disks().find(id)) volume->check();
        });
    };
    target_.start(disk_failed, [this](control::DataPlane::Listeners states) {
        loop_.post([this, states = std::move(states)] { service_.exports.listeners_changed(states); });
    });
    start();
    beat();
    loop_.run();
}

void Application::start() {
    log::info("nvmeofd {} is starting, with I/O pollers on CPU {}", NVMEOFD_VERSION,
              fmt::join(poller_cpus_, ", "));
    check_locked_memory(poller_cpus_.size() * startup_.configuration->config.pollers.buffer_memory);
    if (!keeper_.directory()) {
        log::warning("only RAM and null disks will be served, with identities that end with this process: {}",
                     keeper_.problem());
    } else if (access(keeper_.directory()->path().c_str(), W_OK) != 0) {
        keeper_.verify();
    }
    const auto started = [this] {
        service_.errands.finish();
        if (stopping_) return;
        ready_ = true;
        if (socket_) socket_->open();
        const std::string summary = control::summary(service_.exports);
        log::info("ready: {}", summary);
        manager_.ready(summary);
    };
    service_.errands.add(
        [this, started] { service_.reloader.start(std::move(startup_.configuration), started); },
        [](const control::Refusal& refusal) { throw refusal; });
}

/// Feeds the watchdog from the control thread, and only while every poller answers.
void Application::beat() {
    const bool responsive = target_.ping();
    if (responsive) manager_.feed_watchdog();
    if (std::exchange(responsive_, responsive) != responsive) {
        if (responsive) log::info("every poller answers again");
        for (const control::PollerState& poller : target_.pollers()) {
            if (!poller.responsive) log::error("poller {} does not answer", poller.name);
        }
    }
    if (ready_ && !stopping_) {
        if (manager_.is_present()) manager_.set_status(control::summary(service_.exports));
        metrics_.retry();
    }
    loop_.after(std::min(longest_beat, manager_.watchdog().value_or(Duration::max()) / 3),
                [this] { beat(); });
}

void Application::reload() {
    if (stopping_) return;
    // The one under way may have read the files already; one more serves any number of signals.
    reload_again_ = std::exchange(reloading_, true);
    if (reload_again_) return;

    const auto ended = [this] {
        reloading_ = false;
        if (!stopping_) manager_.ready(control::summary(service_.exports));
        if (std::exchange(reload_again_, false)) reload();
    };
    const auto step = [this, ended] {
        manager_.reloading();
        service_.reloader.reload({}, [this, ended](const control::ReloadResult&) {
            service_.errands.finish();
            ended();
        });
    };
    service_.errands.add(step, [this, ended](const control::Refusal& refusal) {
        service_.reloader.note_refusal(refusal);
        ended();
    });
}

void Application::stop() {
    if (std::exchange(stopping_, true)) return;
    log::info("stopping");
    manager_.stopping();
    socket_.reset();
    metrics_.listen(std::nullopt);
    service_.errands.close();
    service_.exports.freeze();

    // Whether commands are left on a disk shows in whether it can be closed.
    target_.stop(
        command_grace, [this] { loop_.post([this] { close_disks(); }); }, [] {});
    loop_.after(command_grace + connection_patience, [this] { close_disks(); });
}

/// Only once the hosts are gone, or they would see their namespaces go.
void Application::close_disks() {
    if (std::exchange(closing_disks_, true)) return;
    service_.exports.close();
    await_disks(loop_.now() + closing_patience);
}

void Application::await_disks(Time deadline) {
    const std::vector<const disks::Volume*> closing = service_.exports.disks().closing();
    const bool has_leases = !service_.exports.disks().gateway().idle();
    if ((!closing.empty() || has_leases || !keeper_.idle()) && loop_.now() < deadline) {
        return loop_.after(std::chrono::milliseconds(2), [this, deadline] { await_disks(deadline); });
    }
    for (const disks::Volume* volume : closing) {
        log::error("stopping although the disk of {} has not finished; the next daemon will wait for it",
                   volume->id().text());
    }
    // A thread that is stuck in the kernel keeps all our descriptors open, even after the exit.
    if (keeper_.idle()) startup_.lock = {};
    log::info("stopped");
    loop_.stop();
}

}  // namespace nvmeofd::program
