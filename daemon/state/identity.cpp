#include "daemon/state/identity.hpp"

#include <algorithm>

#include "config/values.hpp"
#include "core/storage/fingerprint.hpp"
#include "daemon/state/durable_file.hpp"

namespace nvmeofd::state {
namespace {

template <class Bytes>
std::optional<Bytes> unless_zero(const Bytes& bytes) {
    return bytes == Bytes{} ? std::nullopt : std::optional(bytes);
}

/// How many of the identifiers in `part` are also in `whole`.
size_t shared_identifiers(const target::Identity& part, const target::Identity& whole) {
    const std::vector<std::string> all = identifiers_of(whole);
    return std::ranges::count_if(identifiers_of(part),
                                 [&](const auto& one) { return config::contains(all, one); });
}

bool has_type(const KnownDisk& known, config::NamespaceType type) {
    return known.type == config::keyword(type);
}

/// `export` makes a file before it writes the drop-in that names it.
bool is_from_export(const config::Namespace& wanted, const NamespaceId& id) {
    const std::string name = std::filesystem::path(wanted.origin.file).filename();
    return name.starts_with("nvmeofctl-") && name.ends_with("-" + short_digest(id.subsystem) + ".json") &&
           configured_identity(wanted);
}

bool has_earlier_key(const KnownDisk& known, const storage::Fingerprint& found) {
    return !found.earlier_key.empty() && known.fingerprint == found.earlier_key;
}

/// WWIDs are not compared, as some models give every unit the same.
bool has_changed_driver(const KnownDisk& known, const storage::Fingerprint& found) {
    return storage::is_ssd_key(known.ssd_key, found.key) ||
           storage::is_ssd_key(found.ssd_key, known.fingerprint);
}

}  // namespace

bool keeps_data(config::NamespaceType type) {
    return type != config::NamespaceType::ram && type != config::NamespaceType::null;
}

std::string location_of(const config::Namespace& wanted) {
    if (wanted.type == config::NamespaceType::nvme) return wanted.ssd.text();
    return wanted.type == config::NamespaceType::rbd ? wanted.image.text() : wanted.path;
}

bool is_device(config::NamespaceType type) {
    return type == config::NamespaceType::block || type == config::NamespaceType::nvme;
}

std::vector<std::string> identifiers_of(const target::Identity& identity) {
    std::vector<std::string> identifiers;
    if (unless_zero(identity.uuid)) identifiers.push_back("uuid-" + config::uuid_text(identity.uuid));
    if (unless_zero(identity.nguid)) identifiers.push_back("nguid-" + config::hex_text(identity.nguid));
    if (unless_zero(identity.eui64)) identifiers.push_back("eui64-" + config::hex_text(identity.eui64));
    return identifiers;
}

bool is_identifier(std::string_view text) {
    const std::string_view kind = text.substr(0, text.find('-'));
    return (kind == "uuid" || kind == "nguid" || kind == "eui64") && text.size() > kind.size() &&
           text.find_first_not_of("0123456789abcdef-", kind.size()) == std::string_view::npos;
}

target::Identity random_identity(Random& random) {
    return {.uuid = version_4_uuid(random.make<Uuid>()), .nguid = random.make<config::Nguid>()};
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
    if (is_from_export(wanted, id)) return false;
    const auto is_wanted_again = [&](const KnownDisk& disk) { return !is_redirected(wanted, disk); };
    const auto former = state.former.find(id);
    if (former != state.former.end() && std::ranges::any_of(former->second, is_wanted_again)) return false;
    const KnownDisk* known = state.find(id);
    return !known || (is_redirected(wanted, *known) && accepts_another_disk(wanted, known));
}

bool is_entry_of(const KnownDisk& known, const storage::Fingerprint& found) {
    return known.fingerprint == found.key || has_changed_driver(known, found) ||
           (!found.earlier_key_is_ambiguous && has_earlier_key(known, found));
}

bool is_same_disk(const config::Namespace& wanted, const KnownDisk* known,
                  const storage::Fingerprint& found) {
    if (!known || !is_entry_of(*known, found)) return false;
    return has_type(*known, wanted.type) || has_changed_driver(*known, found);
}

void set_fingerprint(KnownDisk& known, const storage::Fingerprint& found) {
    known.fingerprint = found.key;
    known.description = found.description;
    known.earlier_fingerprint = found.earlier_key;
    known.ssd_key = found.ssd_key;
}

void upgrade_fingerprints(State& state, const NamespaceId& id, const config::Namespace& wanted,
                          const storage::Fingerprint& found, uint64_t disk_bytes) {
    const auto follow_driver = [&](KnownDisk& known) {
        if (!has_changed_driver(known, found)) return;
        set_fingerprint(known, found);
        known.type = config::keyword(wanted.type);
    };
    if (const auto present = state.disks.find(id); present != state.disks.end())
        follow_driver(present->second);
    if (const auto former = state.former.find(id); former != state.former.end())
        std::ranges::for_each(former->second, follow_driver);

    KnownDisk* known = found.earlier_key.empty() ? nullptr : state.find_disk(id, found.earlier_key);
    if (!known || !has_type(*known, wanted.type)) return;
    if (found.earlier_key_is_ambiguous &&
        (known->location != location_of(wanted) ||
         known->size != served_size(wanted, disk_bytes, known->block_size))) {
        return;
    }
    set_fingerprint(*known, found);
}

bool has_failed_flush(const State& state, const storage::Fingerprint& disk) {
    if (disk.key.empty()) return false;
    bool failed = false;
    state.for_each_disk(
        [&](const KnownDisk& known) { failed |= known.flush_failed && is_entry_of(known, disk); });
    return failed;
}

bool set_failed_flush(State& state, const storage::Fingerprint& disk, bool failed) {
    if (disk.key.empty()) return false;  // an empty key would match every null disk
    bool changed = false;
    state.for_each_disk([&](KnownDisk& known) {
        if (is_entry_of(known, disk)) changed |= std::exchange(known.flush_failed, failed) != failed;
    });
    return changed;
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
        .earlier_fingerprint = found.earlier_key,
        .ssd_key = found.ssd_key,
        .identity = expected ? *expected : random_identity(random),
        .block_size = wanted.block_size.value_or(same ? same->block_size : geometry.smallest_block)};
    disk.size = served_size(wanted, geometry.size, disk.block_size);
    disk.has_record = same && same->has_record && same->identity == disk.identity;
    return disk;
}

uint64_t served_size(const config::Namespace& wanted, uint64_t disk_bytes, uint32_t block_size) {
    // The daemon never shrinks a disk. A RAM or null disk is made smaller by serving less of it.
    if (!keeps_data(wanted.type)) disk_bytes = std::min(disk_bytes, wanted.size.value_or(disk_bytes));
    return disk_bytes - disk_bytes % block_size;
}

}  // namespace nvmeofd::state
