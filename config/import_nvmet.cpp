#include <fmt/format.h>

#include <boost/endian/conversion.hpp>
#include <charconv>
#include <utility>

#include "config/import_builder.hpp"
#include "config/read.hpp"
#include "config/spelling.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

/// nvmet's hashes are the kernel's names for them: "hmac(sha256)".
auth::Hash parse_kernel_hash(std::string_view name) {
    if (name.starts_with("hmac(") && name.ends_with(')')) name = name.substr(5, name.size() - 6);
    return parse_keyword<auth::Hash>(name);
}

/// What nvmet prints for a setting that was never made.
Node unless_unset(const Node& node) {
    return node.raw() == "none" || node.raw() == "(null)" ? node.absent() : unless_blank(node);
}

/// Before Linux 5.14 the serial was a number, which hosts got in the processor's byte order. The file
/// names no kernel, but one with "qid_max" is from 6.1 or later.
void check_serial(const Node& attributes) {
    const std::string_view serial = attributes["serial"].raw();
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(serial.data(), serial.data() + serial.size(), number, 16);
    if (attributes["qid_max"] || error != std::errc{} || end != serial.data() + serial.size()) return;
    attributes["serial"].warn(fmt::format(
        R"(Linux before 5.14 showed hosts "{:016x}" for this; put in what `nvme list` shows there)",
        boost::endian::native_to_big(number)));
}

class NvmetImport {
public:
    NvmetImport(Node root, ImportBuilder& builder) : root_(std::move(root)), builder_(builder) {}

    void run() {
        builder_.leave_out_others(root_, {"hosts", "ports", "subsystems", "discovery"});
        if (const Node nqn = root_["discovery"]["nqn"]; nqn && nqn.raw() != spec::discovery_nqn) {
            builder_.leave_out(nqn, "discovery answers to its well-known NQN only");
        }
        for (const Node& host : list(root_["hosts"])) {
            if (!host.is_object()) continue;
            const bool is_new = hosts_.emplace(host.required("nqn").raw(), HostEntry{host}).second;
            if (!is_new) host.fail("this host is listed twice");
        }
        for (const Node& subsystem : list(root_["subsystems"])) add_subsystem(subsystem);
        for (const Node& port : list(root_["ports"])) add_port(port);
        for (const auto& [nqn, host] : hosts_) {
            if (!host.used) builder_.leave_out(host.node, "no subsystem admits this host");
        }
    }

private:
    struct HostEntry {
        Node node;
        bool used = false;
    };

    static std::vector<Node> list(const Node& node) { return unless_blank(node).items(); }

    Host make_host(const Node& name) {
        Host host{.nqn = read_nqn(name), .origin = name.origin()};
        const auto known = hosts_.find(host.nqn);
        if (known == hosts_.end()) {
            name.warn(R"(this host is not in "hosts", so it gets no key)");
            return host;
        }
        const Node& entry = known->second.node;
        const auto setting = [&](const std::string& key) {
            const Node grouped = unless_blank(entry["dhchap"][key]);
            return grouped ? grouped : unless_blank(entry["dhchap_" + key]);
        };
        if (!std::exchange(known->second.used, true)) check_host_entry(entry);
        host.dhchap_key = setting("key").parsed(auth::Key::parse);
        if (!host.dhchap_key) {
            if (setting("ctrl_key"))
                builder_.leave_out(setting("ctrl_key"), "it is unused without a host key");
            return host;
        }
        host.dhchap_ctrl_key = setting("ctrl_key").parsed(auth::Key::parse);

        // nvmet's defaults are the weakest choices, which there is no reason to insist on.
        const auto hash = unless_unset(setting("hash")).parsed(parse_kernel_hash);
        const auto group = unless_unset(setting("dhgroup")).keyword<auth::Group>();
        if (hash != auth::Hash::sha256) host.dhchap_hash = hash;
        if (group != auth::Group::null) host.dhchap_group = group;
        return host;
    }

