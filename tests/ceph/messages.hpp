#pragma once

#include <sys/socket.h>

#include "core/error.hpp"
#include "tests/sim/harness/commands.hpp"

/// Between a test and a gateway_program, on a stream socket. Each question gets one reply.
namespace nvmeofd::ceph_test {

enum class Ask : uint8_t {
    io,
    admin,
    discovery,
    fused,    ///< the command is the Write, and the data is the Compare's followed by its own
    start,    ///< like `io`, but the reply comes as soon as the target has done what it can
    collect,  ///< the answer to the oldest that was started
    control,  ///< the data is a request of the control protocol
    stop,     ///< as SIGTERM does to the daemon
};

struct Message {
    struct Head {
        Ask ask = Ask::io;
        unsigned host = 0;
        spec::Command command;
        uint16_t status = 0;
        size_t bytes = 0;
    } head;
    sim::Bytes data;
};

inline void send_message(int socket, Message message) {
    message.head.bytes = message.data.size();
    sim::Bytes whole = sim::bytes_of(message.head);
    whole.insert(whole.end(), message.data.begin(), message.data.end());
    if (send(socket, whole.data(), whole.size(), MSG_NOSIGNAL) != std::ssize(whole))
        throw_errno("cannot send");
}

inline Message receive_message(int socket) {
    const auto receive = [socket](void* into, size_t bytes) {
        if (bytes && recv(socket, into, bytes, MSG_WAITALL) != static_cast<ssize_t>(bytes))
            throw Error("the other side has gone, or does not answer");
    };
    Message message;
    receive(&message.head, sizeof message.head);
    message.data.resize(message.head.bytes);
    receive(message.data.data(), message.data.size());
    return message;
}

inline sim::Bytes bytes_from(std::string_view text) {
    const auto bytes = std::as_bytes(std::span(text));
    return {bytes.begin(), bytes.end()};
}

inline std::string text_from(const sim::Bytes& bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace nvmeofd::ceph_test
