#include "ctl/command_line.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "config/spelling.hpp"
#include "config/values.hpp"
#include "config/volume_name.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "core/version/version.hpp"

namespace nvmeofd::ctl {
namespace {

/// Declares the commands. Every value is read as text and converted here: that gives one style of
/// message, and spares the compiler CLI11's converters.
class Grammar {
public:
    explicit Grammar(Invocation& call) : call_(call) {
        app_.set_version_flag("--version", std::string("nvmeofctl ") + build_version());
        app_.footer("`nvmeofctl COMMAND --help` lists a command's options. See also nvmeofctl(8).");
        app_.require_subcommand(0, 1);
        add_common_options(&app_);
        const auto any_timeout = [this](const std::string& given) {
            seconds(call_.timeout_seconds)(given);
            seconds(call_.perf.target.timeout)(given);
            seconds(call_.selftest.timeout)(given);
        };
        value(&app_, "--timeout", "SECONDS", any_timeout, "As the command's own --timeout");
        add_query_commands();
        add_reload_and_export();
        add_set();
        add_access_commands();
        add_maintenance_commands();
        add_volume_commands();
        add_snapshot_commands();
        add_certificates();
        add_backup_commands();
        add_local_commands();
        add_initiator_commands();
        add_selftest();
    }

    CLI::App& app() { return app_; }

private:
    using Reader = std::function<void(const std::string&)>;

    static CLI::Option* value(CLI::App* command, const std::string& name, const char* type,
                              const Reader& read, const char* help) {
        const auto read_all = [name, read](const CLI::results_t& texts) {
            try {
                for (const std::string& text : texts) read(text);
            } catch (const Error& error) {
                throw CLI::ValidationError(name, error.what());
            }
            return true;
        };
        return command->add_option(name, read_all, help)->type_name(type);
    }

    static CLI::Option* repeated(CLI::App* command, const char* name, const char* type,
                                 std::vector<std::string>& into, const char* help) {
        const auto append = [&into](const std::string& text) { into.push_back(text); };
        return value(command, name, type, append, help)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    }

    static CLI::Option* flag(CLI::App* command, const char* name, bool& into, const char* help) {
        return command->add_flag_callback(
            name, [&into] { into = true; }, help);
    }

    template <class Into>
    static Reader text(Into& into) {
        return [&into](const std::string& given) { into = given; };
    }

    template <class Into>
    static Reader nonempty(Into& into) {
        return [&into](const std::string& given) {
            if (given.empty()) throw Error("it is empty");
            into = given;
        };
    }

    template <class Into>
    static Reader size(Into& into) {
        return [&into](const std::string& given) { into = config::parse_size(given); };
    }

    template <class Into>
    static Reader number(Into& into, uint64_t least, uint64_t most) {
        return [&into, least, most](const std::string& given) {
            char* end = nullptr;
            const uint64_t result = std::strtoull(given.c_str(), &end, given.starts_with("0x") ? 16 : 10);
            if (given.empty() || *end || result < least || result > most) {
                throw Error(fmt::format("expected a whole number from {} to {}", least, most));
            }
            into = result;
        };
    }

    static double parse_seconds(const std::string& given) {
        constexpr double most = 30 * 24 * 3600;
        char* end = nullptr;
        const double result = std::strtod(given.c_str(), &end);
        const bool whole = !*end || std::string_view(end) == "s";
        if (whole && result >= 0.01 && result <= most) return result;
        throw Error(fmt::format("expected a number of seconds from 0.01 to {}", most));
    }

    template <class Into>
    static Reader seconds(Into& into) {
        return [&into](const std::string& given) { into = parse_seconds(given); };
    }

    static Reader seconds(std::chrono::milliseconds& into) {
        return [&into](const std::string& given) {
            into = std::chrono::milliseconds(std::llround(parse_seconds(given) * 1000));
        };
    }

    template <class Enum, class Into>
    static Reader keyword(Into& into) {
        return [&into](const std::string& given) { into = config::parse_keyword<Enum>(given); };
    }

    void add_common_options(CLI::App* command) {
        value(command, "--socket", "PATH", text(call_.socket),
              "The control socket (default: /run/nvmeofd/control.sock)");
        flag(command, "--json", call_.json, "Print JSON, for scripts");
    }

