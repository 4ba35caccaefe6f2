#pragma once

#include <functional>
#include <memory>

#include "core/file_descriptor.hpp"

namespace nvmeofd::volumes {

/// Gives each connection to a listening socket a thread. Past the limit, more wait in the kernel's backlog.
class Acceptor {
public:
    static constexpr unsigned most_connections = 512;

    /// It may be running after the acceptor has been destroyed. What it throws is logged.
    using Serve = std::function<void(const FileDescriptor& connection)>;

    Acceptor(FileDescriptor socket, Serve serve);
    Acceptor(const Acceptor&) = delete;
    Acceptor& operator=(const Acceptor&) = delete;

    /// Stops listening.
    ~Acceptor();

    /// Whether no connection is open.
    bool is_idle() const;

private:
    struct Shared;
    std::shared_ptr<Shared> shared_;
};

}  // namespace nvmeofd::volumes
