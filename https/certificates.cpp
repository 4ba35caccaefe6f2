#include "https/certificates.hpp"

#include <fmt/format.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <algorithm>

#include "config/volume_name.hpp"
#include "core/address.hpp"
#include "core/handle.hpp"
#include "core/text.hpp"
#include "daemon/state/durable_file.hpp"
#include "nvmf/auth/crypto.hpp"

namespace nvmeofd::https {
namespace {

namespace fs = std::filesystem;
using auth::check_openssl;
using Certificate = Handle<X509, X509_free>;
using PrivateKey = Handle<EVP_PKEY, EVP_PKEY_free>;
using Extensions = std::vector<std::pair<int, std::string>>;

constexpr int authority_days = 30 * 365;
constexpr int leaf_days = 10 * 365;
constexpr int renewal_days = 365;
constexpr size_t longest_host_name = 253;

struct KeyPair {
    Certificate certificate;
    PrivateKey key;

    /// Nothing unless both files exist, and belong together.
    static std::optional<KeyPair> read(const fs::path& certificate_path, const fs::path& key_path) {
        const auto open = [](const fs::path& path) {
            return Handle<BIO, BIO_free>(BIO_new_file(path.c_str(), "r"));
        };
        const auto certificate_input = open(certificate_path);
        const auto key_input = open(key_path);
        if (!certificate_input || !key_input) return std::nullopt;
        KeyPair pair{Certificate(PEM_read_bio_X509(certificate_input.get(), nullptr, nullptr, nullptr)),
                     PrivateKey(PEM_read_bio_PrivateKey(key_input.get(), nullptr, nullptr, nullptr))};
        if (!pair.certificate || !pair.key ||
            X509_check_private_key(pair.certificate.get(), pair.key.get()) != 1)
            return std::nullopt;
        return pair;
    }

    std::string certificate_text() const {
        return text_of([this](BIO* output) { return PEM_write_bio_X509(output, certificate.get()); });
    }
    std::string key_text() const {
        return text_of([this](BIO* output) {
            return PEM_write_bio_PrivateKey(output, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
        });
    }

private:
    template <class Write>
    static std::string text_of(Write write) {
        const Handle<BIO, BIO_free> output(BIO_new(BIO_s_mem()));
        check_openssl(output && write(output.get()) == 1);
        char* text = nullptr;
        const long length = BIO_get_mem_data(output.get(), &text);
        return {text, static_cast<size_t>(length)};
    }
};

/// Without an `issuer`, it signs itself.
KeyPair issue(const std::string& name, int days, Extensions extensions, const KeyPair* issuer) {
    KeyPair made{Certificate(X509_new()), PrivateKey(EVP_EC_gen("P-256"))};
    check_openssl(made.certificate && made.key);
    X509* const certificate = made.certificate.get();
    const KeyPair& signer = issuer ? *issuer : made;
    // It is valid from yesterday, for a peer whose clock is behind.
    check_openssl(
        X509_set_version(certificate, X509_VERSION_3) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), SystemRandom().make<uint64_t>() | 1) &&
        X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, nullptr) &&
        X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, nullptr) &&
        X509_set_pubkey(certificate, made.key.get()) &&
        X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName, MBSTRING_UTF8,
                                   reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) &&
        X509_set_issuer_name(certificate, X509_get_subject_name(signer.certificate.get())));

    X509V3_CTX context{};
    X509V3_set_ctx(&context, signer.certificate.get(), certificate, nullptr, nullptr, 0);
    extensions.emplace_back(NID_basic_constraints,
                            issuer ? "critical,CA:FALSE" : "critical,CA:TRUE,pathlen:0");
    extensions.emplace_back(NID_key_usage,
                            issuer ? "critical,digitalSignature" : "critical,keyCertSign,cRLSign");
    extensions.emplace_back(NID_subject_key_identifier, "hash");
    if (issuer) extensions.emplace_back(NID_authority_key_identifier, "keyid");
    for (const auto& [kind, value] : extensions) {
        const Handle<X509_EXTENSION, X509_EXTENSION_free> extension(
            X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()));
        check_openssl(extension && X509_add_ext(certificate, extension.get(), -1));
    }
    check_openssl(X509_sign(certificate, signer.key.get(), EVP_sha256()) > 0);
    return made;
}