    CLI::App* add(const char* name, const char* help, CLI::App* group = nullptr) {
        CLI::App* command =
            (group ? group : &app_)->add_subcommand(name, help)->footer("See also nvmeofctl(8).");
        add_common_options(command);
        return command;
    }

    CLI::App* add_request(const char* name, const char* help, CLI::App* group = nullptr) {
        CLI::App* command = add(name, help, group);
        value(command, "--timeout", "SECONDS", seconds(call_.timeout_seconds),
              "How long to wait for the daemon");
        return command;
    }

    CLI::App* add_change(const char* name, const char* help, CLI::App* group = nullptr) {
        CLI::App* command = add_request(name, help, group);
        add_dry_run(command);
        return command;
    }

    void add_dry_run(CLI::App* command) {
        flag(command, "--dry-run", call_.dry_run,
             "Show what would change, and exit as it would; change nothing");
    }

    /// With `all_help`, it takes --all in place of a disk.
    CLI::App* add_namespace_change(const char* name, const char* help, const char* all_help = nullptr) {
        CLI::App* command = add_change(name, help);
        CLI::Option* disk =
            value(command, "DISK", "", nonempty(call_.target), "The disk's path, or its subsystem's NQN");
        value(command, "NSID", "", number(call_.nsid, 1, spec::max_nsid), "The namespace, after an NQN");
        disk->required(!all_help);
        if (all_help) flag(command, "--all", call_.all, all_help)->excludes(disk);
        return command;
    }

    void check_has_disk() const {
        if (call_.target.empty() && !call_.all) throw CLI::RequiredError("DISK");
    }

    void add_locations(CLI::App* command) {
        value(command, "--config", "FILE", nonempty(call_.config_file),
              "The configuration (default: /etc/nvmeofd/config.json)");
        value(command, "--state-dir", "DIR", nonempty(call_.state_directory),
              "The state (default: /var/lib/nvmeofd)");
    }

    void add_force(CLI::App* command) {
        flag(command, "--force", call_.force, "Go ahead although connected hosts lose something");
    }

    void add_block_size(CLI::App* command) {
        const auto block_size = [this](const std::string& given) {
            const uint64_t bytes = config::parse_size(given);
            if (bytes != 512 && bytes != 4096) throw Error("expected 512 or 4096");
            call_.block_size = bytes;
        };
        value(command, "--block-size", "BYTES", block_size, "512 or 4096");
    }

    void add_keys(CLI::App* command) {
        value(command, "--dhchap-key-file", "FILE", text(call_.key_file), "The host must prove this key");
        value(command, "--dhchap-ctrl-key-file", "FILE", text(call_.controller_key_file),
              "We prove this key to the host");
        value(command, "--tls-key-file", "FILE", text(call_.tls_key_file),
              "On TCP the host must use TLS, with this key");
        value(command, "--tls-derivation", "NAME", keyword<auth::Derivation>(call_.tls_derivation),
              "standard, or compat for libnvme 1.7 to 1.15; only some keys need it");
    }

    void check_keys_have_a_host(bool has_one_host, const std::string& remedy) const {
        if (has_one_host ||
            !(call_.key_file || call_.controller_key_file || call_.tls_key_file || call_.tls_derivation))
            return;
        throw CLI::ValidationError("a key belongs to one host; give " + remedy);
    }

    void add_query_commands() {
        add_request("status", "Show listeners, subsystems and disks, and why any is waiting");
        flag(add_request("health", "Exit with 0 if everything configured is being served"), "--strict",
             call_.strict, "Fail on warnings too");
        CLI::App* connections =
            add_request("connections", "Show who is connected, and why recent connections ended");
        CLI::Option* queues = flag(connections, "--queues", call_.queues, "List each queue's connection");
        flag(connections, "--hosts", call_.by_host,
             "Only a line for each host and subsystem; nothing if there is none")
            ->excludes(queues);

        CLI::App* top = add_request("top", "Show live IOPS, bandwidth and latency by namespace and host");
        value(top, "--interval", "SECONDS", seconds(call_.interval_seconds),
              "The time between samples (default: 1)");
        value(top, "--count", "N", number(call_.count, 0, UINT32_MAX),
              "Stop after N samples; 0 is never (default: 0 on a terminal, else 1)");

        CLI::App* config = add_request("config", "`config show` prints the configuration in force");
        const auto only_show = [](const std::string& given) {
            if (given != "show") throw Error("expected \"show\"");
        };
        value(config, "show", "", only_show, "Print it, with identities filled in")->required();
        flag(config, "--secrets", call_.secrets, "Include inline keys");
    }

