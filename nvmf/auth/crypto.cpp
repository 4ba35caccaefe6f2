#include "nvmf/auth/crypto.hpp"

#include <fmt/format.h>
#include <openssl/bn.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/kdf.h>

#include "core/error.hpp"
#include "core/handle.hpp"

namespace nvmeofd::auth {
namespace {

/// RFC 7919 asks for at least 400 bits in its largest group.
constexpr size_t exponent_bytes = 64;

using Number = Handle<BIGNUM, BN_clear_free>;
using NumberContext = Handle<BN_CTX, BN_CTX_free>;

const unsigned char* raw(Bytes bytes) {
    return reinterpret_cast<const unsigned char*>(bytes.data());
}

unsigned char* raw_output(std::span<std::byte> bytes) {
    return reinterpret_cast<unsigned char*>(bytes.data());
}

const EVP_MD* algorithm(Hash hash) {
    if (hash == Hash::sha256) return EVP_sha256();
    return hash == Hash::sha384 ? EVP_sha384() : EVP_sha512();
}

Number to_number(Bytes bytes) {
    Number number(BN_bin2bn(raw(bytes), static_cast<int>(bytes.size()), nullptr));
    check_openssl(number != nullptr);
    return number;
}

Number modulus_of(Group group) {
    std::string name = fmt::format("ffdhe{}", 8 * public_value_bytes(group));
    std::array parameters{OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, name.data(), 0),
                          OSSL_PARAM_construct_end()};
    const Handle<EVP_PKEY_CTX, EVP_PKEY_CTX_free> context(EVP_PKEY_CTX_new_from_name(nullptr, "DH", nullptr));
    EVP_PKEY* made = nullptr;
    check_openssl(context && EVP_PKEY_fromdata_init(context.get()) == 1 &&
                  EVP_PKEY_fromdata(context.get(), &made, EVP_PKEY_KEY_PARAMETERS, parameters.data()) == 1);
    const Handle<EVP_PKEY, EVP_PKEY_free> domain(made);
    BIGNUM* modulus = nullptr;
    check_openssl(EVP_PKEY_get_bn_param(domain.get(), OSSL_PKEY_PARAM_FFC_P, &modulus) == 1);
    return Number(modulus);
}

void raise_to_power(const Number& base, Bytes exponent, const Number& modulus, std::span<std::byte> output) {
    const NumberContext context(BN_CTX_new());
    const Number result(BN_new());
    check_openssl(context && result &&
                  BN_mod_exp_mont_consttime(result.get(), base.get(), to_number(exponent).get(),
                                            modulus.get(), context.get(), nullptr) == 1 &&
                  BN_bn2binpad(result.get(), raw_output(output), static_cast<int>(output.size())) > 0);
}

/// The modulus is a safe prime, so the subgroup is the quadratic residues, which leave out 0 and p - 1.
/// The Legendre symbol finds them far more cheaply than raising to the subgroup's order.
bool generates_subgroup(const Number& value, const Number& modulus) {
    if (BN_is_one(value.get()) || BN_cmp(value.get(), modulus.get()) >= 0) return false;
    const NumberContext context(BN_CTX_new());
    check_openssl(context != nullptr);
    return BN_kronecker(value.get(), modulus.get(), context.get()) == 1;
}

}  // namespace

void check_openssl(bool succeeded, std::string_view what) {
    if (succeeded) return;
    const char* const reason = ERR_reason_error_string(ERR_get_error());
    ERR_clear_error();
    throw Error(fmt::format("{}: {}", what, reason ? reason : "it gave no reason"));
}

Secret::~Secret() {
    if (!bytes_.empty()) OPENSSL_cleanse(bytes_.data(), bytes_.size());
}

size_t digest_bytes(Hash hash) {
    return EVP_MD_get_size(algorithm(hash));
}

Secret digest(Hash hash, Bytes data) {
    Secret result(digest_bytes(hash));
    check_openssl(
        EVP_Digest(raw(data), data.size(), raw_output(result.writable()), nullptr, algorithm(hash), nullptr));
    return result;
}

Secret hmac(Hash hash, Bytes key, Bytes data) {
    Secret result(digest_bytes(hash));
    check_openssl(HMAC(algorithm(hash), raw(key), static_cast<int>(key.size()), raw(data), data.size(),
                       raw_output(result.writable()), nullptr));
    return result;
}

Secret hkdf(Hash hash, Bytes key, Bytes info) {
    Secret result(digest_bytes(hash));
    size_t size = digest_bytes(hash);
    const Handle<EVP_PKEY_CTX, EVP_PKEY_CTX_free> context(EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, nullptr));
    check_openssl(context && EVP_PKEY_derive_init(context.get()) == 1 &&
                  EVP_PKEY_CTX_set_hkdf_md(context.get(), algorithm(hash)) == 1 &&
                  EVP_PKEY_CTX_set1_hkdf_key(context.get(), raw(key), static_cast<int>(key.size())) == 1 &&
                  EVP_PKEY_CTX_add1_hkdf_info(context.get(), raw(info), static_cast<int>(info.size())) == 1 &&
                  EVP_PKEY_derive(context.get(), raw_output(result.writable()), &size) == 1);
    return result;
}

bool equal_in_constant_time(Bytes first, Bytes second) {
    return first.size() == second.size() && CRYPTO_memcmp(first.data(), second.data(), first.size()) == 0;
}

size_t public_value_bytes(Group group) {
    constexpr std::array<size_t, 6> bits{0, 2048, 3072, 4096, 6144, 8192};
    return bits.at(static_cast<size_t>(group)) / 8;
}

DiffieHellman::DiffieHellman(Group group, Random& random) : group_(group), exponent_(exponent_bytes) {
    random.fill(exponent_.writable());
}

std::vector<std::byte> DiffieHellman::public_value() const {
    constexpr std::array generator{std::byte{2}};
    std::vector<std::byte> value(public_value_bytes(group_));
    raise_to_power(to_number(generator), exponent_, modulus_of(group_), value);
    return value;
}

std::optional<Secret> DiffieHellman::shared_secret(Bytes peer_value) const {
    const Number modulus = modulus_of(group_);
    const Number peer = to_number(peer_value);
    if (!generates_subgroup(peer, modulus)) return std::nullopt;
    Secret secret(public_value_bytes(group_));
    raise_to_power(peer, exponent_, modulus, secret.writable());
    return secret;
}

}  // namespace nvmeofd::auth