    /// An unknown key of a host is an error, because it may be an authentication setting.
    static void check_host_entry(const Node& entry) {
        entry.is_object_of(
            {"nqn", "dhchap", "dhchap_key", "dhchap_ctrl_key", "dhchap_hash", "dhchap_dhgroup"});
        entry["dhchap"].is_object_of({"key", "ctrl_key", "hash", "dhgroup"});
        if (!entry["dhchap"] && !entry["dhchap_key"]) {
            entry.warn("no keys are recorded; if this host authenticates, import from configfs instead");
        }
    }

    void add_subsystem(const Node& entry) {
        if (!entry.is_object()) return;
        const Node attributes = entry["attr"];
        builder_.leave_out_others(entry, {"nqn", "attr", "allowed_hosts", "namespaces", "passthru"});
        builder_.leave_out_others(
            attributes, {"allow_any_host", "serial", "model", "cntlid_min", "cntlid_max", "qid_max"});
        check_serial(attributes);

        // nvmet takes the ids that the specification reserves, too.
        const Node last_id = attributes["cntlid_max"];
        const bool all_ids = whole_number(last_id.raw()).value_or(0) > spec::max_controller_id;
        Subsystem subsystem{
            .nqn = read_nqn(entry.required("nqn")),
            .serial = read_ascii(unless_blank(attributes["serial"]), max_serial_bytes),
            .model = read_ascii(unless_blank(attributes["model"]), max_model_bytes).value_or("Linux"),
            .allow_any_host = read_flag(attributes["allow_any_host"]),
            .controller_ids =
                read_controller_ids(attributes["cntlid_min"], all_ids ? last_id.absent() : last_id),
            .origin = entry.origin()};
        if (const auto queues = attributes["qid_max"].integer(1, UINT16_MAX)) {
            subsystem.max_io_queues = std::min<uint64_t>(*queues, spec::max_io_queues);
        }
        for (const Node& name : list(entry["allowed_hosts"])) subsystem.hosts.push_back(make_host(name));
        for (const Node& space : list(entry["namespaces"])) {
            if (space.is_object()) add_namespace(space, subsystem);
        }
        std::ranges::stable_sort(subsystem.namespaces, {}, &Namespace::nsid);
        for (const Node& passthru : list(entry["passthru"])) {
            if (unless_unset(passthru["device"]["path"])) {
                builder_.leave_out(passthru, "there is no passthrough; export the drive's block devices");
            }
        }
        builder_.config().subsystems.push_back(std::move(subsystem));
    }

    void add_namespace(const Node& entry, Subsystem& subsystem) {
        const Node device = entry["device"];
        Namespace space{.origin = entry.origin()};
        if (!read_flag(entry["enable"])) {
            const std::string_view path = resembles_key(device["path"].raw()) ? "" : device["path"].raw();
            return builder_.leave_out(
                entry, fmt::format("namespace {} of {} ({}) is disabled", shown_name(entry["nsid"].raw()),
                                   quote(subsystem.nqn), quote(path)));
        }
        builder_.leave_out_others(entry, {"nsid", "enable", "device", "ana", "ana_grpid", "resv"});
        builder_.leave_out_others(device, {"path", "uuid", "nguid"});
        space.nsid = entry.required("nsid").integer(1, spec::max_nsid).value_or(0);
        set_disk(device.required("path"), space);
        space.uuid = read_nonzero(device["uuid"], parse_uuid);
        space.nguid = read_nonzero(device["nguid"], parse_uuid);
        if (!space.uuid)
            entry.warn("no UUID is recorded; to keep the one that hosts know, import from configfs");
        const Node group = entry["ana_grpid"] ? entry["ana_grpid"] : entry["ana"]["grpid"];
        // nvmetcli writes 0 on a kernel without ANA.
        space.ana_group = std::max<uint64_t>(group.integer(0, spec::max_ana_group).value_or(1), 1);
        if (read_flag(entry["resv"]["enable"])) {
            builder_.leave_out(entry["resv"], "reservations that hosts hold now; they must register again");
        }
        subsystem.namespaces.push_back(std::move(space));
    }