    void add_reload_and_export() {
        CLI::App* reload = add_request("reload", "Apply the configuration files, all or nothing");
        flag(reload, "--dry-run", call_.dry_run,
             "Show the plan and the hosts that it affects; change nothing");
        add_force(reload);

        CLI::App* command = add_change("export", "Export a disk, and print how to connect to it");
        value(command, "PATH", "", nonempty(call_.target), "A block device or a file")->required();
        CLI::Option* hosts =
            repeated(command, "--host", "NQN", call_.hosts, "Allow this host; may be repeated");
        flag(command, "--only-host", call_.only_hosts, "Hide the disk from the subsystem's other hosts")
            ->needs(hosts);
        add_keys(command);
        flag(command, "--allow-any-host", call_.any_host, "Allow every host that can reach a listener");
        value(command, "--subsystem", "NQN", nonempty(call_.subsystem),
              "Add it to this subsystem (default: a new one)");
        value(command, "--nsid", "N", number(call_.nsid, 1, spec::max_nsid),
              "Its namespace (default: the lowest never used)");
        value(command, "--size", "SIZE", size(call_.size), "Create or grow a file, to 10GiB for instance");
        add_block_size(command);
        flag(command, "--read-only", call_.read_only, "Refuse writes");
        CLI::Option* userspace = flag(command, "--userspace", call_.userspace,
                                      "Take an NVMe SSD from the kernel, and drive it directly");
        flag(command, "--kernel", call_.kernel,
             "Give such an SSD back, and go on serving it through the kernel")
            ->excludes(userspace);
        repeated(
            command, "--listen", "ADDRESS[:PORT]", call_.listen,
            "Add a listener; may be repeated. After tcp://, it serves only the subsystems that ask for it");
        add_force(command);
        command->callback([this] { check_keys_have_a_host(call_.hosts.size() == 1, "exactly one --host"); });

        add_force(add_namespace_change("unexport", "Stop exporting a disk; its contents stay"));
    }

    void add_set() {
        CLI::App* command =
            add_change("set", "Change or clear settings of a disk, host, subsystem or listener");
        command->footer(
            "  set disk PATH qos.iops=5000 read_only=false hosts=NQN,NQN\n"
            "  set disk SUBSYSTEM NSID --clear qos\n"
            "  set host SUBSYSTEM HOST qos.bandwidth=100MiB dhchap_key=@FILE\n"
            "  set subsystem SUBSYSTEM max_io_queues=8\n"
            "  set listener LISTENER ana.2=non-optimized\n"
            "The keys are those of nvmeofd.json(5).");
        const auto kind = [this](const std::string& given) {
            const config::Keywords kinds{{"disk", "host", "subsystem", "listener"}};
            call_.kind = kinds.words.at(kinds.parse(given));
        };
        value(command, "KIND", "", kind, "disk, host, subsystem or listener")->required();
        repeated(command, "WORDS", "", call_.operands, "Its name, and then each KEY=VALUE")
            ->expected(1, -1)
            ->allow_extra_args()
            ->required();
        repeated(command, "--clear", "KEY", call_.cleared, "Give a key its default; may be repeated");
        add_force(command);
    }

