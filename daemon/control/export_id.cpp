#include "daemon/control/export_id.hpp"

#include <fmt/format.h>

#include "config/values.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::control {
namespace {

bool has_been_used(const state::State& state, const state::NamespaceId& id) {
    return state.has_used(id) || state.disabled.contains(id);
}

/// The key of a loop device, or of its partition, contains that of its backing file. The part after "@" is
/// only a qualifier.
bool is_path_based(std::string_view key) {
    return key.substr(0, key.find('@')).find("path:") != std::string_view::npos;
}

bool is_certain_match(const config::Namespace& wanted, const state::KnownDisk& known,
                      const storage::Fingerprint& found) {
    if (!state::is_same_disk(wanted, &known, found)) return false;
    // A snapshot or a copy shares the fingerprint that release 0.1 stored.
    if (known.fingerprint != found.key && known.location != state::location_of(wanted)) return false;
    // A drive that has been formatted with larger blocks keeps its WWID, and none of its data.
    return !state::is_device(wanted.type) || wanted.block_size.value_or(0) <= known.block_size;
}

}  // namespace

std::optional<EarlierExport> find_earlier_export(const config::Config& config, const state::State& state,
                                                 const config::Namespace& wanted,
                                                 const storage::Fingerprint& found) {
    if (is_path_based(found.key)) return std::nullopt;
    std::optional<EarlierExport> earlier;
    for (const auto& [id, known] : state.disks) {
        if (known.retired || !is_certain_match(wanted, known, found)) continue;
        const config::Subsystem* subsystem = config.find_subsystem(id.subsystem);
        if (earlier || (subsystem && subsystem->find_namespace(id.nsid))) return std::nullopt;
        earlier = EarlierExport{id, known.identity, known.block_size};
        if (const auto serial = state.serials.find(id.subsystem); serial != state.serials.end())
            earlier->serial = serial->second;
    }
    return earlier;
}

bool restore_earlier_export(state::State& state, const EarlierExport& earlier, const state::NamespaceId& id) {
    const state::KnownDisk* known = state.find(id);
    if (!known || known->identity != earlier.identity) return false;
    state::KnownDisk disk = *known;
    disk.retired = 0;
    state.disks.erase(id);
    state.vacated.insert(id);
    state.vacated.erase(earlier.id);
    state.disks[earlier.id] = std::move(disk);
    if (earlier.serial) state.serials[earlier.id.subsystem] = *earlier.serial;
    return true;
}

std::string default_nqn(const std::string& path, Random& random) {
    constexpr size_t longest_name = 24;
    const std::filesystem::path file(path);
    const std::string given = !file.is_absolute()         ? "ssd-" + path
                              : path.starts_with("/dev/") ? file.filename().native()
                                                          : file.stem().native();
    std::string name;
    for (const unsigned char letter : given) {
        if (std::isalnum(letter)) {
            name += static_cast<char>(std::tolower(letter));
        } else if (!name.empty() && !name.ends_with('-')) {
            name += '-';
        }
    }
    name.resize(std::min(name.size(), longest_name));
    if (name.ends_with('-')) name.pop_back();
    return fmt::format("nqn.2026-12.local.nvmeofd:{}-{}", name.empty() ? "disk" : name,
                       config::hex_text(random.make<std::array<uint8_t, 6>>()));
}

uint32_t choose_nsid(const config::Config& config, const state::State& state, const std::string& nqn) {
    std::set<uint32_t> configured;
    if (const config::Subsystem* subsystem = config.find_subsystem(nqn)) {
        for (const config::Namespace& wanted : subsystem->namespaces) configured.insert(wanted.nsid);
    }
    std::set<std::pair<uint64_t, uint32_t>> by_retirement;
    for (state::NamespaceId id{nqn, 1}; id.nsid <= spec::max_nsid; ++id.nsid) {
        if (configured.contains(id.nsid)) continue;
        if (!has_been_used(state, id)) return id.nsid;
        // An NSID that no reload has retired may have been in use until the last start, so it comes last.
        const state::KnownDisk* known = state.find(id);
        by_retirement.emplace(known && known->retired ? known->retired : UINT64_MAX, id.nsid);
    }
    if (!by_retirement.empty()) return by_retirement.begin()->second;
    throw Error(fmt::format("{} has {} namespaces, which is the limit; choose another with --subsystem",
                            quote(nqn), spec::max_nsid));
}

std::optional<std::string> reuse_warning(const state::State& state, const state::NamespaceId& id,
                                         const std::string& location) {
    const state::KnownDisk* known = state.find(id);
    if (!has_been_used(state, id) || (known && known->location == location)) return std::nullopt;
    return fmt::format(
        "NSID {} was {} before; a host that has been reconnecting since then sends its queued writes to the "
        "new disk",
        id.nsid, known && !known->location.empty() ? printable(known->location) : "another disk");
}

}  // namespace nvmeofd::control
