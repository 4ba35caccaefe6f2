#include "daemon/state/identity.hpp"

#include <algorithm>

#include "config/values.hpp"

namespace nvmeofd::state {
namespace {

template <class Bytes>
std::optional<Bytes> unless_zero(const Bytes& bytes) {
    return bytes == Bytes{} ? std::nullopt : std::optional(bytes);
}

/// How many of the identifiers in `part` are also in `whole`.
size_t shared_identifiers(const target::Identity& part, const target::Identity& whole) {
    const std::vector<std::string> all = identifiers_of(whole);
    size_t shared = 0;
    for (const std::string& one : identifiers_of(part)) shared += std::count(all.begin(), all.end(), one);
    return shared;
}

bool has_type(const KnownDisk& known, config::NamespaceType type) {
    return known.type == config::keyword(type);
}

}  // namespace

bool keeps_data(config::NamespaceType type) {
    return type != config::NamespaceType::ram && type != config::NamespaceType::null;
}

std::string location_of(const config::Namespace& wanted) {
    return wanted.type == config::NamespaceType::rbd ? wanted.image.text() : wanted.path;
}

std::vector<std::string> identifiers_of(const target::Identity& identity) {
    std::vector<std::string> identifiers;
    if (unless_zero(identity.uuid)) identifiers.push_back("uuid-" + config::uuid_text(identity.uuid));
    if (unless_zero(identity.nguid)) identifiers.push_back("nguid-" + config::hex_text(identity.nguid));
    if (unless_zero(identity.eui64)) identifiers.push_back("eui64-" + config::hex_text(identity.eui64));
    return identifiers;
}

target::Identity random_identity(Random& random) {
    target::Identity identity{.uuid = random.make<config::Uuid>(), .nguid = random.make<config::Nguid>()};
    identity.uuid[6] = (identity.uuid[6] & 0x0f) | 0x40;  // version 4 (RFC 4122, section 4.4)
    identity.uuid[8] = (identity.uuid[8] & 0x3f) | 0x80;
    return identity;
}

std::string random_serial(Random& random) {
    return config::hex_text(random.make<std::array<uint8_t, 10>>());
}

std::optional<target::Identity> configured_identity(const config::Namespace& wanted) {
    if (!wanted.uuid && !wanted.nguid && !wanted.eui64) return std::nullopt;
    return target::Identity{.uuid = wanted.uuid.value_or(config::Uuid{}),
                            .nguid = wanted.nguid.value_or(config::Nguid{}),
                            .eui64 = wanted.eui64.value_or(config::Eui64{})};
}

void pin_identity(config::Namespace& wanted, const target::Identity& identity) {
    wanted.uuid = unless_zero(identity.uuid);
    wanted.nguid = unless_zero(identity.nguid);
    wanted.eui64 = unless_zero(identity.eui64);
}

std::optional<target::Identity> expected_identity(const config::Namespace& wanted, const KnownDisk* known) {
    const std::optional<target::Identity> given = configured_identity(wanted);
    if (!known) return given;
    if (!given || shared_identifiers(*given, known->identity) == identifiers_of(*given).size()) {
        return known->identity;
    }
    return given;
}

bool is_relabelled(const config::Namespace& wanted, const KnownDisk& known) {
    return expected_identity(wanted, &known) != known.identity ||
           wanted.block_size.value_or(known.block_size) != known.block_size;
}

bool is_redirected(const config::Namespace& wanted, const KnownDisk& known) {
    return known.retired || !has_type(known, wanted.type) || known.location != location_of(wanted);
}

bool accepts_another_disk(const config::Namespace& wanted, const KnownDisk* known) {
    if (!known || (!keeps_data(wanted.type) && has_type(*known, wanted.type))) return true;
    const std::optional<target::Identity> given = configured_identity(wanted);
    return given ? shared_identifiers(*given, known->identity) == 0 : is_redirected(wanted, *known);
}

bool may_create(const config::Namespace& wanted, const State& state, const NamespaceId& id) {
    const auto is_wanted_again = [&](const KnownDisk& disk) { return !is_redirected(wanted, disk); };
    const auto former = state.former.find(id);
    if (former != state.former.end() && std::ranges::any_of(former->second, is_wanted_again)) return false;
    const KnownDisk* known = state.find(id);
    return !known || (is_redirected(wanted, *known) && accepts_another_disk(wanted, known));
}

bool is_same_disk(const config::Namespace& wanted, const KnownDisk* known,
                  const storage::Fingerprint& found) {
    return known && has_type(*known, wanted.type) && known->fingerprint == found.key;
}

KnownDisk describe_disk(const config::Namespace& wanted, const KnownDisk* same,
                        const storage::Fingerprint& found, const storage::Geometry& geometry,
                        Random& random) {
    const std::optional<target::Identity> expected = expected_identity(wanted, same);
    KnownDisk disk{
        .type = std::string(config::keyword(wanted.type)),
        .location = location_of(wanted),
        .fingerprint = found.key,
        .description = found.description,
        .identity = expected ? *expected : random_identity(random),
        .block_size = wanted.block_size.value_or(same ? same->block_size : geometry.smallest_block)};
    disk.size = served_size(wanted, geometry.size, disk.block_size);
    disk.has_record = same && same->has_record && same->identity == disk.identity;
    return disk;
}

uint64_t served_size(const config::Namespace& wanted, uint64_t disk_bytes, uint32_t block_size) {
    // Disks never shrink at our hands, so one that is ours alone is made smaller by serving less of it.
    if (!keeps_data(wanted.type)) disk_bytes = std::min(disk_bytes, wanted.size.value_or(disk_bytes));
    return disk_bytes - disk_bytes % block_size;
}

}  // namespace nvmeofd::state
