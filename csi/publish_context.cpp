#include "csi/publish_context.hpp"

#include "config/values.hpp"
#include "core/address.hpp"

namespace nvmeofd::csi {
namespace {

/// CSI allows 128 bytes for a value, and 4 KiB for all.
constexpr size_t most_paths = 16;

}  // namespace

Keys keys_in(const Strings& secrets) {
    Keys keys;
    for (const auto& [name, text] : secrets) {
        // A misspelt name must not leave the volume without its key.
        auto* const key = name == "dhchap_key"        ? &keys.dhchap
                          : name == "dhchap_ctrl_key" ? &keys.dhchap_controller
                          : name == "tls_key"         ? &keys.tls
                                                      : nullptr;
        if (!key) rpc::bad_request("the secret may hold only dhchap_key, dhchap_ctrl_key and tls_key");
        *key = rpc::parse_argument(name, text, name == "tls_key" ? auth::Key::parse_tls : auth::Key::parse);
    }
    return keys;
}

std::vector<Endpoint> paths_to(const Json& volume, std::optional<Transport> transport, const Keys& keys) {
    const Json& listeners = volume.at("listeners");
    const auto is_live_rdma = [](const Json& listener) {
        return listener.at("transport") == "rdma" && listener.at("listening") == true;
    };
    if (!transport)
        transport =
            !keys.tls && std::ranges::any_of(listeners, is_live_rdma) ? Transport::rdma : Transport::tcp;
    if (keys.tls && transport == Transport::rdma)
        rpc::bad_request("RDMA has no TLS; use dhchap_key, or the transport tcp");
    std::vector<Endpoint> paths;
    for (const Json& listener : listeners) {
        if (listener.at("transport") == name_of(*transport) &&
            listener.at("tls") != (keys.tls ? "off" : "required") && paths.size() < most_paths)
            paths.push_back({listener.at("address"), listener.at("port"), *transport});
    }
    if (!paths.empty()) return paths;
    throw Refusal(Refusal::Kind::in_use, fmt::format("the server has no {} listener for the volume {} TLS",
                                                     name_of(*transport), keys.tls ? "with" : "without"));
}

void write_route(const Route& route, Strings& context) {
    // The rest of the NQN follows from the volume's id, and all of it may not fit.
    context["subsystem_suffix"] = route.subsystem.substr(route.subsystem.rfind(':') + 1);
    context["uuid"] = route.uuid;
    context["publication"] = route.publication;
    context["read_only"] = route.read_only ? "true" : "false";
    for (size_t index = 0; index < route.paths.size(); ++index)
        context[fmt::format("path{}", index)] = route.paths[index].text();
}

Route read_route(const Strings& context, const VolumeName& volume) {
    const auto read = [&](const std::string& key, auto parse) {
        return rpc::parse_argument(
            key, required(value_in(context, key).value_or(""), "publish_context, with " + key + ","), parse);
    };
    const auto parse_path = [](std::string_view text) {
        const Transport transport = take_scheme(text);
        const Address address = Address::parse(text, default_port);
        return Endpoint{address.host(), address.port(), transport};
    };
    Route route{
        .subsystem = config::nqn_prefix_of(volume) + read("subsystem_suffix", config::parse_plain_name),
        .uuid = uuid_text(read("uuid", config::parse_uuid)),
        .publication = read("publication", parse_publication),
        .read_only = value_in(context, "read_only") == "true"};
    do {
        route.paths.push_back(read(fmt::format("path{}", route.paths.size()), parse_path));
    } while (context.contains(fmt::format("path{}", route.paths.size())));
    return route;
}

}  // namespace nvmeofd::csi