    CLI::App* add_access_request(const char* name, const char* help, const char* all_help) {
        CLI::App* command = add_change(name, help);
        value(command, "SUBSYSTEM", "", nonempty(call_.target), "Its NQN, or the path of one of its disks");
        CLI::Option* host =
            value(command, "HOST", "", nonempty(call_.host), "The NQN in the host's /etc/nvme/hostnqn");
        CLI::Option* any =
            flag(command, "--any-host", call_.any_host, "Every host that is not listed")->excludes(host);
        flag(command, "--all", call_.all, all_help)->excludes(any);
        command->callback([this] {
            if (call_.target.empty()) throw CLI::RequiredError(call_.all ? "HOST" : "SUBSYSTEM");
            if (call_.all && call_.host) throw CLI::ValidationError("--all takes HOST, and no SUBSYSTEM");
            if (call_.all) call_.host = std::exchange(call_.target, {});
            if (!call_.host && !call_.any_host) throw CLI::RequiredError("HOST or --any-host");
            check_keys_have_a_host(!call_.any_host, "HOST instead of --any-host");
            check_keys_have_a_host(!call_.all, "SUBSYSTEM instead of --all");
        });
        return command;
    }

    void add_access_commands() {
        add_keys(add_access_request("allow", "Let a host use a subsystem",
                                    "Without SUBSYSTEM: undo `deny HOST --all`"));
        add_access_request("deny", "Withdraw a host's access, and disconnect it",
                           "Without SUBSYSTEM: on every subsystem, whichever file lists the host");

        CLI::App* command = add_change("disconnect", "End controllers; their hosts may connect again");
        value(command, "HOST", "", nonempty(call_.host), "Those of the host with this NQN");
        CLI::Option* subsystem =
            value(command, "--subsystem", "NQN", nonempty(call_.subsystem), "Those of a subsystem");
        value(command, "--controller", "ID", number(call_.controller_id, 1, spec::max_controller_id),
              "Only this one")
            ->needs(subsystem);
        command->callback([this] {
            if (!call_.host && !call_.subsystem) throw CLI::RequiredError("HOST or --subsystem");
        });
    }

    void add_maintenance_commands() {
        add_namespace_change("disable", "Drain, flush and close a disk while hosts queue their I/O");
        add_namespace_change("enable", "Open a disabled disk again, or one whose flush failed",
                             "Every disabled disk")
            ->callback([this] { check_has_disk(); });

        CLI::App* adopt =
            add_namespace_change("adopt", "Accept a replaced or restored disk",
                                 "List every disk that has moved; with --force, keep the identity of each");
        CLI::Option* keep =
            flag(adopt, "--keep-identity", call_.keep_identity, "It holds the same data: hosts resume");
        CLI::Option* renew =
            flag(adopt, "--new-identity", call_.new_identity, "It holds other data: hosts see a new disk");
        renew->excludes(keep)->excludes("--all");
        add_force(adopt);
        adopt->callback([this, keep, renew] {
            check_has_disk();
            if (!*keep && !*renew && !call_.all)
                throw CLI::RequiredError("--keep-identity or --new-identity");
        });

        CLI::App* drain = add_change("drain", "Move hosts' I/O off a listener, to their other paths");
        add_force(drain);
        CLI::App* undrain = add_change("undrain", "Let a drained listener carry I/O again");
        CLI::App* unlisten = add_change("unlisten", "Remove a listener that `export` added");
        add_force(unlisten);
        for (CLI::App* command : {drain, undrain, unlisten}) {
            value(command, "LISTENER", "", nonempty(call_.target), "Its name or address")->required();
        }
    }

    /// Keeps the text, if `parse` accepts it.
    template <class Into, class Parse>
    static Reader checked(Into& into, Parse parse) {
        return [&into, parse](const std::string& given) {
            parse(given);
            into = given;
        };
    }

    CLI::App* add_volume_change(CLI::App* group, const char* name, const char* help) {
        CLI::App* command = add_change(name, help, group);
        value(command, "VOLUME", "", checked(call_.target, config::VolumeName::parse_volume), "POOL/NAME")
            ->required();
        return command;
    }

    void add_attachment(CLI::App* command, CLI::Option* host) {
        flag(command, "--read-only", call_.read_only, "The host may only read")->needs(host);
        flag(command, "--shared", call_.shared, "Other hosts may be attached too, if they say so as well")
            ->needs(host);
        add_keys(command);
    }

