#include "daemon/backup/denials.hpp"

#include "daemon/backup/formats.hpp"

namespace nvmeofd::backup {
namespace {

std::filesystem::path denials_file(const state::Directory& directory) {
    return directory.path() / "denials.json";
}

void save_denials(const state::Directory& directory, Denials denials) {
    while (denials.size() > denials_kept)
        denials.erase(std::ranges::min_element(denials, {}, &Denials::value_type::second));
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
    for (const auto& [denial, time] : more) merged[denial] = std::max(merged[denial], time);
    if (merged != present) save_denials(directory, std::move(merged));
}

}  // namespace nvmeofd::backup
