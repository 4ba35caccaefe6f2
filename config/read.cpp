#include "config/read.hpp"

#include <fmt/core.h>

#include "config/gateways.hpp"
#include "config/lookup.hpp"
#include "config/spelling.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

constexpr size_t max_name_bytes = 128;
constexpr unsigned max_cpu = 1023;
constexpr uint64_t least_buffer_memory = 16 * MiB;

enum class Need { never, may, must };

/// The keys that depend on a namespace's type.
struct TypeRule {
    NamespaceType type;
    Need path;
    Need size;
};

constexpr std::array type_rules{
    TypeRule{NamespaceType::block, Need::must, Need::never},
    TypeRule{NamespaceType::file, Need::must, Need::may},
    TypeRule{NamespaceType::ram, Need::never, Need::must},
    TypeRule{NamespaceType::null, Need::never, Need::must},
    TypeRule{NamespaceType::rbd, Need::never, Need::never},
};

template <class Field, class Value>
void assign(Field& field, const std::optional<Value>& value) {
    if (value) field = static_cast<Field>(*value);
}

template <class Read>
auto read_list(const Node& list, Read read) {
    std::vector<decltype(read(list))> entries;
    for (const Node& item : list.items()) entries.push_back(read(item));
    return entries;
}

std::optional<uint64_t> read_size(const Node& node, uint64_t least) {
    return node.parsed([&](std::string_view text) {
        const uint64_t bytes = parse_size(text);
        if (bytes < least) throw Error(fmt::format("expected at least {}", format_bytes(least)));
        return bytes;
    });
}

std::optional<std::string> read_ascii(const Node& node, size_t max_bytes) {
    auto text = node.text(max_bytes);
    if (text && std::ranges::any_of(*text, [](char byte) { return byte & 0x80; })) {
        node.fail("expected ASCII characters only");
    }
    return text;
}

Endpoint read_endpoint(const Node& entry) {
    Endpoint endpoint;
    assign(endpoint.address, entry.required("address").parsed(parse_address));
    endpoint.port = entry["port"] ? entry["port"].integer(1, UINT16_MAX).value_or(0) : default_port;
    return endpoint;
}

std::map<uint32_t, AnaState> read_ana(const Node& object) {
    std::map<uint32_t, AnaState> states;
    for (const Node& entry : object.members()) {
        const uint64_t group = whole_number(entry.key()).value_or(0);
        const AnaState state = entry.keyword<AnaState>().value_or(AnaState::optimized);
        if (group < 1 || group > max_ana_group) {
            entry.fail(fmt::format("expected the key to be an ANA group from 1 to {}", max_ana_group));
        } else if (!states.emplace(group, state).second) {
            entry.fail("repeated group; give it once");
        }
    }
    return states;
}

Listener read_listener(const Node& entry) {
    Listener listener{.origin = entry.origin()};
    if (!entry.is_object_of({"name", "address", "port", "ana", "gateway"})) return listener;
    listener.endpoint = read_endpoint(entry);
    if (!listener.endpoint.address.empty() && listener.endpoint.port)
        listener.name = listener.endpoint.text();
    if (entry["name"]) listener.name = entry["name"].text(max_name_bytes).value_or("");
    listener.ana = read_ana(entry["ana"]);
    assign(listener.gateway, entry["gateway"].integer(1, max_gateways));
    return listener;
}

std::vector<Endpoint> read_referrals(const Node& list) {
    std::vector<Endpoint> referrals;
    for (const Node& entry : list.items()) {
        if (!entry.is_object_of({"address", "port"})) continue;
        const Endpoint referral = read_endpoint(entry);
        if (referral.address.empty()) continue;
        if (referral.is_wildcard()) entry["address"].fail("expected an address that a host can connect to");
        if (contains(referrals, referral)) entry.fail(fmt::format("{} is listed twice", referral.text()));
        referrals.push_back(referral);
    }
    return referrals;
}

std::optional<KeySource> read_key(const Node& node) {
    if (!node.is(Json::Kind::object)) return node.parsed(auth::Key::parse);
    node.is_object_of({"file", "credential"});
    if (static_cast<bool>(node["file"]) == static_cast<bool>(node["credential"])) {
        node.fail(R"(expected either "file" or "credential")");
        return std::nullopt;
    }
    if (node["file"]) return KeyFile{read_path(node["file"])};
    const std::string name = node["credential"].text(255).value_or("");
    if (name == "." || name == ".." || name.find('/') != std::string::npos) {
        node["credential"].fail("expected the name of a systemd credential, not a path");
    }
    return KeyCredential{name};
}

