#pragma once

#include <list>

#include "https/connection.hpp"
#include "volumes/acceptor.hpp"
#include "volumes/protocol.hpp"

namespace nvmeofd::volumes {

/// The commands over HTTPS, as volumes/openapi.json describes them. It must never be destroyed, as its
/// threads are not waited for.
class RemoteServer {
public:
    explicit RemoteServer(const Parts& parts) : parts_(parts) {}

    /// Listens where the configuration says, or nowhere. Returns why clients cannot connect. One caller at a
    /// time.
    std::optional<std::string> update();

private:
    class Incomplete;

    void serve(const FileDescriptor& connection);
    std::pair<unsigned, std::string> respond(const https::Request& request, Caller caller,
                                             const std::string& name);
    void warn(const std::string& message);

    const Parts parts_;
    std::optional<Endpoint> endpoint_;
    std::optional<Acceptor> acceptor_;

    std::mutex mutex_;
    std::list<int> incomplete_;  ///< their sockets, oldest first
    log::RateLimit warnings_;
};

}  // namespace nvmeofd::volumes
