#include "daemon/backup/denials.hpp"

#include "config/volume_name.hpp"
#include "daemon/backup/formats.hpp"

namespace nvmeofd::backup {
namespace {

std::filesystem::path denials_file(const state::Directory& directory) {
    return directory.path() / "denials.json";
}

/// Of those on volumes, or of the others.
void keep_latest(Denials& denials, bool of_volumes, size_t most) {
    std::vector<Denials::iterator> entries;
    for (auto entry = denials.begin(); entry != denials.end(); ++entry) {
        if (config::is_nqn_of_a_volume(entry->first.subsystem) == of_volumes) entries.push_back(entry);
    }
    if (entries.size() <= most) return;
    std::ranges::sort(entries, std::greater(), [](Denials::iterator entry) { return entry->second; });
    for (const auto entry : std::span(entries).subspan(most)) denials.erase(entry);
}

void save_denials(const state::Directory& directory, Denials denials) {
    keep_latest(denials, false, denials_kept);
    keep_latest(denials, true, detachments_kept);
    state::write_durably(denials_file(directory), encode(denials));
}

}  // namespace

Denials load_denials(const state::Directory& directory) {
    try {
        return decode_file(denials_file(directory), decode_denials).value_or(Denials());
    } catch (const Error& error) {
        if (error.code() != EBADMSG) throw;
        throw Error(fmt::format("{}; delete it, and check after a restore which hosts it has let in again",
                                error.what()),
                    EBADMSG);
    }
}

void log_denials(const state::Directory& directory, const std::vector<Denial>& made) {
    Denials denials = load_denials(directory);
    // Later than the last one, even if the clock has been set back.
    for (const Denial& denial : made) denials[denial] = std::max(denials[denial] + 1, nanoseconds_now());
    save_denials(directory, std::move(denials));
}

void forget_denials(const state::Directory& directory, const std::string& subsystem) {
    Denials denials = load_denials(directory);
    if (std::erase_if(denials, [&](const auto& entry) { return entry.first.subsystem == subsystem; }))
        save_denials(directory, std::move(denials));
}

void merge_denials(const state::Directory& directory, const Denials& more) {
    const Denials present = load_denials(directory);
    Denials merged = present;
    std::erase_if(merged, [](const auto& entry) { return entry.second == written_by_hand; });
    for (const auto& [denial, time] : more) merged[denial] = std::max(merged[denial], time);
    if (merged != present) save_denials(directory, std::move(merged));
}

}  // namespace nvmeofd::backup
