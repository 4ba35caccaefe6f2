#include "config/serialize.hpp"

#include <nlohmann/json.hpp>

#include "config/values.hpp"
#include "core/error.hpp"

namespace nvmeofd::config {
namespace {

class Serializer {
public:
    using Output = nlohmann::ordered_json;

    explicit Serializer(Secrets secrets) : secrets_(secrets) {}

    Output write(const Config& config) const {
        Output out{{"version", format_version}};
        put(out, "gateway", config.gateway);
        put(out, "listeners", config.listeners);
        for (const Listener& peer : config.peer_listeners) out["listeners"].push_back(write(peer));
        put(out, "referrals", config.referrals);
        put(out, "subsystems", config.subsystems);
        put(out, "pollers", config.pollers);
        put(out, "rdma", config.rdma);
        put(out, "metrics", config.metrics);
        put(out, "log_level", config.log_level, Config{}.log_level);
        return out;
    }

private:
    template <class Value>
    void put(Output& object, const char* key, const Value& value, const Value& usual = {}) const {
        if (value != usual) object[key] = write(value);
    }

    template <class Value>
    void put(Output& object, const char* key, const std::optional<Value>& value) const {
        if (value) object[key] = write(*value);
    }

    template <class Scalar>
    Output write(const Scalar& value) const {
        if constexpr (std::is_enum_v<Scalar>) {
            return keyword(value);
        } else {
            return value;
        }
    }

    template <class Entry>
    Output write(const std::vector<Entry>& entries) const {
        Output out = Output::array();
        for (const Entry& entry : entries) out.push_back(write(entry));
        return out;
    }

    Output write(const Endpoint& endpoint) const {
        return {{"address", endpoint.address}, {"port", endpoint.port}};
    }

    Output write(const Listener& listener) const {
        Output out = Output::object();
        put(out, "name", listener.name, listener.endpoint.text());
        out.update(write(listener.endpoint));
        put(out, "gateway", listener.gateway);
        for (const auto& [group, state] : listener.ana) out["ana"][std::to_string(group)] = keyword(state);
        return out;
    }

    Output write(const KeySource& source) const {
        if (const auto* const file = std::get_if<KeyFile>(&source)) return {{"file", file->path}};
        if (const auto* const named = std::get_if<KeyCredential>(&source))
            return {{"credential", named->name}};
        return secrets_ == Secrets::reveal ? std::get<auth::Key>(source).reveal() : "(redacted)";
    }

    Output write(const Host& host) const {
        Output out{{"nqn", host.nqn}};
        put(out, "dhchap_key", host.dhchap_key);
        put(out, "dhchap_ctrl_key", host.dhchap_ctrl_key);
        put(out, "dhchap_hash", host.dhchap_hash);
        put(out, "dhchap_group", host.dhchap_group);
        return out;
    }

    Output write(const NamespaceHost& host) const {
        Output out{{"nqn", host.nqn}};
        put(out, "read_only", host.read_only);
        return out;
    }

    Output write(const Qos& qos) const {
        Output out;
        put(out, "iops", qos.iops);
        if (qos.bandwidth) out["bandwidth"] = size_text(qos.bandwidth);
        return out;
    }

    Output write(const Namespace& space) const {
        const Namespace usual;
        Output out{{"nsid", space.nsid}, {"type", keyword(space.type)}};
        put(out, "path", space.path);
        put(out, "pool", space.image.pool);
        put(out, "rados_namespace", space.image.rados_namespace);
        put(out, "image", space.image.name);
        put(out, "snapshot", space.image.snapshot);
        put(out, "user", space.image.user);
        put(out, "ceph_config", space.image.ceph_config);
        if (space.size) out["size"] = size_text(*space.size);
        if (space.uuid) out["uuid"] = uuid_text(*space.uuid);
        if (space.nguid) out["nguid"] = hex_text(*space.nguid);
        if (space.eui64) out["eui64"] = hex_text(*space.eui64);
        put(out, "block_size", space.block_size);
        put(out, "read_only", space.read_only);
        put(out, "ana_group", space.ana_group, usual.ana_group);
        put(out, "reservations", space.reservations, usual.reservations);
        put(out, "hosts", space.hosts);
        put(out, "qos", space.qos);
        return out;
    }

    Output write(const ControllerIds& ids) const { return {{"min", ids.min}, {"max", ids.max}}; }

    Output write(const Subsystem& subsystem) const {
        Output out{{"nqn", subsystem.nqn}};
        put(out, "serial", subsystem.serial);
        put(out, "model", subsystem.model);
        put(out, "listeners", subsystem.listeners);
        put(out, "controller_ids", subsystem.controller_ids);
        put(out, "max_io_queues", subsystem.max_io_queues, Subsystem{}.max_io_queues);
        put(out, "allow_any_host", subsystem.allow_any_host);
        put(out, "hosts", subsystem.hosts);
        put(out, "namespaces", subsystem.namespaces);
        return out;
    }

    Output write(const Pollers& pollers) const {
        const Pollers usual;
        Output out;
        put(out, "cpus", pollers.cpus);
        if (pollers.buffer_memory != usual.buffer_memory)
            out["buffer_memory"] = size_text(pollers.buffer_memory);
        put(out, "spin_microseconds", pollers.spin_microseconds);
        return out;
    }

    Output write(const Gateway& gateway) const {
        Output out{{"id", gateway.id}};
        put(out, "lease_seconds", gateway.lease_seconds, Gateway{}.lease_seconds);
        return out;
    }

    Output write(const Rdma& rdma) const {
        Output out;
        put(out, "provider", rdma.provider);
        put(out, "max_connections", rdma.max_connections, Rdma{}.max_connections);
        return out;
    }

    Secrets secrets_;
};

}  // namespace

std::string serialize(const Config& config, Secrets secrets) {
    try {
        return Serializer(secrets).write(config).dump(2) + '\n';
    } catch (const nlohmann::json::type_error&) {
        throw Error("a name or path is not UTF-8, which a configuration file cannot hold");
    }
}

}  // namespace nvmeofd::config
