#include "config/read.hpp"

#include <fmt/format.h>

#include "config/fields.hpp"
#include "config/spelling.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

enum class Presence { forbidden, optional, required };

/// The keys that depend on a namespace's type.
struct TypeRule {
    NamespaceType type;
    Presence path;
    Presence size;
    unsigned own_keys = 0;  ///< the flag of the keys that only this type takes
};

constexpr std::array type_rules{
    TypeRule{NamespaceType::block, Presence::required, Presence::forbidden},
    TypeRule{NamespaceType::file, Presence::required, Presence::optional},
    TypeRule{NamespaceType::ram, Presence::forbidden, Presence::required},
    TypeRule{NamespaceType::null, Presence::forbidden, Presence::required},
    TypeRule{NamespaceType::rbd, Presence::forbidden, Presence::forbidden, rbd_only},
    TypeRule{NamespaceType::nvme, Presence::forbidden, Presence::forbidden, nvme_only},
};

/// A key that only one type of pool takes.
struct PoolKey {
    std::string_view key;
    PoolType type;
    Presence presence = Presence::required;
};

constexpr std::array pool_keys{
    PoolKey{"path", PoolType::directory},
    PoolKey{"volume_group", PoolType::lvm_thin},
    PoolKey{"thin_pool", PoolType::lvm_thin},
    PoolKey{"pool", PoolType::rbd},
    PoolKey{"rados_namespace", PoolType::rbd, Presence::optional},
    PoolKey{"user", PoolType::rbd, Presence::optional},
    PoolKey{"ceph_config", PoolType::rbd, Presence::optional},
};

template <class Type>
void check_presence(const Node& entry, std::string_view key, Presence presence, Type type) {
    const char* const noun = std::is_same_v<Type, PoolType> ? "pool" : "namespace";
    if (presence == Presence::required && !entry[key]) {
        entry.fail(fmt::format(R"("{}" is missing; a {} {} needs it)", key, keyword(type), noun));
    }
    if (presence == Presence::forbidden && entry[key]) {
        entry[key].fail(fmt::format(R"(a {} {} takes no "{}")", keyword(type), noun, key));
    }
}

void check_type(const Node& entry, Namespace& space) {
    const TypeRule& rule = *find_by(type_rules, &TypeRule::type, space.type);
    check_presence(entry, "path", rule.path, space.type);
    check_presence(entry, "size", rule.size, space.type);
    if (space.type == NamespaceType::rbd) {
        entry.required("pool");
        entry.required("image");
    }
    if (space.type == NamespaceType::nvme) entry.required("pci_address");
    for (const Field<Namespace>& field : namespace_table.fields) {
        if (field.has(rule.own_keys)) {
            field.read(entry, space);
        } else if (field.has(rbd_only | nvme_only)) {
            check_presence(entry, field.key, Presence::forbidden, space.type);
        }
    }
}

bool declares_subsystem(const Node& entry) {
    return entry.is(Json::Kind::object) && std::ranges::any_of(entry.members(), [](const Node& member) {
               return member.key() != "nqn" && member.key() != "hosts" && member.key() != "namespaces";
           });
}

}  // namespace

void check_listener(const Node& entry, Listener& listener) {
    const Endpoint& endpoint = listener.endpoint;
    for (const char* const key : {"tls", "discovery_port"}) {
        if (entry[key] && !endpoint.is_tcp()) entry[key].fail(R"(needs "transport": "tcp")");
    }
    if (!entry["name"] && !endpoint.address.empty() && endpoint.port) listener.name = endpoint.text();
}

void check_referral(const Node& entry, Endpoint& referral) {
    if (referral.is_wildcard()) entry["address"].fail("expected an address that a host can connect to");
}

void check_host(const Node& entry, Host& host) {
    for (const char* const key : {"dhchap_ctrl_key", "dhchap_hash", "dhchap_group"}) {
        if (entry[key] && !entry["dhchap_key"]) {
            entry[key].fail(R"(needs "dhchap_key", without which the host is not authenticated)");
        }
    }
    if (entry["tls_derivation"] && !entry["tls_key"]) entry["tls_derivation"].fail(R"(needs "tls_key")");
    if (host.dhchap_key && host.dhchap_key == host.dhchap_ctrl_key) {
        entry["dhchap_ctrl_key"].warn("it is the host's own key; generate another for the controller");
    }
}

void check_namespace(const Node& entry, Namespace& space) {
    // A wrong or missing type leaves the default, whose rules do not apply.
    if (folded(entry["type"].raw()) == folded(keyword(space.type))) check_type(entry, space);
    const uint32_t block = space.block_size.value_or(512);
    space.size = at_least(entry["size"], space.size, block);
    if (space.size && *space.size % block) {
        entry["size"].warn(fmt::format("it is no multiple of {} bytes; hosts see whole blocks only", block));
    }
}

void check_pool(const Node& entry, Pool& pool) {
    if (folded(entry["type"].raw()) != folded(keyword(pool.type))) return;
    for (const auto& [key, type, presence] : pool_keys)
        check_presence(entry, key, type == pool.type ? presence : Presence::forbidden, pool.type);
}

std::optional<uint64_t> at_least(const Node& node, std::optional<uint64_t> bytes, uint64_t least) {
    if (!bytes || *bytes >= least) return bytes;
    node.fail(fmt::format("expected at least {}", format_bytes(least)));
    return std::nullopt;
}

std::string read_nqn(const Node& node) {
    const auto nqn = node.text();
    const auto warning = nqn ? node.parsed(nqn_warning) : std::nullopt;
    if (!nqn || !warning) return {};
    if (!warning->empty()) node.warn(*warning);
    return *nqn;
}

std::string read_path(const Node& node) {
    std::string path = node.text().value_or("");
    if (path.empty() || (path.starts_with('/') && !path.ends_with('/') && !path.ends_with(' '))) return path;
    node.fail("expected an absolute path, with no slash or space at its end");
    return {};
}

std::string read_folder(const Node& node) {
    std::string path = node.text().value_or("");
    while (path.size() > 1 && path.ends_with('/')) path.pop_back();
    if (path.empty() || (path.starts_with('/') && !path.ends_with(' '))) return path;
    node.fail("expected an absolute path, with no space at its end");
    return {};
}

std::optional<std::string> read_ascii(const Node& node, size_t max_bytes) {
    auto text = node.text(max_bytes);
    if (text && std::ranges::any_of(*text, [](char byte) { return byte & 0x80; })) {
        node.fail("expected ASCII characters only");
    }
    return text;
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
    ids.min = min.integer(1, spec::max_controller_id).value_or(ids.min);
    ids.max = max.integer(ids.min, spec::max_controller_id).value_or(ids.max);
    return ids;
}

Document read_document(const Node& root, FileRole role) {
    Document document;
    const Node version = root["version"];
    if (version && whole_number(trimmed(version.raw())) != format_version) {
        version.fail(fmt::format("expected {}, the only format that this nvmeofd reads", format_version));
    }
    if (!config_table.check_keys(root)) return document;
    root["$schema"].text();
    for (const Field<Config>& field : config_table.fields) {
        if (role == FileRole::main || field.has(in_drop_in)) {
            field.read(root, document.config);
        } else if (const Node misplaced = root[field.key]) {
            misplaced.fail(
                "this belongs in the main file; a drop-in adds listeners and subsystems, and denies hosts");
        }
    }
    // items() would report a wrong list for the second time.
    if (document.config.subsystems.empty()) return document;
    for (const Node& entry : root["subsystems"].items())
        document.declares.push_back(role == FileRole::main || declares_subsystem(entry));
    return document;
}

}  // namespace nvmeofd::config
