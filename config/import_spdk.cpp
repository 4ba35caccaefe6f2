#include <fmt/format.h>

#include "config/read.hpp"
#include "config/spdk_disks.hpp"
#include "config/spelling.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

/// The strongest of the algorithms that SPDK allows. Nothing if it allows all `total`.
template <class Enum>
std::optional<Enum> strongest_unless_all(const Node& list, size_t total) {
    std::set<Enum> allowed;
    for (const Node& item : list.items()) {
        if (const auto value = item.keyword<Enum>()) allowed.insert(*value);
    }
    if (allowed.empty() || allowed.size() == total) return std::nullopt;
    return *allowed.rbegin();
}

/// SPDK 19.10 renamed these.
std::string current_name(const std::string& method) {
    if (method == "nvmf_subsystem_create") return "nvmf_create_subsystem";
    if (method == "set_bdev_qos_limit") return "bdev_set_qos_limit";
    constexpr std::string_view prefix = "construct_";
    constexpr std::string_view suffix = "_bdev";
    if (!method.starts_with(prefix)) return method;
    const std::string kind = method.substr(prefix.size());
    return kind.ends_with(suffix) ? fmt::format("bdev_{}_create", kind.substr(0, kind.size() - suffix.size()))
                                  : method;
}

/// Replays the calls of a saved configuration, in order.
class SpdkImport {
public:
    explicit SpdkImport(ImportBuilder& builder) : builder_(builder), disks_(builder) {}

    void run(const Node& root) {
        walk(root);
        disks_.list_unused();
        for (const Subsystem& subsystem : builder_.config().subsystems) apply_ana_states(subsystem);
        for (Listener& listener : builder_.config().listeners) listener.discovery = discovery_;
    }

private:
    using Handler = void (SpdkImport::*)(Subsystem&, const Node&);

    /// Calls come in lists, under "config" and "subsystems", to any depth.
    void walk(const Node& node) {
        if (node.is(Json::Kind::array)) {
            for (const Node& item : node.items()) walk(item);
        } else if (!unless_blank(node).is_object()) {
            return;
        } else if (node["subsystems"] || node["config"] || node["subsystem"]) {
            builder_.leave_out_others(node, {"subsystems", "subsystem", "config"});
            walk(node["subsystems"]);
            walk(node["config"]);
        } else if (const auto method = node.required("method").text(128)) {
            builder_.leave_out_others(node, {"method", "params"});
            call(current_name(*method), node);
        }
    }

    void call(const std::string& method, const Node& node) {
        const Node params = unless_blank(node["params"]);
        if (disks_.record_call(method, params) || call_on_subsystem(method, params)) return;
        if (method == "nvmf_create_subsystem") {
            create_subsystem(params);
        } else if (method == "keyring_file_add_key") {
            key_files_[params.required("name").text().value_or("")] = read_path(params.required("path"));
        } else if (method == "nvmf_discovery_add_referral") {
            add_referral(params);
        } else if (method == "nvmf_set_config") {
            set_config(params);
        } else if (method.find("nvmf") == std::string::npos || method.starts_with("nvmf_set_") ||
                   method.starts_with("set_nvmf_") || method == "nvmf_create_transport") {
            builder_.leave_out(node, fmt::format("the call {}", quote(method)));
        } else {
            node.fail(
                fmt::format("the call {} is unknown and may restrict access; import what save_config writes",
                            quote(method)));
        }
    }

    bool call_on_subsystem(std::string_view method, const Node& params) {
        static const std::map<std::string_view, Handler> handlers{
            {"nvmf_subsystem_add_host", &SpdkImport::add_host},
            {"nvmf_subsystem_allow_any_host", &SpdkImport::allow_any_host},
            {"nvmf_subsystem_add_ns", &SpdkImport::add_namespace},
            {"nvmf_ns_add_host", &SpdkImport::add_namespace_host},
            {"nvmf_subsystem_add_listener", &SpdkImport::add_listener},
            {"nvmf_subsystem_listener_set_ana_state", &SpdkImport::set_ana_state}};
        const auto handler = handlers.find(method);
        if (handler == handlers.end()) return false;
        const Node nqn = params["nqn"];
        if (Subsystem* const subsystem = find_by(builder_.config().subsystems, &Subsystem::nqn, nqn.raw())) {
            (this->*handler->second)(*subsystem, params);
        } else if (nqn.raw() != spec::discovery_nqn && nqn.raw() != "discovery") {
            nqn.fail("expected the NQN of a subsystem that an earlier call creates");
        } else if (method == "nvmf_subsystem_add_listener") {
            listen(params);
        } else {
            builder_.leave_out(params, "discovery is open, and shows each host only what it may use");
        }
        return true;
    }

