#include "nvmf/auth/tls_session.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <cstring>

#include "core/error.hpp"
#include "core/handle.hpp"

namespace nvmeofd::auth {
namespace {

/// The specification's two groups, and the two that hosts offer first. Larger finite fields are left out, as
/// they would hold up the thread that accepts connections.
constexpr const char* key_exchange_groups = "X25519:P-256:P-384:ffdhe3072";

struct CipherSuite {
    const char* name;
    std::array<unsigned char, 2> id;
};

CipherSuite suite_with(Hash hash) {
    return hash == Hash::sha384 ? CipherSuite{"TLS_AES_256_GCM_SHA384", {0x13, 0x02}}
                                : CipherSuite{"TLS_AES_128_GCM_SHA256", {0x13, 0x01}};
}

/// The form in which OpenSSL takes an external PSK. Null on failure.
SSL_SESSION* session_with(SSL* ssl, const Psk& psk) {
    Handle<SSL_SESSION, SSL_SESSION_free> session(SSL_SESSION_new());
    const Bytes key = psk.key;
    const SSL_CIPHER* const cipher = SSL_CIPHER_find(ssl, suite_with(psk.hash).id.data());
    const bool made = session && cipher &&
                      SSL_SESSION_set1_master_key(
                          session.get(), reinterpret_cast<const unsigned char*>(key.data()), key.size()) &&
                      SSL_SESSION_set_cipher(session.get(), cipher) &&
                      SSL_SESSION_set_protocol_version(session.get(), TLS1_3_VERSION);
    return made ? session.release() : nullptr;
}

}  // namespace

/// What OpenSSL calls. No exception may pass through it.
struct TlsSession::Callbacks {
    static TlsSession& session_of(SSL* ssl) { return *static_cast<TlsSession*>(SSL_get_app_data(ssl)); }
    static TlsSession& session_of(BIO* bio) { return *static_cast<TlsSession*>(BIO_get_data(bio)); }

    static int read(BIO* bio, char* out, size_t wanted, size_t* count) {
        Bytes* const input = session_of(bio).input_;
        BIO_clear_retry_flags(bio);
        if (!input || input->empty()) {
            BIO_set_retry_read(bio);
            return 0;
        }
        *count = std::min(wanted, input->size());
        std::memcpy(out, input->data(), *count);
        *input = input->subspan(*count);
        return 1;
    }

    static int write(BIO* bio, const char* data, size_t size, size_t* count) {
        std::vector<std::byte>& output = session_of(bio).output_;
        const Bytes bytes = std::as_bytes(std::span(data, size));
        output.insert(output.end(), bytes.begin(), bytes.end());
        *count = size;
        return 1;
    }

    static long control(BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH; }

    /// OpenSSL picks the cipher suite before it asks for a key, and then passes over a key of another hash.
    static int choose_suite(SSL* ssl, int*, void*) {
        constexpr size_t lengths = 4;  // of the list of identities, and of the first
        const unsigned char* offer = nullptr;
        size_t size = 0;
        if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_psk, &offer, &size) && size > lengths) {
            const std::string_view identity(reinterpret_cast<const char*>(offer) + lengths, size - lengths);
            SSL_set_ciphersuites(ssl, suite_with(hash_of_identity(identity).value_or(Hash::sha256)).name);
        }
        return SSL_CLIENT_HELLO_SUCCESS;
    }

    /// The first identity decides: it has chosen the suite, and a refusal ends the handshake.
    static int find_key(SSL* ssl, const unsigned char* identity, size_t size, SSL_SESSION** found) {
        TlsSession& self = session_of(ssl);
        self.awaits_identity_ = false;
        try {
            *found = session_with(ssl, self.find_key_({reinterpret_cast<const char*>(identity), size}));
        } catch (const std::exception& error) {
            self.refusal_ = error.what();
            *found = nullptr;
        }
        return *found != nullptr;
    }

    static int offer_key(SSL* ssl, const EVP_MD*, const unsigned char** identity, size_t* size,
                         SSL_SESSION** offered) {
        const Psk& psk = *session_of(ssl).psk_;
        *identity = reinterpret_cast<const unsigned char*>(psk.identity.data());
        *size = psk.identity.size();
        *offered = session_with(ssl, psk);
        return *offered != nullptr;
    }

    /// Both last as long as the process, whose other threads may still use them when it exits.
    static const BIO_METHOD* method() {
        static const BIO_METHOD* const shared = [] {
            BIO_METHOD* const made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "nvmeofd");
            check_openssl(made && BIO_meth_set_read_ex(made, read) && BIO_meth_set_write_ex(made, write) &&
                          BIO_meth_set_ctrl(made, control));
            return made;
        }();
        return shared;
    }

    static SSL_CTX* context() {
        static SSL_CTX* const shared = [] {
            SSL_CTX* const made = SSL_CTX_new(TLS_method());
            check_openssl(made && SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) &&
                          SSL_CTX_set1_groups_list(made, key_exchange_groups) &&
                          SSL_CTX_set_num_tickets(made, 0));
            SSL_CTX_set_options(made, SSL_OP_NO_TICKET);
            SSL_CTX_set_mode(made, SSL_MODE_RELEASE_BUFFERS);  // an idle connection holds no records
            SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
            SSL_CTX_set_client_hello_cb(made, choose_suite, nullptr);
            return made;
        }();
        return shared;
    }
};

