#include <fmt/core.h>

#include "config/lookup.hpp"
#include "config/read.hpp"
#include "config/spdk_disks.hpp"
#include "config/spelling.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

/// Our one choice from SPDK's list of those allowed; nothing when it allows all `total`.
template <class Enum>
std::optional<Enum> strongest_unless_all(const Node& list, size_t total) {
    std::set<Enum> allowed;
    for (const Node& item : list.items()) {
        if (const auto value = item.keyword<Enum>()) allowed.insert(*value);
    }
    if (allowed.empty() || allowed.size() == total) return std::nullopt;
    return *allowed.rbegin();
}

/// Replays the calls of a saved configuration, in order.
class SpdkImport {
public:
    explicit SpdkImport(ImportBuilder& builder) : builder_(builder), disks_(builder) {}

    void run(const Node& root) {
        walk(root);
        disks_.list_unused();
        for (const Subsystem& subsystem : builder_.config().subsystems) apply_ana_states(subsystem);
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
            call(*method, node);
        }
    }

    void call(const std::string& method, const Node& node) {
        const Node parameters = unless_blank(node["params"]);
        if (disks_.take_call(method, parameters) || call_on_subsystem(method, parameters)) return;
        if (method == "nvmf_create_subsystem") {
            create_subsystem(parameters);
        } else if (method == "keyring_file_add_key") {
            key_files_[parameters.required("name").text().value_or("")] =
                read_path(parameters.required("path"));
        } else if (method == "nvmf_discovery_add_referral") {
            builder_.leave_out_others(parameters, {"address"});
            builder_.add_referral(parameters.required("address"));
        } else if (method == "nvmf_set_config") {
            builder_.leave_out_others(parameters, {"dhchap_digests", "dhchap_dhgroups"});
            hash_ = strongest_unless_all<auth::Hash>(parameters["dhchap_digests"], 3);
            group_ = strongest_unless_all<auth::Group>(parameters["dhchap_dhgroups"], 6);
        } else if (method.find("nvmf") == std::string::npos || method.starts_with("nvmf_set_") ||
                   method.starts_with("set_nvmf_") || method == "nvmf_create_transport") {
            builder_.leave_out(node, fmt::format("the call {}", quote(method)));
        } else {
            node.fail(
                fmt::format("the call {} is unknown and may restrict access; import what save_config writes",
                            quote(method)));
        }
    }

    bool call_on_subsystem(std::string_view method, const Node& parameters) {
        static const std::map<std::string_view, Handler> handlers{
            {"nvmf_subsystem_add_host", &SpdkImport::add_host},
            {"nvmf_subsystem_allow_any_host", &SpdkImport::allow_any_host},
            {"nvmf_subsystem_add_ns", &SpdkImport::add_namespace},
            {"nvmf_ns_add_host", &SpdkImport::unmask},
            {"nvmf_subsystem_add_listener", &SpdkImport::add_listener},
            {"nvmf_subsystem_listener_set_ana_state", &SpdkImport::set_ana_state}};
        const auto handler = handlers.find(method);
        if (handler == handlers.end()) return false;
        const Node nqn = parameters["nqn"];
        if (Subsystem* const subsystem = find_by(builder_.config().subsystems, &Subsystem::nqn, nqn.raw())) {
            (this->*handler->second)(*subsystem, parameters);
        } else if (nqn.raw() != discovery_nqn && nqn.raw() != "discovery") {
            nqn.fail("expected the NQN of a subsystem that an earlier call creates");
        } else if (method == "nvmf_subsystem_add_listener") {
            listen(parameters);
        } else {
            builder_.leave_out(parameters, "discovery is open, and shows each host only what it may use");
        }
        return true;
    }

    void create_subsystem(const Node& parameters) {
        builder_.leave_out_others(parameters, {"nqn", "allow_any_host", "serial_number", "model_number",
                                               "min_cntlid", "max_cntlid", "ana_reporting"});
        builder_.config().subsystems.push_back(
            {.nqn = read_nqn(parameters.required("nqn")),
             .serial = read_serial(unless_blank(parameters["serial_number"])).value_or(std::string(20, '0')),
             .model = read_model(unless_blank(parameters["model_number"])).value_or("SPDK bdev Controller"),
             .allow_any_host = read_flag(parameters["allow_any_host"]),
             .controller_ids = read_controller_ids(parameters["min_cntlid"], parameters["max_cntlid"]),
             .origin = parameters.origin()});
    }

    void allow_any_host(Subsystem& subsystem, const Node& parameters) {
        subsystem.allow_any_host = read_flag(parameters.required("allow_any_host"));
    }

    std::optional<KeySource> key_file(const Node& node) const {
        const auto name = node.text();
        if (!name) return std::nullopt;
        if (const auto file = key_files_.find(*name); file != key_files_.end()) return KeyFile{file->second};
        node.fail(
            "no keyring_file_add_key call gives this key's file; add one, or the host would need no key");
        return std::nullopt;
    }

    void add_host(Subsystem& subsystem, const Node& parameters) {
        // What we do not understand about a host may be what keeps others from posing as it.
        parameters.is_object_of({"nqn", "host", "tgt_name", "psk", "dhchap_key", "dhchap_ctrlr_key"});
        if (parameters["psk"]) builder_.leave_out(parameters["psk"], "TLS keys apply to TCP only");
        Host host{.nqn = read_nqn(parameters.required("host")),
                  .dhchap_key = key_file(parameters["dhchap_key"]),
                  .dhchap_ctrl_key = key_file(parameters["dhchap_ctrlr_key"]),
                  .origin = parameters.origin()};
        if (host.dhchap_key) {
            host.dhchap_hash = hash_;
            host.dhchap_group = group_;
        }
        subsystem.hosts.push_back(std::move(host));
    }

    void add_namespace(Subsystem& subsystem, const Node& parameters) {
        const Node entry = parameters.required("namespace");
        if (!entry.is_object()) return;
        builder_.leave_out_others(parameters, {"nqn", "namespace", "no_auto_visible"});
        builder_.leave_out_others(entry, {"nsid", "bdev_name", "uuid", "nguid", "eui64", "anagrpid",
                                          "no_auto_visible", "ptpl_file"});
        Namespace space{.uuid = read_nonzero(entry["uuid"], parse_uuid),
                        .nguid = read_nonzero(entry["nguid"], parse_uuid),
                        .eui64 = read_nonzero(entry["eui64"], parse_eui64),
                        .origin = entry.origin()};
        space.nsid = entry["nsid"].integer(0, max_nsid).value_or(0);
        if (!space.nsid) space.nsid = lowest_free_nsid(subsystem);
        disks_.back(space, entry.required("bdev_name"));
        if (!space.nguid) space.nguid = space.uuid;
        if (!space.uuid) entry.warn("no UUID is recorded; to keep the one that hosts know, use save_config");

        const uint64_t group = entry["anagrpid"].integer(0, UINT32_MAX).value_or(0);
        spdk_groups_[{subsystem.nqn, space.nsid}] = group ? group : space.nsid;
        if (group > max_ana_group)
            builder_.leave_out(entry["anagrpid"], "too high a number; it joins group 1");
        if (group && group <= max_ana_group) space.ana_group = group;

        if (read_flag(entry["no_auto_visible"]) || read_flag(parameters["no_auto_visible"]))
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

    void unmask(Subsystem& subsystem, const Node& parameters) {
        const uint64_t nsid = parameters.required("nsid").integer(1, max_nsid).value_or(0);
        Namespace* const space = find_by(subsystem.namespaces, &Namespace::nsid, nsid);
        if (!space || !space->hosts) return parameters.fail("expected a namespace with no_auto_visible");
        space->hosts->push_back({read_nqn(parameters.required("host"))});
    }

    Listener* listen(const Node& parameters) {
        const auto endpoint = builder_.endpoint(parameters.required("listen_address"));
        if (!endpoint) return nullptr;
        builder_.leave_out_others(parameters, {"nqn", "listen_address", "secure_channel", "ana_state"});
        if (read_flag(parameters["secure_channel"])) {
            parameters["secure_channel"].fail(
                "there is no secure channel over RDMA; remove this to do without");
        }
        return &builder_.listener(*endpoint, parameters.origin());
    }

    void add_listener(Subsystem& subsystem, const Node& parameters) {
        const Listener* const listener = listen(parameters);
        if (!listener) return;
        serve_on(subsystem, *listener);
        if (parameters["ana_state"]) set_ana_state(subsystem, parameters);
    }

    void set_ana_state(Subsystem& subsystem, const Node& parameters) {
        const auto endpoint = builder_.endpoint(parameters.required("listen_address"));
        const auto state = parameters.required("ana_state").keyword<AnaState>();
        if (!endpoint || !state) return;
        const uint64_t group = parameters["anagrpid"].integer(0, UINT32_MAX).value_or(0);
        auto& states = spdk_states_[{subsystem.nqn, endpoint->text()}];
        if (!group) states.clear();
        states[group] = *state;
    }

    /// SPDK keeps a state for each subsystem on a listener, and we for the listener as a whole.
    void apply_ana_states(const Subsystem& subsystem) {
        for (Listener& listener : builder_.config().listeners) {
            if (!subsystem.listeners || !subsystem.is_served_on(listener.name)) continue;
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
