#include "ctl/selftest/selftest.hpp"

#include "core/version/version.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>

#include "core/text.hpp"
#include "ctl/doctor/machine.hpp"
#include "ctl/selftest/checks.hpp"
#include "ctl/selftest/supervisor.hpp"
#include "ctl/tools/session.hpp"

namespace nvmeofd::selftest {
namespace {

using rdma::Provider;

constexpr std::chrono::minutes longest_setting(10);

/// The options, checked.
struct ParsedOptions {
    explicit ParsedOptions(const Options& options);

    std::vector<std::pair<Transport, Address>> addresses;
    std::vector<Provider> providers;
};

ParsedOptions::ParsedOptions(const Options& options) {
    for (const std::string& text : options.addresses) {
        try {
            std::string_view rest = text;
            const Transport transport = take_scheme(rest);
            addresses.emplace_back(transport, Address::parse(rest));
        } catch (const Error& error) {
            throw Error(fmt::format("--address: {}", error.what()));
        }
        if (const Address& address = addresses.back().second; address.is_wildcard() || address.port() != 0) {
            throw Error(fmt::format("--address: {} must be one address of this machine, without a port",
                                    quote(text)));
        }
    }
    for (const std::string& name : options.providers) {
        const Provider provider = rdma::parse_provider(name).value_or(Provider::automatic);
        if (provider == Provider::automatic) {
            throw Error(fmt::format("--provider: expected verbs, verbs_ex, mlx5_dv or mlx5_direct, not {}",
                                    quote(name)));
        }
        providers.push_back(provider);
    }
    if (options.duration > longest_setting) throw Error("--duration: expected at most 600 seconds");
    if (options.timeout > longest_setting) throw Error("--timeout: expected at most 600 seconds");
}

Report report_on_machine() {
    utsname system{};
    uname(&system);
    return {.version = build_version(),
            .kernel = fmt::format("{} {} {}", system.sysname, system.release, system.machine),
            .rdma_core = rdma::loaded_rdma_core_version()};
}

std::string cause_of(const std::exception& error) {
    const auto* step = dynamic_cast<const tools::StepFailed*>(&error);
    if (!step || step->failure.step == host::Step::running) return error.what();
    return fmt::format("{}: {}", host::to_string(step->failure.step), error.what());
}

/// The initiator's process. Before each step it sends the whole report so far, as that step may be its last.
class Runner {
public:
    Runner(const Options& options, const ParsedOptions& parsed, const AskDaemon& ask,
           std::filesystem::path scratch, const LineHandler& send)
        : options_(options), parsed_(parsed), ask_(ask), scratch_(std::move(scratch)), send_(send) {}

    void run() {
        try {
            report_step("looking for ports");
            program_ = find_daemon(std::filesystem::read_symlink("/proc/self/exe"));
            for (Port& port : find_ports()) test_port(std::move(port));
            if (targets_ == 0) throw Error("no active RDMA port has an IP address: see `nvmeofctl doctor`");
            report_step("ending");
        } catch (const std::exception& error) {
            const bool lacks_rdma = targets_ == 0 && parsed_.addresses.empty() && !program_.empty();
            report_step("ending", printable(error.what()) +
                                      (lacks_rdma ? "; --address tcp://127.0.0.1 tests TCP" : ""));
        }
    }

private:
    void report_step(const std::string& step, const Json& problem = nullptr) {
        send_(Json{{"step", printable(step)},
                   {"problem", problem},
                   {"text", to_text(report_)},
                   {"report", to_json(report_)}}
                  .dump());
    }

    std::vector<Port> find_ports() const {
        if (parsed_.addresses.empty()) {
            const auto parse = [](const auto& entry) { return Address::parse(entry.address); };
            return all_ports(config::collect<Address>(machine_->addresses(), parse));
        }
        std::vector<Port> ports;
        for (const auto& [transport, address] : parsed_.addresses) {
            const Port tcp_port{.active = true, .address = address, .transport = transport};
            const Port& port =
                ports.emplace_back(transport == Transport::tcp ? tcp_port : port_with(address));
            if (!port.active) {
                throw Error(fmt::format("{} is on port {} of {}, which is not active", address.host(),
                                        port.number, port.device));
            }
        }
        return ports;
    }