Host read_host(const Node& entry) {
    Host host{.origin = entry.origin()};
    if (!entry.is_object_of({"nqn", "dhchap_key", "dhchap_ctrl_key", "dhchap_hash", "dhchap_group"})) {
        return host;
    }
    host.nqn = read_nqn(entry.required("nqn"));
    host.dhchap_key = read_key(entry["dhchap_key"]);
    host.dhchap_ctrl_key = read_key(entry["dhchap_ctrl_key"]);
    host.dhchap_hash = entry["dhchap_hash"].keyword<auth::Hash>();
    const Node group = entry["dhchap_group"];
    host.dhchap_group = group.is(Json::Kind::null) ? auth::Group::null : group.keyword<auth::Group>();

    for (const char* const key : {"dhchap_ctrl_key", "dhchap_hash", "dhchap_group"}) {
        if (entry[key] && !entry["dhchap_key"]) {
            entry[key].fail(R"(needs "dhchap_key", without which the host is not authenticated)");
        }
    }
    if (host.dhchap_key && host.dhchap_key == host.dhchap_ctrl_key) {
        entry["dhchap_ctrl_key"].warn("it is the host's own key; generate another for the controller");
    }
    return host;
}

NamespaceHost read_namespace_host(const Node& entry) {
    if (!entry.is_object_of({"nqn", "read_only"})) return {};
    return {read_nqn(entry.required("nqn")), entry["read_only"].boolean().value_or(false)};
}

uint64_t parse_bandwidth(std::string_view text) {
    text = trimmed(text);
    if (text.ends_with("/s")) text.remove_suffix(2);
    for (const std::string_view bits : {"Kb", "Mb", "Gb", "Tb"}) {
        if (text.ends_with(bits)) throw Error(R"(expected bytes per second, such as "100MiB", not bits)");
    }
    const uint64_t bytes = parse_size(text);
    if (bytes < 4 * KiB) throw Error("expected at least 4 KiB per second; leave it out for no limit");
    return bytes;
}

Qos read_qos(const Node& object) {
    if (!object.is_object_of({"iops", "bandwidth"})) return {};
    return {object["iops"].integer(1, max_iops).value_or(0),
            object["bandwidth"].parsed(parse_bandwidth).value_or(0)};
}

template <class Identifier>
std::optional<Identifier> read_identifier(const Node& node, Identifier (*parse)(std::string_view)) {
    const auto identifier = node.parsed(parse);
    if (identifier != Identifier{}) return identifier;
    node.fail("all zeroes is no identifier; leave the key out");
    return std::nullopt;
}

void check_need(const Node& entry, std::string_view key, Need need, NamespaceType type) {
    if (need == Need::must && !entry[key]) {
        entry.fail(fmt::format(R"("{}" is missing; a {} namespace needs it)", key, keyword(type)));
    }
    if (need == Need::never && entry[key]) {
        entry[key].fail(fmt::format(R"(a {} namespace takes no "{}")", keyword(type), key));
    }
}

void read_disk(const Node& entry, Namespace& space) {
    if (const auto type = entry.required("type").keyword<NamespaceType>()) {
        space.type = *type;
        const TypeRule& rule = *find_by(type_rules, &TypeRule::type, *type);
        check_need(entry, "path", rule.path, *type);
        check_need(entry, "size", rule.size, *type);
        space.image = read_image(entry, *type);
    }
    space.path = read_path(entry["path"]);
    space.block_size = read_block_size(entry["block_size"]);
    const uint32_t block = space.block_size.value_or(512);
    space.size = read_size(entry["size"], block);
    if (space.size && *space.size % block) {
        entry["size"].warn(fmt::format("it is no multiple of {} bytes; hosts see whole blocks only", block));
    }
}

Namespace read_namespace(const Node& entry) {
    Namespace space{.origin = entry.origin()};
    if (!entry.is_object_of({"nsid", "type", "path", "size", "uuid", "nguid", "eui64", "block_size",
                             "read_only", "ana_group", "reservations", "hosts", "qos", "pool",
                             "rados_namespace", "image", "snapshot", "user", "ceph_config"})) {
        return space;
    }
    assign(space.nsid, entry.required("nsid").integer(1, max_nsid));
    read_disk(entry, space);
    space.uuid = read_identifier(entry["uuid"], parse_uuid);
    space.nguid = read_identifier(entry["nguid"], parse_uuid);
    space.eui64 = read_identifier(entry["eui64"], parse_eui64);
    assign(space.read_only, entry["read_only"].boolean());
    assign(space.ana_group, entry["ana_group"].integer(1, max_ana_group));
    assign(space.reservations, entry["reservations"].boolean());
    if (entry["hosts"]) space.hosts = read_list(entry["hosts"], read_namespace_host);
    space.qos = read_qos(entry["qos"]);
    return space;
}

Subsystem read_subsystem(const Node& entry) {
    Subsystem subsystem{.origin = entry.origin()};
    if (!entry.is_object_of({"nqn", "serial", "model", "hosts", "allow_any_host", "listeners",
                             "controller_ids", "max_io_queues", "namespaces"})) {
        return subsystem;
    }
    subsystem.nqn = read_nqn(entry.required("nqn"));
    subsystem.serial = read_serial(entry["serial"]);
    subsystem.model = read_model(entry["model"]);
    subsystem.hosts = read_list(entry["hosts"], read_host);
    assign(subsystem.allow_any_host, entry["allow_any_host"].boolean());
    if (entry["listeners"]) {
        subsystem.listeners = read_list(
            entry["listeners"], [](const Node& name) { return name.text(max_name_bytes).value_or(""); });
    }
    if (const Node ids = entry["controller_ids"]; ids.is_object_of({"min", "max"})) {
        subsystem.controller_ids = read_controller_ids(ids["min"], ids["max"]);
    }
    assign(subsystem.max_io_queues, entry["max_io_queues"].integer(1, most_io_queues));
    subsystem.namespaces = read_list(entry["namespaces"], read_namespace);
    return subsystem;
}

