#include "csi/controller.hpp"

#include "config/spelling.hpp"
#include "config/values.hpp"
#include "csi/publish_context.hpp"
#include "csi/usage.hpp"

namespace nvmeofd::csi {
namespace {

using Kind = Refusal::Kind;

constexpr int64_t default_size = GiB;
constexpr int64_t smallest_xfs = 300 * MiB;
constexpr int32_t longest_page = 1000;
constexpr std::string_view label_prefix = "csi transport=";

/// A StorageClass's.
struct Parameters {
    std::optional<std::string> pool;
    std::optional<Transport> transport;
    std::optional<uint64_t> block_size;

    static Parameters of(const Strings& given) {
        check_parameters(given, {"pool", "transport", "block_size"});
        return {parsed(given, "pool", config::parse_pool_name), transport_in(given),
                parsed(given, "block_size", config::parse_size)};
    }

    static std::optional<Transport> transport_in(const Strings& given) {
        return parsed(given, "transport", config::parse_keyword<Transport>);
    }

private:
    template <class Value>
    static std::optional<Value> parsed(const Strings& given, const std::string& key,
                                       Value (*parse)(std::string_view)) {
        const std::optional<std::string> text = value_in(given, key);
        return text ? std::optional(rpc::parse_argument(key, *text, parse)) : std::nullopt;
    }
};

std::optional<VolumeName> source_in(const v1::VolumeContentSource& source) {
    if (source.has_snapshot())
        return require_name(required(source.snapshot().snapshot_id(), "snapshot_id"), true);
    if (source.has_volume()) return require_name(required(source.volume().volume_id(), "volume_id"), false);
    return std::nullopt;
}

/// `otherwise` is the size for a range that requires none, and 0 leaves that to the server.
Json size_arguments(const v1::CapacityRange& range, int64_t otherwise, int64_t least = 0) {
    if (range.required_bytes() < 0 || range.limit_bytes() < 0)
        rpc::bad_request("a capacity cannot be negative");
    const int64_t most = range.limit_bytes() ? range.limit_bytes() : INT64_MAX;
    // LVM's usual extent, so that the server's rounding stays within the limit.
    constexpr int64_t unit = 4 * MiB;
    const int64_t size = range.required_bytes()
                             ? range.required_bytes()
                             : std::min(otherwise, std::max(most / unit * unit, int64_t{1}));
    return {{"size", rpc::or_null(std::max(size, least))}, {"max_size", most}};
}

void describe(const Json& view, v1::Volume& volume) {
    volume.set_volume_id(view.at("id"));
    volume.set_capacity_bytes(view.at("size"));
    if (const std::string label = view.at("label").is_null() ? "" : view.at("label");
        label.starts_with(label_prefix))
        (*volume.mutable_volume_context())["transport"] = label.substr(label_prefix.size());
    if (view.at("source").is_null()) return;
    const std::string source = view.at("source");
    if (VolumeName::parse(source).is_snapshot()) {
        volume.mutable_content_source()->mutable_snapshot()->set_snapshot_id(source);
    } else {
        volume.mutable_content_source()->mutable_volume()->set_volume_id(source);
    }
}

/// Why one of them is not supported, or an empty string.
std::string objection_to(const google::protobuf::RepeatedPtrField<v1::VolumeCapability>& capabilities) {
    try {
        for (const v1::VolumeCapability& capability : capabilities) Usage::of(capability);
    } catch (const Refusal& refusal) {
        if (refusal.kind() != Kind::unsupported) throw;
        return refusal.what();
    }
    return {};
}

/// With this claim, a publication that has timed out cannot take effect after it was withdrawn.
std::string nodes_of(const std::string& id) {
    return "the nodes of " + id;
}

bool is_nqn(const std::string& node) {
    try {
        return !parse_node_id(node).empty();
    } catch (const Error&) {
        return false;
    }
}

/// Those that are attached for the node.
std::vector<std::string> hosts_of(const std::string& node, const Json& volume) {
    std::vector<std::string> hosts;
    for (const Json& host : volume.at("hosts")) {
        if (host.at("nqn") == node || node_of(host.at("nqn")) == node) hosts.push_back(host.at("nqn"));
    }
    return hosts;
}

/// The one that is in force, or else a new one.
std::string publication_for(const std::string& node, const Json& volume) {
    for (const std::string& host : hosts_of(node, volume)) {
        if (host != node) return publication_of(host);
    }
    return new_publication();
}

}  // namespace

void check_parameters(const Strings& parameters, const std::vector<std::string_view>& known) {
    for (const auto& [key, value] : parameters) {
        if (config::contains(known, key) || key.starts_with("csi.storage.k8s.io/")) continue;
        const std::string_view likely = config::likely_meant(key, known);
        rpc::bad_request(fmt::format("there is no parameter {}{}", quote(config::shown_name(key)),
                                     likely.empty() ? "" : fmt::format("; did you mean {}?", quote(likely))));
    }
}

Json page_arguments(int32_t max_entries, const std::string& starting_token, bool of_snapshots) {
    if (max_entries < 0) rpc::bad_request("max_entries cannot be negative");
    if (!starting_token.empty() && !name_in(starting_token, of_snapshots))
        throw Refusal(Kind::busy, "the starting_token is not valid; start the list again");
    return {{"limit", max_entries ? std::min(max_entries, longest_page) : longest_page},
            {"after", rpc::or_null(starting_token)}};
}

bool is_finished(const Json& volume_or_snapshot) {
    return volume_or_snapshot.at("state") != "creating" && volume_or_snapshot.at("state") != "deleting";
}

Json Controller::require_volume(const std::string& id) const {
    Json volume = server_.find(require_name(id, false));
    if (volume.is_null() || !is_finished(volume)) throw Refusal(Kind::not_found, "there is no volume " + id);
    return volume;
}

void Controller::detach(const std::string& id, const std::string& node, const Json& volume) const {
    if (node.empty()) {
        server_.ask("volume/detach", {{"volume", id}, {"all", true}});
        return;
    }
    // A volume whose record is lost is still served, but its hosts are not listed.
    if (volume.is_null() &&
        server_.ask("volume/detach", {{"volume", id}, {"all", true}, {"dry_run", true}}).at("changed"))
        throw Refusal(Kind::in_use,
                      "the server has lost the volume's record; detach the node there, with nvmeofctl");
    std::vector<std::string> hosts = volume.is_null() ? std::vector<std::string>() : hosts_of(node, volume);
    // Any detach waits for the writes of hosts that were detached earlier.
    if (hosts.empty()) hosts.push_back(node);
    for (const std::string& host : hosts) server_.ask("volume/detach", {{"volume", id}, {"host", host}});
    // A publication that another driver had sent may have taken effect since `volume` was read.
    if (const Json now = server_.find(VolumeName::parse(id)); !now.is_null() && !hosts_of(node, now).empty())
        throw Refusal(Kind::busy, "the volume has just been published to the node");
}

void Controller::remove(const std::string& id, bool is_snapshot) {
    if (!name_in(id, is_snapshot)) return;
    const auto claim = claims_.claim({id});
    const std::string noun = is_snapshot ? "snapshot" : "volume";
    try {
        server_.ask(noun + "/delete", {{noun, id}});
    } catch (const Refusal& refusal) {
        // The pool is missing or is not ours, so the data may well exist.
        if (refusal.kind() == Kind::not_found) throw Refusal(Kind::in_use, refusal.what());
        throw;
    }
}

grpc::Status Controller::ControllerGetCapabilities(Context*, const v1::ControllerGetCapabilitiesRequest*,
                                                   v1::ControllerGetCapabilitiesResponse* response) {
    using Call = v1::ControllerServiceCapability::RPC;
    for (const Call::Type type :
         {Call::CREATE_DELETE_VOLUME, Call::PUBLISH_UNPUBLISH_VOLUME, Call::LIST_VOLUMES, Call::GET_CAPACITY,
          Call::CREATE_DELETE_SNAPSHOT, Call::LIST_SNAPSHOTS, Call::CLONE_VOLUME, Call::PUBLISH_READONLY,
          Call::EXPAND_VOLUME, Call::LIST_VOLUMES_PUBLISHED_NODES, Call::SINGLE_NODE_MULTI_WRITER})
        response->add_capabilities()->mutable_rpc()->set_type(type);
    return grpc::Status::OK;
}

grpc::Status Controller::CreateVolume(Context*, const v1::CreateVolumeRequest* request,
                                      v1::CreateVolumeResponse* response) {
    return answer(__func__, request->name(), [&] {
        const std::string name = plain_name_for(required(request->name(), "name"));
        if (request->volume_capabilities().empty()) rpc::bad_request("volume_capabilities is required");
        bool is_xfs = false;
        for (const v1::VolumeCapability& capability : request->volume_capabilities())
            is_xfs |= Usage::of(capability).filesystem == "xfs";
        check_parameters(request->mutable_parameters(), {});
        const Parameters parameters = Parameters::of(request->parameters());
        const VolumeName volume{required(parameters.pool.value_or(""), "the parameter pool"), name};
        const std::optional<VolumeName> source = source_in(request->volume_content_source());
        Json arguments = size_arguments(request->capacity_range(), source ? 0 : default_size,
                                        is_xfs && !source ? smallest_xfs : 0);
        arguments.update({{"volume", volume.text()}, {"block_size", rpc::or_null(parameters.block_size)}});
        if (source) arguments["from"] = source->text();
        if (parameters.transport)
            arguments["label"] = fmt::format("{}{}", label_prefix, name_of(*parameters.transport));

        const auto claim = claims_.claim({"the volume " + name});
        const Json namesakes = server_.ask("volume/list", {{"name", name}}).at("volumes");
        const auto is_it = [&](const Json& other) { return other.at("pool") == volume.pool; };
        if (std::ranges::none_of(namesakes, is_it) && std::ranges::any_of(namesakes, is_finished))
            throw Refusal(Kind::exists, name + " exists in another pool");
        // The default size is for a new volume only.
        const auto is_made = [&](const Json& other) { return is_it(other) && is_finished(other); };
        if (!request->capacity_range().required_bytes() && !is_xfs && std::ranges::any_of(namesakes, is_made))
            arguments["size"] = 1;
        try {
            describe(server_.ask("volume/create", arguments).at("volume"), *response->mutable_volume());
        } catch (const Refusal& refusal) {
            if (refusal.kind() == Kind::not_found && !source) rpc::bad_request(refusal.what());
            throw;
        }
    });
}

grpc::Status Controller::DeleteVolume(Context*, const v1::DeleteVolumeRequest* request,
                                      v1::DeleteVolumeResponse*) {
    return answer(__func__, request->volume_id(),
                  [&] { remove(required(request->volume_id(), "volume_id"), false); });
}

grpc::Status Controller::ControllerPublishVolume(Context*, const v1::ControllerPublishVolumeRequest* request,
                                                 v1::ControllerPublishVolumeResponse* response) {
    return answer(__func__, request->volume_id(), [&] {
        const std::string& id = required(request->volume_id(), "volume_id");
        const std::string& node = required(request->node_id(), "node_id");
        const Usage usage = Usage::of(request->volume_capability());
        const Keys keys = keys_in(request->secrets());
        const auto claim = claims_.claim({nodes_of(id)});
        const Json volume = require_volume(id);
        if (!is_nqn(node))
            throw Refusal(Kind::not_found, "there is no such node, as no driver accepts that NQN");
        const Route route{volume.at("subsystem"), volume.at("uuid"), publication_for(node, volume),
                          paths_to(volume, Parameters::transport_in(request->volume_context()), keys),
                          usage.read_only || request->readonly()};

        const auto reveal = [](const std::optional<auth::Key>& key) {
            return key ? Json(key->reveal()) : Json();
        };
        server_.ask("volume/attach", {{"volume", id},
                                      {"host", host_of(node, route.publication)},
                                      {"read_only", route.read_only},
                                      {"shared", usage.many_nodes},
                                      {"label", usage.label},
                                      {"dhchap_key", reveal(keys.dhchap)},
                                      {"dhchap_ctrl_key", reveal(keys.dhchap_controller)},
                                      {"tls_key", reveal(keys.tls)}});
        write_route(route, *response->mutable_publish_context());
    });
}

/// This is the fence. Kubernetes may call it while the node still writes, and then gives the volume to
/// another.
grpc::Status Controller::ControllerUnpublishVolume(Context*,
                                                   const v1::ControllerUnpublishVolumeRequest* request,
                                                   v1::ControllerUnpublishVolumeResponse*) {
    return answer(__func__, request->volume_id(), [&] {
        const std::optional<VolumeName> name = name_in(required(request->volume_id(), "volume_id"), false);
        const std::string& node = request->node_id();
        if (!name || !(node.empty() || is_nqn(node))) return;
        const auto claim = claims_.claim({nodes_of(name->text())});
        // This throws if the pool cannot be seen, as the node may then still be attached.
        const Json volume = server_.find(*name);
        try {
            detach(name->text(), node, volume);
        } catch (const Refusal& refusal) {
            if (refusal.kind() != Kind::not_found) throw;
            if (const Json now = server_.find(*name); !now.is_null() && !now.at("hosts").empty()) throw;
        }
    });
}

grpc::Status Controller::ControllerExpandVolume(Context*, const v1::ControllerExpandVolumeRequest* request,
                                                v1::ControllerExpandVolumeResponse* response) {
    return answer(__func__, request->volume_id(), [&] {
        const std::string& id = required(request->volume_id(), "volume_id");
        const v1::CapacityRange& range = request->capacity_range();
        if (!range.required_bytes() && !range.limit_bytes()) rpc::bad_request("capacity_range is required");
        Json arguments = size_arguments(range, 1);
        const auto claim = claims_.claim({id});
        const Json volume = require_volume(id);
        arguments["volume"] = id;
        // One that is larger already is no error, whatever the limit.
        if (volume.at("size") >= arguments.at("size") && range.required_bytes() <= arguments.at("max_size"))
            arguments["max_size"] = INT64_MAX;
        response->set_capacity_bytes(server_.ask("volume/resize", arguments).at("volume").at("size"));
        // Also for a raw block volume, so that Kubernetes reports the size only once the node has it.
        response->set_node_expansion_required(true);
    });
}

grpc::Status Controller::ValidateVolumeCapabilities(Context*,
                                                    const v1::ValidateVolumeCapabilitiesRequest* request,
                                                    v1::ValidateVolumeCapabilitiesResponse* response) {
    return answer(__func__, {}, [&] {
        required(request->volume_id(), "volume_id");
        if (request->volume_capabilities().empty()) rpc::bad_request("volume_capabilities is required");
        response->set_message(objection_to(request->volume_capabilities()));
        require_volume(request->volume_id());
        if (response->message().empty())
            *response->mutable_confirmed()->mutable_volume_capabilities() = request->volume_capabilities();
    });
}

grpc::Status Controller::ListVolumes(Context*, const v1::ListVolumesRequest* request,
                                     v1::ListVolumesResponse* response) {
    return answer(__func__, {}, [&] {
        const Json page = server_.ask(
            "volume/list", page_arguments(request->max_entries(), request->starting_token(), false));
        for (const Json& volume : page.at("volumes")) {
            if (!is_finished(volume)) continue;
            v1::ListVolumesResponse::Entry& entry = *response->add_entries();
            describe(volume, *entry.mutable_volume());
            v1::ListVolumesResponse::VolumeStatus& status = *entry.mutable_status();
            for (const Json& host : volume.at("hosts"))
                status.add_published_node_ids(node_of(host.at("nqn")));
        }
        if (!page.at("next").is_null()) response->set_next_token(page.at("next"));
    });
}

grpc::Status Controller::GetCapacity(Context*, const v1::GetCapacityRequest* request,
                                     v1::GetCapacityResponse* response) {
    return answer(__func__, {}, [&] {
        const Parameters parameters = Parameters::of(request->parameters());
        if (!objection_to(request->volume_capabilities()).empty()) return;
        const Json pools = server_.ask("pool/list").at("pools");
        uint64_t room = 0;
        for (const Json& pool : pools) {
            if ((parameters.pool && pool.at("name") != *parameters.pool) || !pool.at("problem").is_null() ||
                pool.at("size").is_null())
                continue;
            const uint64_t limit = pool.at("max_provisioned");
            room = std::min<uint64_t>(room + limit - std::min<uint64_t>(limit, pool.at("provisioned")),
                                      INT64_MAX);
        }
        response->set_available_capacity(static_cast<int64_t>(room));
    });
}

}  // namespace nvmeofd::csi