    /// A provider given with --provider is tried even if unsupported, so that the daemon's error is shown.
    std::vector<Variant> variants_for(const Port& port) const {
        if (port.transport == Transport::tcp)
            return {TcpProtection::plain, TcpProtection::digests, TcpProtection::tls};
        if (!parsed_.providers.empty()) return {parsed_.providers.begin(), parsed_.providers.end()};
        const doctor::Capabilities can = machine_->capabilities(port.device);
        std::vector providers{Provider::verbs, Provider::verbs_ex, Provider::mlx5_dv, Provider::mlx5_direct};
        std::erase_if(providers, [&](Provider provider) { return !can.supports(provider); });
        return {providers.begin(), providers.end()};
    }

    void test_port(Port port) {
        PortReport& entry = report_.ports.emplace_back(PortReport{.port = std::move(port)});
        if (!entry.port.active) {
            entry.skipped = "it is not active";
        } else if (entry.port.address.empty()) {
            entry.skipped = "it has no IP address, or only a link-local one, which --address can name";
        } else {
            report_step("asking " + entry.port.device + " for its providers");
            for (const Variant& variant : variants_for(entry.port))
                try_variant(entry.port, entry.trials.emplace_back(Trial{.variant = variant}));
        }
    }

    void try_variant(const Port& port, Trial& trial) {
        PrivateTarget target({.program = program_,
                              .folder = scratch_ / std::to_string(++targets_),
                              .listener = with_unused_port(port),
                              .variant = trial.variant,
                              .subsystem_nqn = random_nqn(random_),
                              .host_nqn = random_nqn(random_),
                              .timeout = options_.timeout},
                             ask_);
        const auto check = [&](const char* name, const std::function<std::string()>& perform) {
            if (trial.failed()) return;
            report_step(fmt::format("{}, {}, {}", port.name(), trial.variant.name(), name));
            try {
                trial.checks.push_back({name, true, perform()});
            } catch (const std::exception& error) {
                const std::optional<std::string> end = target.end();
                trial.checks.push_back(
                    {name, false, (end ? "the target " + *end + "; " : "") + cause_of(error)});
                trial.target_log = target.logged_problems();
            }
        };
        Checks checks(target, options_.duration);
        check("start", [&] {
            return fmt::format("nvmeofd {} listens on {}", target.await_ready(),
                               target.plan().listener.to_string());
        });
        check("connect", [&] { return checks.connect(); });
        check("admission", [&] { return checks.admission(); });
        check("sizes", [&] { return checks.sizes(); });
        check("wrap_around", [&] { return checks.wrap_around(); });
        check("disconnects", [&] { return checks.disconnects(); });
        check("sleep", [&] { return checks.sleep(); });
        check("speed", [&] { return describe(trial.speed.emplace(checks.speed())); });
        check("stop", [&] {
            target.stop();
            return "the target exited with status 0";
        });
    }

    const Options& options_;
    const ParsedOptions& parsed_;
    const AskDaemon& ask_;
    std::filesystem::path scratch_;
    const LineHandler& send_;
    std::unique_ptr<doctor::Machine> machine_ = doctor::local_machine();
    SystemRandom random_;
    std::filesystem::path program_;
    Report report_ = report_on_machine();
    unsigned targets_ = 0;
};

}  // namespace

bool run(const Options& options, const AskDaemon& ask, std::ostream& out) {
    const ParsedOptions parsed(options);
    Json latest{{"step", "starting"}, {"problem", nullptr}, {"report", to_json(report_on_machine())}};
    size_t printed = 0;
    const auto take = [&](const std::string& line) {
        latest = Json::parse(line);
        const auto& text = latest.at("text").get_ref<const std::string&>();
        if (!options.json) out << text.substr(std::exchange(printed, text.size())) << std::flush;
    };
    const auto work = [&](const std::filesystem::path& scratch, const LineHandler& send) {
        Runner(options, parsed, ask, scratch, send).run();
    };
    // A check that is merely failing ends sooner, by a timeout of its own that names a better cause.
    const Duration timeout =
        Checks::longest_load(options.duration) + 4 * options.timeout + std::chrono::seconds(20);
    if (const std::optional<std::string> end = supervise(work, take, timeout)) {
        latest["problem"] = fmt::format("{}: {}", latest.at("step").get<std::string>(), *end);
    }

    Json& report = latest.at("report");
    if (!latest.at("problem").is_null()) report.update({{"ok", false}, {"error", latest.at("problem")}});
    const bool passed = report.at("ok");
    if (options.json) {
        out << report.dump(2, ' ', true) << '\n';
    } else {
        out << (passed ? "\nPASSED" : "\nFAILED: " + report.at("error").get<std::string>()) << '\n';
    }
    return passed;
}

}  // namespace nvmeofd::selftest