    void add_referral(const Node& params) {
        if (const Node nqn = params["subnqn"]; nqn && nqn.raw() != spec::discovery_nqn) {
            return builder_.leave_out(params, "a referral can only name another discovery service");
        }
        builder_.leave_out_others(params, {"address", "subnqn"});
        builder_.add_referral(params.required("address"));
    }

    void set_config(const Node& params) {
        builder_.leave_out_others(
            params, {"dhchap_digests", "dhchap_dhgroups", "discovery_filter", "discovery_filters"});
        hash_ = strongest_unless_all<auth::Hash>(params["dhchap_digests"], 3);
        group_ = strongest_unless_all<auth::Group>(params["dhchap_dhgroups"], 6);
        std::vector<Node> filters = params["discovery_filters"].items();
        filters.push_back(params["discovery_filter"]);
        for (const Node& filter : filters) {
            if (filter.raw().find("address") != std::string_view::npos) discovery_ = DiscoveryScope::listener;
        }
    }

    void create_subsystem(const Node& params) {
        builder_.leave_out_others(params, {"nqn", "allow_any_host", "serial_number", "model_number",
                                           "min_cntlid", "max_cntlid", "ana_reporting"});
        builder_.config().subsystems.push_back(
            {.nqn = read_nqn(params.required("nqn")),
             .serial = read_ascii(unless_blank(params["serial_number"]), max_serial_bytes)
                           .value_or(std::string(20, '0')),
             .model = read_ascii(unless_blank(params["model_number"]), max_model_bytes)
                          .value_or("SPDK bdev Controller"),
             .allow_any_host = read_flag(params["allow_any_host"]),
             .controller_ids = read_controller_ids(params["min_cntlid"], params["max_cntlid"]),
             .origin = params.origin()});
    }

    void allow_any_host(Subsystem& subsystem, const Node& params) {
        subsystem.allow_any_host = read_flag(params.required("allow_any_host"));
    }

    std::optional<KeySource> key_file(const Node& node) const {
        const auto name = node.text();
        if (!name) return std::nullopt;
        if (const auto file = key_files_.find(*name); file != key_files_.end()) return KeyFile{file->second};
        node.fail(
            "no keyring_file_add_key call gives this key's file; add one, or the host would need no key");
        return std::nullopt;
    }

    void add_host(Subsystem& subsystem, const Node& params) {
        // An unknown key of a host is an error, because it may be an authentication setting.
        params.is_object_of({"nqn", "host", "tgt_name", "psk", "dhchap_key", "dhchap_ctrlr_key"});
        Host host{.nqn = read_nqn(params.required("host")),
                  .dhchap_key = key_file(params["dhchap_key"]),
                  .dhchap_ctrl_key = key_file(params["dhchap_ctrlr_key"]),
                  .origin = params.origin(),
                  // Before SPDK had a keyring, this was the key's path.
                  .tls_key = params["psk"].raw().starts_with('/') ? KeyFile{read_path(params["psk"])}
                                                                  : key_file(params["psk"])};
        if (host.dhchap_key) {
            host.dhchap_hash = hash_;
            host.dhchap_group = group_;
        }
        subsystem.hosts.push_back(std::move(host));
    }

    void add_namespace(Subsystem& subsystem, const Node& params) {
        const Node entry = params.required("namespace");
        if (!entry.is_object()) return;
        builder_.leave_out_others(params, {"nqn", "namespace", "no_auto_visible"});
        builder_.leave_out_others(entry, {"nsid", "bdev_name", "uuid", "nguid", "eui64", "anagrpid",
                                          "no_auto_visible", "ptpl_file"});
        Namespace space{.uuid = read_nonzero(entry["uuid"], parse_uuid),
                        .nguid = read_nonzero(entry["nguid"], parse_uuid),
                        .eui64 = read_nonzero(entry["eui64"], parse_eui64),
                        .origin = entry.origin()};
        space.nsid = entry["nsid"].integer(0, spec::max_nsid).value_or(0);
        if (!space.nsid) space.nsid = lowest_free_nsid(subsystem);
        disks_.fill_disk(space, entry.required("bdev_name"));
        if (!space.nguid) space.nguid = space.uuid;
        if (!space.uuid) entry.warn("no UUID is recorded; to keep the one that hosts know, use save_config");

        const uint64_t group = entry["anagrpid"].integer(0, UINT32_MAX).value_or(0);
        spdk_groups_[{subsystem.nqn, space.nsid}] = group ? group : space.nsid;
        if (group > spec::max_ana_group)
            builder_.leave_out(entry["anagrpid"], "too high a number; it joins group 1");
        if (group && group <= spec::max_ana_group) space.ana_group = group;

        if (read_flag(entry["no_auto_visible"]) || read_flag(params["no_auto_visible"]))
            space.hosts.emplace();
        if (entry["ptpl_file"]) check_reservations(entry["ptpl_file"]);
        subsystem.namespaces.push_back(std::move(space));
    }