    /// The host may follow the volume, or --host.
    CLI::Option* add_host(CLI::App* command) {
        return value(command, "HOST,--host", "NQN", checked(call_.host, config::check_nqn),
                     "The NQN in the host's /etc/nvme/hostnqn");
    }

    void add_volume_commands() {
        add_request("list", "Show each pool's space, and why any cannot make volumes",
                    add("pool", "`pool list` shows the pools")->require_subcommand(1));

        CLI::App* group =
            add("volume", "Create, list, resize, delete, attach or detach volumes")->require_subcommand(1);
        CLI::App* create =
            add_volume_change(group, "create", "Make a volume, blank or as a clone, and serve it");
        value(create, "--size", "SIZE", size(call_.size), "Such as 10GiB (default: that of the source)");
        value(create, "--from", "SOURCE", checked(call_.source, config::VolumeName::parse),
              "Clone POOL/NAME, or POOL/NAME@SNAPSHOT");
        add_block_size(create);
        add_attachment(create, value(create, "--host", "NQN", checked(call_.host, config::check_nqn),
                                     "Attach it to this host"));
        create->callback([this] {
            if (!call_.size && !call_.source) throw CLI::RequiredError("--size or --from");
            check_keys_have_a_host(call_.host.has_value(), "--host");
        });
        add_list(group, "Show volumes and their hosts");
        value(add_volume_change(group, "resize", "Grow a volume while it is in use"), "SIZE,--size", "SIZE",
              size(call_.size), "Its new size")
            ->required();
        add_volume_change(group, "delete", "Destroy a volume that is not attached; its snapshots stay");
        CLI::App* attach =
            add_volume_change(group, "attach", "Let a host use a volume, and print how to connect");
        add_attachment(attach, add_host(attach)->required());
        CLI::App* detach =
            add_volume_change(group, "detach", "Cut a host off, and wait until none of its writes can land");
        CLI::Option* host = add_host(detach);
        flag(detach, "--all", call_.all, "Every host")->excludes(host);
        detach->callback([this] {
            if (!call_.host && !call_.all) throw CLI::RequiredError("HOST or --all");
        });
    }

    void add_list(CLI::App* group, const char* help) {
        const auto parse = [](const std::string& given) {
            given.find('/') == std::string::npos ? config::parse_pool_name(given)
                                                 : config::VolumeName::parse_volume(given).text();
        };
        value(add_request("list", help, group), "WHERE", "", checked(call_.target, parse),
              "Only POOL, or POOL/NAME");
    }

    void add_snapshot_commands() {
        CLI::App* group =
            add("snapshot", "Create, list or delete snapshots of volumes")->require_subcommand(1);
        const auto append = [this](const std::string& given) {
            call_.operands.push_back(config::VolumeName::parse_snapshot(given).text());
        };
        value(add_change("create", "Keep a volume's present contents; several are cut at one instant", group),
              "SNAPSHOTS", "", append, "Each is POOL/NAME@SNAPSHOT")
            ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
            ->expected(1, -1)
            ->allow_extra_args()
            ->required();
        add_list(group, "Show snapshots");
        value(add_change("delete", "Destroy a snapshot; its clones stay", group), "SNAPSHOT", "",
              checked(call_.target, config::VolumeName::parse_snapshot), "POOL/NAME@SNAPSHOT")
            ->required();
    }

    void add_certificates() {
        CLI::App* command =
            add("certificates", "Make the certificates for remote management that are missing");
        repeated(command, "--server", "NAME", call_.server_names,
                 "A name or address by which clients reach this machine; may be repeated");
        repeated(command, "--client", "NAME", call_.clients, "A client's name; may be repeated");
        value(command, "--folder", "FOLDER", nonempty(call_.target),
              "Where they go (default: /etc/nvmeofd/certificates)");
        add_dry_run(command);
    }

    void add_backup_commands() {
        CLI::App* backup =
            add_request("backup", "Save configuration, keys, identities and reservations in one file");
        CLI::App* restore =
            add_change("restore", "Put a backup in force, on the same server or on a standby");
        add_force(restore);
        for (CLI::App* command : {backup, restore}) {
            value(command, "FILE", "", nonempty(call_.target), "The backup")->required();
            add_locations(command);
            command->footer(
                "--config and --state-dir are for a daemon that is not running. See also nvmeofctl(8).");
        }
    }

