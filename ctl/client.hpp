#pragma once

#include <nlohmann/json.hpp>

#include "core/error.hpp"

namespace nvmeofd::ctl {

using Json = nlohmann::ordered_json;

/// An error of docs/control-protocol.md, or one of ours in the same form.
class Refusal : public Error {
public:
    Refusal(std::string kind, const std::string& message, std::vector<std::string> details = {}, int code = 0)
        : Error(message, code), kind_(std::move(kind)), details_(std::move(details)) {}

    /// The protocol's `code`, or "unreachable" or "usage".
    const std::string& kind() const { return kind_; }
    const std::vector<std::string>& details() const { return details_; }

private:
    std::string kind_;
    std::vector<std::string> details_;
};

/// Sends one request to the daemon and returns its `result`. Throws Refusal.
Json ask_daemon(const std::string& socket_path, Json request, double timeout_seconds);

/// The same for the volume service of the daemon with that socket.
Json ask_volume_service(const std::string& socket_path, Json request, double timeout_seconds);

}  // namespace nvmeofd::ctl
