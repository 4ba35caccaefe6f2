#pragma once

#include "csi/calls.hpp"
#include "https/connection.hpp"

namespace nvmeofd::csi {

/// The server's remote management: see volumes/openapi.json. Any thread may call it. Each call blocks, and
/// throws the server's Refusal, or `unreachable`.
class ManagementClient {
public:
    ManagementClient(https::Server server, std::filesystem::path certificates)
        : server_(std::move(server)), certificates_(std::move(certificates)) {}

    /// `operation` is "volume/create", for instance.
    Json ask(std::string_view operation, const Json& arguments = Json::object()) const;

    /// Null if the pool has no such volume or snapshot. Throws `not_found` if the pool cannot be seen.
    Json find(const VolumeName& name) const;

private:
    const https::Server server_;
    const std::filesystem::path certificates_;
};

}  // namespace nvmeofd::csi