void TlsSession::Free::operator()(ssl_st* ssl) const {
    SSL_free(ssl);
}

TlsSession::TlsSession(FindKey find_key) : find_key_(std::move(find_key)), awaits_identity_(true) {
    create(true);
    SSL_set_psk_find_session_callback(ssl_.get(), Callbacks::find_key);
}

TlsSession::TlsSession(Psk psk) : psk_(std::move(psk)) {
    create(false);
    SSL_set_psk_use_session_callback(ssl_.get(), Callbacks::offer_key);
    check_openssl(SSL_set_ciphersuites(ssl_.get(), suite_with(psk_->hash).name));
    // No certificate is trusted, so a server can prove itself only with the key.
    SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);
}

TlsSession::~TlsSession() = default;

void TlsSession::create(bool is_server) {
    ssl_.reset(SSL_new(Callbacks::context()));
    BIO* const bio = ssl_ ? BIO_new(Callbacks::method()) : nullptr;
    check_openssl(bio != nullptr);
    BIO_set_data(bio, this);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl_.get(), bio, bio);
    SSL_set_app_data(ssl_.get(), this);
    is_server ? SSL_set_accept_state(ssl_.get()) : SSL_set_connect_state(ssl_.get());
}

void TlsSession::expect_more_input(int result) {
    const int error = SSL_get_error(ssl_.get(), result);
    if (error == SSL_ERROR_WANT_READ) return;
    if (error == SSL_ERROR_ZERO_RETURN) throw Error("the peer ended the TLS session", ECONNRESET);
    if (refusal_.empty() && ERR_GET_REASON(ERR_peek_error()) == SSL_R_BINDER_DOES_NOT_VERIFY) {
        refusal_ =
            "its key differs from ours; if they are the same, it may derive its PSK in the other way: see "
            "\"tls_derivation\"";
    }
    if (refusal_.empty() && awaits_identity_)
        check_openssl(false, "it offered no usable pre-shared key for TLS 1.3");
    if (refusal_.empty()) check_openssl(false, "TLS failed");
    ERR_clear_error();
    throw Error(refusal_);
}

bool TlsSession::shake_hands(Bytes& input) {
    if (SSL_is_init_finished(ssl_.get())) return true;
    ERR_clear_error();
    input_ = &input;
    const int result = SSL_do_handshake(ssl_.get());
    input_ = nullptr;
    if (result != 1) {
        expect_more_input(result);
        return false;
    }
    if (!SSL_session_reused(ssl_.get())) throw Error("the peer did not use the pre-shared key");
    find_key_ = nullptr;
    psk_.reset();
    return true;
}

size_t TlsSession::decrypt(Bytes& input, std::span<std::byte> plain) {
    size_t count = 0;
    ERR_clear_error();
    input_ = &input;
    const int result = SSL_read_ex(ssl_.get(), plain.data(), plain.size(), &count);
    input_ = nullptr;
    if (result != 1) expect_more_input(result);
    return count;
}

void TlsSession::encrypt(Bytes plain) {
    size_t count = 0;
    check_openssl(SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &count) == 1, "TLS failed");
}

void TlsSession::sent(size_t bytes) {
    output_sent_ += bytes;
    if (output_sent_ > output_.size() / 2)
        output_.erase(output_.begin(), output_.begin() + std::exchange(output_sent_, 0));
}

void TlsSession::trim() {
    if (output_.empty()) output_ = std::vector<std::byte>();
}

}  // namespace nvmeofd::auth
