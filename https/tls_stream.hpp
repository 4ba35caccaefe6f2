#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "core/clock.hpp"
#include "core/file_descriptor.hpp"

struct ssl_st;

namespace nvmeofd::https {

/// TLS 1.3 in which both sides show a certificate. Every call blocks until the deadline at most, and throws
/// Error. The process has to ignore SIGPIPE.
class TlsStream {
public:
    /// `folder` has the three files of certificates.hpp. They are read now, so a renewal needs no restart.
    explicit TlsStream(const std::filesystem::path& folder);

    void set_deadline(Duration from_now) { deadline_ = SystemClock().now() + from_now; }

    /// `socket` has to outlive the stream. Returns the common name in the client's certificate.
    std::string accept(const FileDescriptor& socket);

    /// `host` is the name or address that the server's certificate must have.
    void connect(const FileDescriptor& socket, const std::string& host);

    /// Returns 0 at the end.
    size_t read_some(std::span<char> room);
    void write(std::span<const char> bytes);

    /// Reads until the peer closes. Closing with unread input would reset the connection, and lose our
    /// output.
    void finish() noexcept;

private:
    struct Free {
        void operator()(ssl_st* session) const;
    };

    void use(const FileDescriptor& socket);

    template <class Call>
    int retry(Call call);

    std::unique_ptr<ssl_st, Free> session_;
    Time deadline_;
};

}  // namespace nvmeofd::https
