#pragma once

#include "core/units.hpp"
#include "https/tls_stream.hpp"

/// HTTP/1.1 on a TlsStream, with one request to a connection. All of it blocks, and throws Error.
namespace nvmeofd::https {

inline constexpr size_t max_header_bytes = 8 * KiB;
inline constexpr size_t max_body_bytes = 64 * KiB;

struct Request {
    std::string method;
    std::string target;
    std::string content_type;  ///< in lower case, and without its parameters
    std::string body;
};

/// The code of its Error is EMSGSIZE past one of the limits, and EBADMSG for what is not HTTP.
Request read_request(TlsStream& stream);
void write_response(TlsStream& stream, unsigned status, std::string json);

/// "https://HOST[:PORT]".
struct Server {
    std::string host;
    uint16_t port = 0;

    static Server parse(std::string_view url, uint16_t default_port);
    std::string authority() const;
};

/// Connects, posts `json`, and returns the response's body, whatever its status.
std::string post(const Server& server, const std::filesystem::path& certificates, const std::string& target,
                 std::string json, Duration timeout);

}  // namespace nvmeofd::https
