#include "csi/host/host_name.hpp"

#include <cstring>

#include "config/values.hpp"
#include "core/random.hpp"
#include "nvmf/auth/crypto.hpp"
#include "nvmf/spec/fabrics.hpp"

namespace nvmeofd::csi {
namespace {

constexpr size_t publication_digits = 8;

bool is_publication(std::string_view text) {
    return text.size() == publication_digits &&
           text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace

std::string parse_node_id(std::string_view text) {
    config::check_nqn(text);
    if (!text.starts_with("nqn.")) throw Error("expected an NQN, as in nqn.2026-12.io.example:node1");
    if (text.find(',') != std::string::npos) throw Error("Linux cannot use an NQN that has a comma");
    if (constexpr size_t longest = spec::max_nqn_bytes - publication_digits - 1; text.size() > longest)
        throw Error(fmt::format("expected at most {} bytes, as the driver adds to it", longest));
    return std::string(text);
}

std::string parse_publication(std::string_view text) {
    if (!is_publication(text)) throw Error(fmt::format("expected {} hexadecimal digits", publication_digits));
    return std::string(text);
}

std::string new_publication() {
    return config::hex_text(SystemRandom().make<std::array<uint8_t, publication_digits / 2>>());
}

std::string host_of(const std::string& node, const std::string& publication) {
    return node + ':' + publication;
}

std::string node_of(const std::string& host) {
    return publication_of(host).empty() ? host : host.substr(0, host.rfind(':'));
}

std::string publication_of(const std::string& host) {
    const size_t colon = host.rfind(':');
    return colon != std::string::npos && is_publication(host.substr(colon + 1)) ? host.substr(colon + 1) : "";
}

std::string host_id_of(const std::string& host) {
    const auth::Secret digest = auth::digest(auth::Hash::sha256, std::as_bytes(std::span(host)));
    Uuid id{};
    std::memcpy(id.data(), auth::Bytes(digest).data(), id.size());
    return uuid_text(version_4_uuid(id));
}

}  // namespace nvmeofd::csi