std::string alternative_names(const std::vector<std::string>& names) {
    std::string list;
    for (const std::string& name : names) {
        const bool is_address = Address::from_ip(name).has_value();
        if (!is_address && !config::is_plain_name(name, longest_host_name))
            throw Error(quote(name) + " is not a host name or an IP address; leave out any scheme and port");
        list += fmt::format("{}{}:{}", list.empty() ? "" : ",", is_address ? "IP" : "DNS", name);
    }
    return list;
}

class Issuer {
public:
    explicit Issuer(const CertificateRequest& request) : request_(request), authority_(find_authority()) {}

    void certify(const fs::path& folder, const std::string& name, const Extensions& extensions,
                 const std::vector<std::string>& host_names = {}) {
        if (is_current(folder, host_names)) return;
        const KeyPair made = issue(name, leaf_days, extensions, &authority_);
        written_.push_back(folder);
        files_.push_back({folder / authority_file, authority_.certificate_text()});
        files_.push_back({folder / key_file, made.key_text()});
        files_.push_back({folder / certificate_file, made.certificate_text()});
    }

    bool is_current(const fs::path& folder, const std::vector<std::string>& host_names) const {
        const std::optional<KeyPair> present = KeyPair::read(folder / certificate_file, folder / key_file);
        if (!present || !fs::exists(folder / authority_file)) return false;
        X509* const certificate = present->certificate.get();
        const auto is_named = [&](const std::string& name) {
            return X509_check_ip_asc(certificate, name.c_str(), 0) == 1 ||
                   X509_check_host(certificate, name.c_str(), 0, 0, nullptr) == 1;
        };
        int days = 0;
        return X509_verify(certificate, authority_.key.get()) == 1 &&
               ASN1_TIME_diff(&days, nullptr, nullptr, X509_get0_notAfter(certificate)) &&
               days > renewal_days && std::ranges::all_of(host_names, is_named);
    }

    /// Replacing a server's certificate that another authority has signed would lock out every client.
    void refuse_if_foreign(const fs::path& folder) const {
        const std::optional<KeyPair> present = KeyPair::read(folder / certificate_file, folder / key_file);
        if (!present || X509_verify(present->certificate.get(), authority_.key.get()) == 1) return;
        throw Error(
            fmt::format("{} is from another authority; have that one sign the certificates, or move the "
                        "folder away and give every client a new certificate",
                        printable(folder.native())));
    }

    std::vector<fs::path> finish() && {
        if (!request_.dry_run) state::replace_durably(files_);
        return std::move(written_);
    }

private:
    /// A new authority would lock out every client, so one that cannot be read is never replaced.
    KeyPair find_authority() {
        const fs::path certificate = request_.folder / authority_file;
        const fs::path key = request_.folder / "ca.key";
        if (fs::exists(certificate)) {
            if (std::optional<KeyPair> present = KeyPair::read(certificate, key)) return std::move(*present);
            throw Error(
                fmt::format("{} and ca.key beside it cannot be read as a pair; restore them, or move the "
                            "folder away and give every client a new certificate",
                            printable(certificate.native())));
        }
        if (fs::exists(key) && fs::exists(server_folder(request_.folder)))
            throw Error(printable(certificate.native()) + " is missing; copy it from a client's folder");
        KeyPair made = issue("nvmeofd authority", authority_days, {}, nullptr);
        written_.push_back(certificate);
        files_.push_back({key, made.key_text()});
        files_.push_back({certificate, made.certificate_text()});
        return made;
    }

    const CertificateRequest& request_;
    std::vector<state::Replacement> files_;
    std::vector<fs::path> written_;
    const KeyPair authority_;
};

}  // namespace

std::vector<fs::path> make_certificates(const CertificateRequest& request) {
    Issuer issuer(request);
    const fs::path server = server_folder(request.folder);
    issuer.refuse_if_foreign(server);
    if (!request.server_names.empty()) {
        issuer.certify(server, "nvmeofd server",
                       {{NID_ext_key_usage, "serverAuth"},
                        {NID_subject_alt_name, alternative_names(request.server_names)}},
                       request.server_names);
    } else if (!issuer.is_current(server, {})) {
        throw Error(
            "the server needs a certificate; give --server for each name or address that clients use");
    }
    for (const std::string& client : request.clients)
        issuer.certify(request.folder / "clients" / config::parse_plain_name(client), client,
                       {{NID_ext_key_usage, "clientAuth"}});
    return std::move(issuer).finish();
}

}  // namespace nvmeofd::https