bool declares_subsystem(const Node& entry) {
    return entry.is(Json::Kind::object) && std::ranges::any_of(entry.members(), [](const Node& member) {
               return member.key() != "nqn" && member.key() != "hosts" && member.key() != "namespaces";
           });
}

Pollers read_pollers(const Node& object) {
    Pollers pollers;
    if (!object.is_object_of({"cpus", "buffer_memory", "spin_microseconds"})) return pollers;
    for (const Node& item : object["cpus"].items()) {
        const auto cpu = item.integer(0, max_cpu);
        if (!cpu) continue;
        if (contains(pollers.cpus, *cpu)) item.fail(fmt::format("CPU {} is listed twice", *cpu));
        pollers.cpus.push_back(*cpu);
    }
    assign(pollers.buffer_memory, read_size(object["buffer_memory"], least_buffer_memory));
    assign(pollers.spin_microseconds, object["spin_microseconds"].integer(0, 1'000'000));
    return pollers;
}

void read_settings(const Node& root, Config& config) {
    config.referrals = read_referrals(root["referrals"]);
    config.gateway = read_gateway(root["gateway"]);
    config.pollers = read_pollers(root["pollers"]);
    if (const Node rdma = root["rdma"]; rdma.is_object_of({"provider", "max_connections"})) {
        assign(config.rdma.provider, rdma["provider"].keyword<Provider>());
        assign(config.rdma.max_connections, rdma["max_connections"].integer(2, 1'000'000));
    }
    if (const Node metrics = root["metrics"]; metrics.is_object_of({"address", "port"})) {
        Endpoint& endpoint = config.metrics.emplace(Endpoint{"127.0.0.1", default_metrics_port});
        assign(endpoint.address, metrics["address"].parsed(parse_address));
        assign(endpoint.port, metrics["port"].integer(1, UINT16_MAX));
    }
    assign(config.log_level, root["log_level"].keyword<log::Level>());
}

}  // namespace

std::string read_nqn(const Node& node) {
    const auto nqn = node.text();
    const auto well_formed = nqn ? node.parsed(check_nqn) : std::nullopt;
    if (!nqn || !well_formed) return {};
    if (!*well_formed) {
        node.warn("this NQN is not of the form nqn.YYYY-MM.reverse.domain:name; some hosts may refuse it");
    }
    return *nqn;
}

std::string read_path(const Node& node) {
    std::string path = node.text().value_or("");
    if (path.empty() || (path.starts_with('/') && !path.ends_with('/') && !path.ends_with(' '))) return path;
    node.fail("expected an absolute path, with no slash or space at its end");
    return {};
}

std::optional<std::string> read_serial(const Node& node) {
    return read_ascii(node, 20);
}

std::optional<std::string> read_model(const Node& node) {
    return read_ascii(node, 40);
}

std::optional<uint32_t> read_block_size(const Node& node) {
    const auto bytes = node.parsed(parse_size);
    if (!bytes) return std::nullopt;
    if (*bytes == 512 || *bytes == 4096) return static_cast<uint32_t>(*bytes);
    node.fail("expected 512 or 4096");
    return std::nullopt;
}

ControllerIds read_controller_ids(const Node& min, const Node& max) {
    ControllerIds ids;
    assign(ids.min, min.integer(1, max_controller_id));
    assign(ids.max, max.integer(ids.min, max_controller_id));
    return ids;
}

Document read_document(const Node& root, FileRole role) {
    Document document;
    const Node version = root["version"];
    if (version && whole_number(trimmed(version.raw())) != format_version) {
        version.fail(fmt::format("expected {}, the only format that this nvmeofd reads", format_version));
    }
    if (!root.is_object_of({"$schema", "version", "listeners", "referrals", "subsystems", "pollers", "rdma",
                            "metrics", "log_level", "gateway"})) {
        return document;
    }
    root["$schema"].text();
    document.config.listeners = read_list(root["listeners"], read_listener);
    for (const Node& entry : root["subsystems"].items()) {
        document.config.subsystems.push_back(read_subsystem(entry));
        document.declares.push_back(role == FileRole::main || declares_subsystem(entry));
    }
    if (role == FileRole::main) {
        read_settings(root, document.config);
        return document;
    }
    for (const char* const key : {"referrals", "pollers", "rdma", "metrics", "log_level", "gateway"}) {
        if (root[key])
            root[key].fail("this belongs in the main file; a drop-in adds listeners and subsystems");
    }
    return document;
}

}  // namespace nvmeofd::config
