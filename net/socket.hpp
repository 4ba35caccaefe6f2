#pragma once

#include <cerrno>
#include <optional>
#include <span>

#include "core/address.hpp"
#include "core/file_descriptor.hpp"

/// TCP sockets and their readiness, without NVMe.
namespace nvmeofd::net {

/// A TCP socket that never blocks. Destroying it closes only this process's descriptor: see shut_down().
class Socket {
public:
    Socket() = default;
    explicit Socket(FileDescriptor descriptor) : descriptor_(std::move(descriptor)) {}

    /// Throws Error.
    static Socket listen(const Address& address);

    /// Starts to connect. The socket becomes writable, or hangs up, when that has ended. Closing it discards
    /// unsent data, so that a write which its host gave up on is not sent later. Throws Error.
    static Socket connect(const Address& target, const Address& source,
                          std::optional<uint8_t> type_of_service = {});

    /// False if no interface has the address.
    static bool is_local(const Address& address);

    /// An empty socket if no connection waits. Throws Error when out of descriptors or memory.
    Socket accept(Address& peer) const;

    Address local_address() const;

    /// Empty once the connection has been reset.
    Address peer_address() const;

    /// Both return a count of bytes, or a negated errno value.
    ssize_t receive(std::span<std::byte> bytes) const;
    ssize_t send(std::span<const std::byte> bytes) const;

    /// Whether the peer has closed or reset the connection. Unread data may remain.
    bool hung_up() const;

    /// The errno value that ended the connection, or 0.
    int take_error() const;

    /// Both act on the connection, whoever else has a descriptor of it.
    void stop_sending() const;
    void shut_down() const;

    /// Identifies the socket in every process until the next boot. 0 if the descriptor is no socket.
    uint64_t cookie() const;

    int get() const { return descriptor_.get(); }
    const FileDescriptor& descriptor() const { return descriptor_; }
    explicit operator bool() const { return static_cast<bool>(descriptor_); }

private:
    FileDescriptor descriptor_;
};

/// Whether a result of receive() or send() only means that the socket is not ready.
constexpr bool would_block(ssize_t result) {
    return result == -EAGAIN || result == -EINTR;
}

}  // namespace nvmeofd::net