    /// nvmet serves a device with its logical block size, as we do by default, and a file with that of
    /// its filesystem, up to 4096.
    void set_disk(const Node& path, Namespace& space) const {
        const auto facts = builder_.set_path(space, read_path(path));
        if (space.type != NamespaceType::file || space.path.empty()) return;
        const uint32_t block = facts ? std::min(facts->block_size, 4096U) : 4096;
        space.block_size = block;
        if (!facts) {
            path.warn(fmt::format("{} is not on this machine; taking it for a file with 4096-byte blocks",
                                  quote(space.path)));
        } else if (block != 512 && block != 4096) {
            path.fail(fmt::format("nvmet serves it with {}-byte blocks, and only 512 and 4096 are supported",
                                  block));
        }
    }

    void add_port(const Node& port) {
        if (!port.is_object()) return;
        const auto endpoint = builder_.endpoint(port.required("addr"));
        if (!endpoint) return;
        builder_.leave_out_others(port, {"portid", "addr", "ana_groups", "referrals", "subsystems", "param"});
        builder_.leave_out_others(port["param"], {});
        const bool requires_tls = folded(port["addr"]["treq"].raw()) == "required";
        const bool has_tls = endpoint->is_tcp() && port["addr"]["tsas"].raw() == "tls1.3";
        if (requires_tls && !has_tls) {
            builder_.leave_out(port["addr"]["treq"],
                               endpoint->is_tcp()
                                   ? R"(nvmet advertises a secure channel, but has none without "tsas")"
                                   : "nvmet advertises a secure channel, but has none over RDMA");
        }
        // nvmet listens only while a port has subsystems, so an idle one may share its address.
        const std::vector<Node> names = list(port["subsystems"]);
        if (names.empty())
            return builder_.leave_out(port, "it serves no subsystem, so nvmet does not listen");

        Listener& listener = builder_.listener(*endpoint, port.origin());
        listener.discovery = DiscoveryScope::listener;
        if (has_tls) {
            listener.tls = requires_tls ? Tls::required : Tls::optional;
            builder_.leave_out(
                port["addr"],
                R"(its TLS keys, which the kernel keeps only in derived form; give each host its "tls_key")");
        }
        const std::map<uint32_t, AnaState> states = ana_states(port);
        for (const Node& name : names) {
            Subsystem* const subsystem = find_by(builder_.config().subsystems, &Subsystem::nqn, name.raw());
            if (!subsystem) {
                name.fail("there is no such subsystem");
                continue;
            }
            serve_on(*subsystem, listener);
            for (const Namespace& space : subsystem->namespaces) {
                const auto state = states.find(space.ana_group);
                const AnaState value = state == states.end() ? AnaState::inaccessible : state->second;
                if (value != AnaState::optimized) listener.ana[space.ana_group] = value;
            }
        }
        for (const Node& referral : list(port["referrals"])) {
            if (read_flag(referral["enable"])) {
                builder_.add_referral(referral.required("addr"));
            } else {
                builder_.leave_out(referral, "this referral is disabled");
            }
        }
    }

    /// On a port that does not list it, group 1 is optimized, and any other is inaccessible.
    std::map<uint32_t, AnaState> ana_states(const Node& port) {
        std::map<uint32_t, AnaState> states{{1, AnaState::optimized}};
        for (const Node& group : list(port["ana_groups"])) {
            const Node state = group["ana"]["state"];
            const bool changing = state.raw() == "change";
            if (changing) builder_.leave_out(state, "the passing state \"change\" becomes \"inaccessible\"");
            const auto id = group.required("grpid").integer(1, spec::max_ana_group);
            const auto value = changing ? std::nullopt : state.keyword<AnaState>();
            if (id && state) states[*id] = value.value_or(AnaState::inaccessible);
        }
        return states;
    }

    Node root_;
    ImportBuilder& builder_;
    std::map<std::string, HostEntry, std::less<>> hosts_;
};

}  // namespace

void import_nvmet(const Node& root, ImportBuilder& builder) {
    NvmetImport(root, builder).run();
}

}  // namespace nvmeofd::config