    static uint32_t lowest_free_nsid(const Subsystem& subsystem) {
        std::vector<bool> taken(subsystem.namespaces.size() + 2);
        for (const Namespace& space : subsystem.namespaces) {
            if (space.nsid < taken.size()) taken[space.nsid] = true;
        }
        return std::find(taken.begin() + 1, taken.end(), false) - taken.begin();
    }

    /// Dropping a reservation would let a fenced host write again.
    void check_reservations(const Node& file) {
        const std::string path = file.text().value_or("");
        const auto facts = builder_.options().inspect(path);
        builder_.leave_out(file, "the registrations in this file; hosts must register again");
        if (!facts || facts->type != NamespaceType::file) {
            return file.warn("it is not on this machine; make sure that no host is fenced by a reservation");
        }
        try {
            const Source state = read_source(path);
            if (trimmed(state.text).empty()) return;
            const Json json = parse_json(state.text);
            const Json* const type = find_by(json.children, &Json::key, "rtype");
            if (type && type->text != "0") throw Error("it holds a reservation");
        } catch (const Error& error) {
            file.fail(fmt::format(R"({}; release any reservation, or remove "ptpl_file" to do without)",
                                  error.what()));
        }
    }

    void add_namespace_host(Subsystem& subsystem, const Node& params) {
        const uint64_t nsid = params.required("nsid").integer(1, spec::max_nsid).value_or(0);
        Namespace* const space = find_by(subsystem.namespaces, &Namespace::nsid, nsid);
        if (!space || !space->hosts) return params.fail("expected a namespace with no_auto_visible");
        space->hosts->push_back({read_nqn(params.required("host"))});
    }

    Listener* listen(const Node& params) {
        const auto endpoint = builder_.endpoint(params.required("listen_address"));
        if (!endpoint) return nullptr;
        builder_.leave_out_others(params,
                                  {"nqn", "listen_address", "secure_channel", "sock_impl", "ana_state"});
        Listener& listener = builder_.listener(*endpoint, params.origin());
        const bool secure = read_flag(params["secure_channel"]);
        if (endpoint->is_tcp()) {
            if (secure || params["sock_impl"].raw() == "ssl") listener.tls = Tls::required;
        } else if (secure) {
            params["secure_channel"].fail("there is no secure channel over RDMA; remove this to do without");
        }
        return &listener;
    }

    void add_listener(Subsystem& subsystem, const Node& params) {
        const Listener* const listener = listen(params);
        if (!listener) return;
        serve_on(subsystem, *listener);
        if (params["ana_state"]) set_ana_state(subsystem, params);
    }

    void set_ana_state(Subsystem& subsystem, const Node& params) {
        const auto endpoint = builder_.endpoint(params.required("listen_address"));
        const auto state = params.required("ana_state").keyword<AnaState>();
        if (!endpoint || !state) return;
        const uint64_t group = params["anagrpid"].integer(0, UINT32_MAX).value_or(0);
        auto& states = spdk_states_[{subsystem.nqn, endpoint->text()}];
        if (!group) states.clear();
        states[group] = *state;
    }

    /// SPDK keeps a state for each subsystem on a listener, and we for the listener as a whole.
    void apply_ana_states(const Subsystem& subsystem) {
        for (Listener& listener : builder_.config().listeners) {
            if (!subsystem.listeners || !subsystem.is_served_on(listener)) continue;
            const auto& states = spdk_states_[{subsystem.nqn, listener.name}];
            for (const Namespace& space : subsystem.namespaces) {
                auto found = states.find(spdk_groups_[{subsystem.nqn, space.nsid}]);
                if (found == states.end()) found = states.find(0);
                const AnaState state = found == states.end() ? AnaState::optimized : found->second;
                if (chosen_states_.try_emplace({listener.name, space.ana_group}, state).first->second !=
                    state) {
                    builder_.fail(
                        space.origin,
                        fmt::format(R"(ANA group {} has two states on {}; give this another "anagrpid")",
                                    space.ana_group, listener.name));
                }
                if (state != AnaState::optimized) listener.ana[space.ana_group] = state;
            }
        }
    }

    ImportBuilder& builder_;
    SpdkDisks disks_;
    std::map<std::string, std::string> key_files_;
    std::optional<auth::Hash> hash_;
    std::optional<auth::Group> group_;
    DiscoveryScope discovery_ = DiscoveryScope::all;

    /// By subsystem and NSID.
    std::map<std::pair<std::string, uint32_t>, uint64_t> spdk_groups_;

    /// By subsystem and listener, then by SPDK's group; 0 stands for all others.
    std::map<std::pair<std::string, std::string>, std::map<uint64_t, AnaState>> spdk_states_;

    /// By listener and our group.
    std::map<std::pair<std::string, uint32_t>, AnaState> chosen_states_;
};

}  // namespace

void import_spdk(const Node& root, ImportBuilder& builder) {
    SpdkImport(builder).run(root);
}

}  // namespace nvmeofd::config