    void add_local_commands() {
        value(add_request("doctor", "Check this machine, and say how to remedy what is wrong"), "--config",
              "FILE", text(call_.config_file),
              "The configuration (default: the daemon's, else /etc/nvmeofd/config.json)");

        CLI::App* bind = add("bind", "Take the configured NVMe SSDs from the kernel, as every boot does");
        add_locations(bind);
        add_dry_run(bind);

        CLI::App* import = add("import", "Print another target's configuration as ours");
        value(import, "FILE", "", text(call_.target),
              "Saved by nvmetcli or SPDK; - is standard input (default: the running kernel's target)");
        repeated(import, "--map", "BDEV=PATH", call_.bdev_paths,
                 "The disk behind an SPDK bdev; may be repeated");
    }

    CLI::App* add_initiator(const char* name, const char* help) {
        CLI::App* command = add(name, help);
        tools::TargetOptions& target = call_.perf.target;
        value(command, "ADDRESS", "", text(target.address),
              "The target, as HOST or HOST:PORT, after tcp:// for TCP")
            ->required();
        value(command, "--nqn", "NQN", text(target.subsystem_nqn), "The subsystem (default: from discovery)");
        value(command, "--nsid", "N", number(target.nsid, 1, UINT32_MAX - 1),
              "The namespace (default: the first)");
        value(command, "--host-nqn", "NQN", text(target.host_nqn),
              "Who we say we are (default: /etc/nvme/hostnqn)");
        value(command, "--source", "ADDRESS", text(target.source), "The local address (default: by route)");
        value(command, "--tos", "N", number(target.tos, 0, UINT8_MAX),
              "The type of service, or traffic class");
        value(command, "--provider", "NAME", text(target.provider), "auto, verbs, verbs_ex or mlx5_dv");
        value(command, "--dhchap-key-file", "FILE", text(target.dhchap_key_file), "Our DH-HMAC-CHAP key");
        value(command, "--dhchap-ctrl-key-file", "FILE", text(target.dhchap_ctrl_key_file),
              "The key that the target must prove");
        flag(command, "--header-digest", target.header_digest, "On TCP, protect headers with a CRC");
        flag(command, "--data-digest", target.data_digest, "On TCP, protect data with a CRC");
        value(command, "--tls-key-file", "FILE", text(target.tls_key_file), "On TCP, use TLS with this key");
        value(command, "--tls-identity", "N", number(target.tls_identity, 0, 1),
              "The identity's version; SPDK needs 0 (default: 1)");
        value(command, "--tls-derivation", "NAME", keyword<auth::Derivation>(target.tls_derivation),
              "standard or compat (default: standard)");
        value(command, "--timeout", "SECONDS", seconds(target.timeout),
              "For each step and command (default: 10)");
        return command;
    }

    void add_initiator_commands() {
        add_initiator("probe", "Connect to any NVMe-oF target, and say which step fails");

        CLI::App* command =
            add_initiator("perf", "Measure IOPS, bandwidth and latency of any NVMe-oF target");
        tools::PerfOptions& perf = call_.perf;
        value(command, "--pattern", "NAME", text(perf.pattern),
              "read, randread, write, randwrite or mixed (default: randread)");
        value(command, "--read-percent", "N", number(perf.read_percent, 0, 100),
              "Of the pattern mixed (default: 70)");
        value(command, "--size", "SIZE", size(perf.io_bytes), "Of each command (default: 4KiB)");
        value(command, "--depth", "N", number(perf.depth, 1, UINT16_MAX),
              "Commands in flight on each queue (default: 32)");
        value(command, "--queues", "N", number(perf.queues, 1, UINT16_MAX), "I/O queues (default: 1)");
        value(command, "--duration", "SECONDS", seconds(perf.duration), "How long to run (default: 10)");
        flag(command, "--allow-writes", perf.allow_writes, "Let the pattern destroy the namespace's data");
        flag(command, "--verify", perf.verify, "Read back and check what is written");
        command->add_flag_callback(
            "--no-progress", [&perf] { perf.progress = false; }, "Print only the result");
    }

