#include "daemon/application.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <csignal>

#include "core/text.hpp"
#include "core/version/version.hpp"
#include "daemon/control/health.hpp"
#include "daemon/metrics/exposition.hpp"
#include "daemon/process/connection_store.hpp"
#include "daemon/process/resources.hpp"

namespace nvmeofd::program {
namespace {

constexpr Duration longest_heartbeat = std::chrono::seconds(1);

/// When stopping: for commands in flight, for closing connections after that, and for closing disks.
constexpr Duration command_grace = std::chrono::seconds(5);
constexpr Duration connection_timeout = std::chrono::seconds(3);
constexpr Duration closing_timeout = std::chrono::seconds(5);

/// Our exit would reset an SSD that is still emptying its cache. systemd waits for 90 s in all.
constexpr Duration ssd_closing_timeout = std::chrono::seconds(70);

/// Chooses the I/O pollers' CPUs and moves this thread off them. Later threads inherit its affinity.
std::vector<unsigned> reserve_poller_cpus(const config::Config& config) {
    process::Cpus others = process::allowed_cpus();
    std::vector<unsigned> cpus = config.pollers.cpus;
    const process::Topology topology;
    if (cpus.empty()) cpus = {topology.choose_cpu(others, topology.node_of_nic(config.listeners))};
    for (const unsigned cpu : cpus) others.erase(cpu);
    if (!others.empty()) process::run_only_on(others);
    return cpus;
}

/// Buffers are registered only when hosts need them, so warn of a low limit at start-up. TCP does without.
void check_locked_memory(const config::Config& config, size_t pollers) {
    if (config.is_only_tcp()) return;
    const uint64_t buffer_bytes = pollers * config.pollers.buffer_memory;
    const std::optional<uint64_t> limit = process::locked_memory_limit();
    if (!limit || *limit >= buffer_bytes) return;
    log::warning(
        "this process may lock only {} of memory, and its buffers can need {}, so hosts may be slowed or "
        "refused: raise the limit with `ulimit -l unlimited`, or with LimitMEMLOCK=infinity in a systemd "
        "unit",
        format_bytes(*limit), format_bytes(buffer_bytes));
}

disks::StateStore make_state_store(disks::Loop& loop, Workers& workers, Startup& startup) {
    if (!startup.directory) return {loop, workers, startup.directory_problem};
    return {loop, workers, *startup.directory, std::move(startup.state)};
}

}  // namespace

Application::Application(const Options& options, Startup startup, process::ServiceManager& manager)
    : manager_(manager),
      startup_(std::move(startup)),
      volume_socket_(rpc::volume_socket_of(options.socket)),
      poller_cpus_(reserve_poller_cpus(startup_.configuration.config)),
      state_store_(make_state_store(loop_, workers_, startup_)),
      backends_(loop_, workers_, random_, manager),
      target_(startup_.configuration.config, poller_cpus_, clock_, random_, workers_),
      service_({loop_, workers_, random_, state_store_, backends_}, target_, startup_.locations),
      last_good_(service_.exports),
      metrics_(loop_, [this](const std::function<void(std::string)>& page) {
          control::spawn(loop_, scrape(page));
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

void Application::run(transport::SavedConnections inherited) {
    service_.exports.on_commit([this](const config::Config& config) {
        log::set_level(config.log_level);
        if (!stopping_) metrics_.listen(config.metrics);
    });
    const auto disk_failed = [this](const std::string& subsystem, uint32_t nsid, storage::Outcome) {
        loop_.post([this, id = state::NamespaceId{subsystem, nsid}] {
            if (disks::BackingDisk* disk = service_.exports.disks().find(id)) disk->check();
        });
    };
    target_.start(disk_failed, [this](control::DataPlane::Listeners states) {
        loop_.post([this, states = std::move(states)] { service_.exports.listeners_changed(states); });
    });
    if (!inherited.associations.empty()) resume_later(std::move(inherited));
    control::spawn(loop_, start());
    heartbeat();
    // After the pollers have started, so that they keep these signals blocked.
    loop_.on_signals({SIGHUP, SIGINT, SIGTERM},
                     [this](int signal) { control::spawn(loop_, signal == SIGHUP ? reload() : stop()); });
    loop_.run();
}

void Application::resume_later(transport::SavedConnections inherited) {
    const Duration left =
        std::clamp<Duration>(inherited.expiry() - clock_.now(), {}, transport::SavedConnections::lifetime);
    loop_.after(left + std::chrono::milliseconds(1), [this] { target_.abandon_resumption(); });
    target_.resume_later(std::move(inherited));
    service_.exports.expect_resumption(loop_.now() + left);
}

control::Async<> Application::start() {
    log::info("nvmeofd {} is starting, with I/O pollers on CPU {}", build_version(),
              fmt::join(poller_cpus_, ", "));
    check_locked_memory(startup_.configuration.config, poller_cpus_.size());
    if (!state_store_.directory()) {
        log::warning("only RAM and null disks will be served, with identities that end with this process: {}",
                     state_store_.problem());
    } else if (access(state_store_.directory()->path().c_str(), W_OK) != 0) {
        state_store_.verify();
    }
    if (startup_.is_last_good)
        log::warning("starting from the last good configuration; correct the files, and reload");
    auto first_commit = service_.reloader.start(std::move(startup_.configuration), startup_.is_last_good);
    co_await service_.changes.run(std::move(first_commit));
    if (stopping_) co_return;
    ready_ = true;
    last_good_.update();
    if (socket_) socket_->open();
    const std::string summary = control::summary(service_.exports);
    log::info("ready: {}", summary);
    manager_.ready(summary);
}

control::Async<> Application::scrape(std::function<void(std::string)> page) {
    co_await service_.reloader.file_check().refresh();
    service_.observer.observe(
        [this, page](const control::Observation& seen) { page(metrics::render(service_, seen)); });
}

/// Pings systemd's watchdog, but only while every poller answers.
void Application::heartbeat() {
    const bool responsive = target_.ping();
    if (responsive) manager_.ping_watchdog();
    if (std::exchange(responsive_, responsive) != responsive) {
        if (responsive) log::info("every poller answers again");
        for (const control::PollerState& poller : target_.pollers()) {
            if (!poller.responsive) log::error("poller {} does not answer", poller.name);
        }
    }
    if (ready_ && !stopping_) {
        if (manager_.is_present()) manager_.set_status(control::summary(service_.exports));
        metrics_.retry();
        if (service_.exports.pools().service_is_wanted()) rpc::try_connect(volume_socket_);
        last_good_.update();
    }
    loop_.after(std::min(longest_heartbeat, manager_.watchdog().value_or(Duration::max()) / 3),
                [this] { heartbeat(); });
}

control::Async<> Application::reload() {
    // The reload under way may have read the files already. One more is enough for any number of signals.
    reload_wanted_ = true;
    if (std::exchange(reloading_, true)) co_return;
    const auto announce_and_reload = [this]() -> control::Async<control::ReloadResult> {
        manager_.reloading();
        const control::ChangeOptions defaults;
        co_return co_await service_.reloader.reload(defaults);
    };
    while (!stopping_ && std::exchange(reload_wanted_, false)) {
        try {
            co_await service_.changes.run(announce_and_reload());
        } catch (const control::Refusal&) {
            // The reloader has logged it, and `nvmeofctl health` reports it.
        }
        if (!stopping_) manager_.ready(control::summary(service_.exports));
    }
    reloading_ = false;
}

control::Async<> Application::stop() {
    if (std::exchange(stopping_, true)) co_return;
    log::info("stopping");
    manager_.stopping();
    socket_.reset();
    metrics_.listen(std::nullopt);
    service_.changes.close();
    service_.pauses.end_all();
    service_.exports.freeze();

    // The disks close only after the connections, or hosts would see their namespaces disappear. A disk that
    // still has commands does not close, so there is no need to wait for the target to be idle.
    const auto stop_target = [this](const control::Callback& closed) {
        // A stop looks like a restart from here. After a stop, systemd closes the sockets.
        const transport::OnSaved save = [this](transport::SavedConnections saved) {
            loop_.post([this, saved = std::move(saved)]() mutable { saved_ = std::move(saved); });
        };
        target_.stop(
            command_grace, closed, [] {}, manager_.is_present() ? save : nullptr);
    };
    co_await control::with_timeout(command_grace + connection_timeout, stop_target);

    service_.exports.close();
    const disks::DiskManager& disks = service_.exports.disks();
    const auto all_closed = [&] {
        if (!last_good_.idle()) last_good_.update();
        return disks.closing().empty() && disks.gateway().idle() && state_store_.idle() && last_good_.idle();
    };
    co_await control::poll_until(all_closed, closing_timeout);
    const auto ssds_closed = [&] {
        return std::ranges::none_of(disks.closing(), [](const disks::BackingDisk* disk) {
            return disk->wanted().type == config::NamespaceType::nvme;
        });
    };
    co_await control::poll_until(ssds_closed, ssd_closing_timeout);
    for (const disks::BackingDisk* disk : disks.closing()) {
        log::error("stopping although the disk of {} has not finished; the next daemon will wait for it",
                   disk->id().text());
    }
    // A thread that is stuck in the kernel keeps all our descriptors open, even after the exit.
    if (state_store_.idle() && last_good_.idle()) startup_.lock = {};
    process::store_connections(manager_, std::move(saved_));
    log::info("stopped");
    loop_.stop();
}

}  // namespace nvmeofd::program
