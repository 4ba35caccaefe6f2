#include "csi/calls.hpp"

#include "config/values.hpp"
#include "nvmf/auth/crypto.hpp"

namespace nvmeofd::csi {
namespace {

/// Two of these, a pool's name, '/' and '@' make 128.
constexpr size_t longest_plain_name = 47;
constexpr std::string_view digest_prefix = "sha256-";

grpc::StatusCode code_of(Refusal::Kind kind) {
    using enum Refusal::Kind;
    switch (kind) {
    case bad_request:
    case invalid_config:
    case unsupported: return grpc::INVALID_ARGUMENT;
    case not_found: return grpc::NOT_FOUND;
    case in_use:
    case not_ours: return grpc::FAILED_PRECONDITION;
    case exists: return grpc::ALREADY_EXISTS;
    case busy: return grpc::ABORTED;
    case pool_full: return grpc::RESOURCE_EXHAUSTED;
    case out_of_range: return grpc::OUT_OF_RANGE;
    case in_flight:
    case unreachable: return grpc::UNAVAILABLE;
    case forbidden: return grpc::PERMISSION_DENIED;
    case failed: break;
    }
    return grpc::INTERNAL;
}

}  // namespace

grpc::Status answer(std::string_view call, const std::string& subject, const std::function<void()>& steps) {
    try {
        steps();
        if (!subject.empty()) log::info("{} {}: done", call, quote(subject.substr(0, 128)));
        return grpc::Status::OK;
    } catch (const std::exception& error) {
        const Refusal refusal = Refusal::from(error);
        std::string message = refusal.what();
        for (const std::string& detail : refusal.details()) message += "; " + detail;
        log::warning("{} {}: {}", call, quote(subject.substr(0, 128)), message);
        return {code_of(refusal.kind()), printable(message.substr(0, 2000))};
    }
}

const std::string& required(const std::string& value, std::string_view field) {
    if (value.empty()) rpc::bad_request(fmt::format("{} is required", field));
    return value;
}

std::optional<VolumeName> name_in(const std::string& id, bool is_snapshot) {
    try {
        return is_snapshot ? VolumeName::parse_snapshot(id) : VolumeName::parse_volume(id);
    } catch (const Error&) {
        return std::nullopt;
    }
}

VolumeName require_name(const std::string& id, bool is_snapshot) {
    if (std::optional<VolumeName> name = name_in(id, is_snapshot)) return std::move(*name);
    throw Refusal(Refusal::Kind::not_found,
                  fmt::format("there is no {} with that id", is_snapshot ? "snapshot" : "volume"));
}

std::string plain_name_for(const std::string& name) {
    if (config::is_plain_name(name, longest_plain_name) && !name.starts_with(digest_prefix)) return name;
    const auth::Secret digest = auth::digest(auth::Hash::sha256, std::as_bytes(std::span(name)));
    return std::string(digest_prefix) +
           config::hex_text({reinterpret_cast<const uint8_t*>(auth::Bytes(digest).data()), 20});
}

std::optional<std::string> value_in(const Strings& strings, const std::string& key) {
    const auto found = strings.find(key);
    return found == strings.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace nvmeofd::csi