    void add_selftest() {
        CLI::App* command =
            add("selftest", "Test this machine's RDMA ports, or TCP, against a private target");
        selftest::Options& options = call_.selftest;
        repeated(command, "--address", "ADDRESS", options.addresses,
                 "Test the port with this address, or TCP after tcp://; may be repeated (default: each "
                 "active RDMA port)");
        repeated(
            command, "--provider", "NAME", options.providers,
            "verbs, verbs_ex, mlx5_dv or mlx5_direct; may be repeated (default: all that a device supports)");
        value(command, "--duration", "SECONDS", seconds(options.duration),
              "Of each measurement; other loads last up to five times as long (default: 1)");
        value(command, "--timeout", "SECONDS", seconds(options.timeout),
              "For each step and command (default: 10)");
    }

    Invocation& call_;
    CLI::App app_{"Controls nvmeofd, the NVMe over Fabrics target.", "nvmeofctl"};
};

std::string unknown_command(const CLI::App& app, const std::string& word) {
    std::vector<std::string_view> names;
    for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
    const std::string_view likely = config::likely_meant(word, names);
    return "there is no command " + quote(word) +
           (likely.empty() ? "" : fmt::format("; did you mean `{}`?", likely));
}

std::string unknown_option(const CLI::App& command, const std::string& option) {
    std::vector<std::string_view> names;
    for (const CLI::Option* known : command.get_options())
        names.insert(names.end(), known->get_lnames().begin(), known->get_lnames().end());
    const std::string name = option.substr(2);
    const std::string_view likely = config::likely_meant(name, names);
    if (likely == name) return option + " goes after the command";
    return "there is no option " + quote(option) +
           (likely.empty() ? "" : fmt::format("; did you mean --{}?", likely));
}

/// The innermost command that the line names.
const CLI::App& chosen_in(const CLI::App& app) {
    return app.get_subcommands().empty() ? app : chosen_in(*app.get_subcommands().front());
}

/// "nvmeofctl volume create".
std::string full_name(const CLI::App& command) {
    return command.get_parent() ? full_name(*command.get_parent()) + ' ' + command.get_name()
                                : command.get_name();
}

/// A word that was not understood comes first, as it is the likely cause of any other error.
std::string explain(const CLI::App& app, const CLI::ParseError& error) {
    const CLI::App& chosen = chosen_in(app);
    const std::vector<std::string> unknown = app.remaining(true);
    if (!chosen.get_subcommands({}).empty() && !unknown.empty() && !unknown.front().starts_with('-'))
        return unknown_command(chosen, unknown.front());
    for (const std::string& word : unknown) {
        if (word.starts_with("--") && word.size() > 2)
            return unknown_option(chosen, word.substr(0, word.find('=')));
    }
    return printable(error.what());
}

}  // namespace

std::variant<Invocation, int> parse_command_line(const std::vector<std::string>& arguments,
                                                 const Console& console) {
    // Check this first, because an error message could print the key.
    if (const auto key = std::ranges::find_if(arguments, config::resembles_key); key != arguments.end()) {
        console.err << fmt::format(
            "nvmeofctl: argument {} looks like a secret key; give the name of a file that holds it, or - for "
            "standard input, to --dhchap-key-file or --tls-key-file{}\n",
            key - arguments.begin() + 1, config::contains(arguments, "set") ? ", or as KEY=@FILE" : "");
        return exit_usage;
    }
    Invocation call;
    Grammar grammar(call);
    CLI::App& app = grammar.app();
    try {
        app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
    } catch (const CLI::Success& help) {
        return app.exit(help, console.out, console.err);
    } catch (const CLI::ParseError& error) {
        console.err << fmt::format("nvmeofctl: {}\nSee `{} --help`.\n", explain(app, error),
                                   full_name(chosen_in(app)));
        return exit_usage;
    }
    if (app.get_subcommands().empty()) {
        console.err << app.help();
        return exit_usage;
    }
    call.command = app.get_subcommands().front()->get_name();
    call.action = chosen_in(app).get_name();
    call.perf.target.json = call.selftest.json = call.json;
    return call;
}

}  // namespace nvmeofd::ctl
