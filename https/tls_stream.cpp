#include "https/tls_stream.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/text.hpp"
#include "https/certificates.hpp"
#include "nvmf/auth/crypto.hpp"

namespace nvmeofd::https {

void TlsStream::Free::operator()(ssl_st* session) const {
    SSL_free(session);
}

TlsStream::TlsStream(const std::filesystem::path& folder) {
    const Handle<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_method()));
    auth::check_openssl(context && SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION) &&
                        SSL_CTX_set_num_tickets(context.get(), 0));
    const auto load = [&](const char* name, auto read, auto... options) {
        const std::filesystem::path file = folder / name;
        const std::string failure = "cannot use " + printable(file.native());
        if (access(file.c_str(), R_OK) != 0) throw_errno(failure);
        auth::check_openssl(read(context.get(), file.c_str(), options...) == 1, failure);
    };
    load(authority_file, SSL_CTX_load_verify_file);
    load(certificate_file, SSL_CTX_use_certificate_chain_file);
    load(key_file, SSL_CTX_use_PrivateKey_file, SSL_FILETYPE_PEM);
    SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    session_.reset(SSL_new(context.get()));
    auth::check_openssl(session_ != nullptr);
}

template <class Call>
int TlsStream::retry(Call call) {
    for (;;) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - SystemClock().now());
        if (left.count() <= 0) throw Error("the peer has taken too long", ETIMEDOUT);
        ERR_clear_error();
        const int result = call(session_.get());
        const int reason = SSL_get_error(session_.get(), result);
        if (reason == SSL_ERROR_NONE || reason == SSL_ERROR_ZERO_RETURN) return std::max(result, 0);
        if (reason == SSL_ERROR_SYSCALL) throw_errno("the connection was lost", errno ? errno : ECONNRESET);
        if (const long verdict = SSL_get_verify_result(session_.get()); verdict != X509_V_OK)
            throw Error(
                fmt::format("its certificate is refused: {}", X509_verify_cert_error_string(verdict)));
        auth::check_openssl(reason == SSL_ERROR_WANT_READ || reason == SSL_ERROR_WANT_WRITE,
                            "TLS has failed");
        pollfd wanted{.fd = SSL_get_fd(session_.get()),
                      .events = static_cast<short>(reason == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT)};
        poll(&wanted, 1, static_cast<int>(left.count()));
    }
}

void TlsStream::use(const FileDescriptor& socket) {
    if (fcntl(socket.get(), F_SETFL, O_NONBLOCK) != 0) throw_errno("cannot use a socket");
    auth::check_openssl(SSL_set_fd(session_.get(), socket.get()));
}

std::string TlsStream::accept(const FileDescriptor& socket) {
    use(socket);
    if (!retry(SSL_accept)) throw Error("it has closed the connection");
    // A name that is too long, or that holds a NUL, then matches no client.
    std::array<char, 256> name{};
    const int length =
        X509_NAME_get_text_by_NID(X509_get_subject_name(SSL_get0_peer_certificate(session_.get())),
                                  NID_commonName, name.data(), name.size());
    return {name.data(), static_cast<size_t>(std::max(length, 0))};
}

void TlsStream::connect(const FileDescriptor& socket, const std::string& host) {
    use(socket);
    auth::check_openssl(X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session_.get()), host.c_str()) ||
                        X509_VERIFY_PARAM_set1_host(SSL_get0_param(session_.get()), host.c_str(), 0));
    if (!retry(SSL_connect)) throw Error("it has closed the connection");
}

size_t TlsStream::read_some(std::span<char> room) {
    return retry([&](SSL* session) { return SSL_read(session, room.data(), static_cast<int>(room.size())); });
}

void TlsStream::write(std::span<const char> bytes) {
    const auto write_all = [&](SSL* session) {
        return SSL_write(session, bytes.data(), static_cast<int>(bytes.size()));
    };
    if (!retry(write_all)) throw Error("it has closed the connection");
}

void TlsStream::finish() noexcept {
    set_deadline(std::chrono::seconds(1));
    SSL_shutdown(session_.get());
    try {
        for (std::array<char, 4096> ignored{}; read_some(ignored);) {
        }
    } catch (const Error&) {
        return;  // the peer is gone or slow, and has had its answer
    }
}

}  // namespace nvmeofd::https
