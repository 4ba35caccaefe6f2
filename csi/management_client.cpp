#include "csi/management_client.hpp"

namespace nvmeofd::csi {
namespace {

/// Longer than the server waits for a busy pool. Meanwhile a repeat of the call is answered with ABORTED.
constexpr std::chrono::minutes server_timeout(5);

}  // namespace

Json ManagementClient::ask(std::string_view operation, const Json& arguments) const {
    std::string reply;
    try {
        reply = https::post(server_, certificates_, fmt::format("/v1/{}", operation),
                            arguments.dump(-1, ' ', false, Json::error_handler_t::replace), server_timeout);
    } catch (const Error& error) {
        throw Refusal(Refusal::Kind::unreachable,
                      fmt::format("https://{}: {}", server_.authority(), error.what()));
    }
    return rpc::result_of(reply);
}

Json ManagementClient::find(const VolumeName& name) const {
    Json filter{{"pool", name.pool}, {"volume", name.volume().text()}};
    if (name.is_snapshot()) filter["name"] = name.snapshot;
    const Json found = name.is_snapshot() ? ask("snapshot/list", filter).at("snapshots")
                                          : ask("volume/list", filter).at("volumes");
    return found.empty() ? Json() : found.front();
}

}  // namespace nvmeofd::csi
