#include "daemon/backup/saved_configuration.hpp"

#include <sys/stat.h>

#include "core/storage/sysfs.hpp"
#include "daemon/backup/formats.hpp"
#include "daemon/state/drop_in_names.hpp"

namespace nvmeofd::backup {
namespace {

std::filesystem::path last_good_file(const state::Directory& directory) {
    return directory.path() / "last-good.json";
}

/// A broken drop-in keeps its stored text. A missing one was removed by a command, unless its whole directory
/// is missing.
SavedConfiguration with_own_drop_ins(SavedConfiguration saved, const std::filesystem::path& file) {
    const std::filesystem::path directory = config::drop_in_directory(file);
    if (std::error_code ignored; !std::filesystem::is_directory(directory, ignored)) return saved;
    std::map<std::string, std::string> stored = saved.drop_ins;
    std::erase_if(saved.drop_ins, [](const auto& entry) { return state::is_own_drop_in(entry.first); });
    for (const std::filesystem::path& drop_in : storage::sysfs::entries(directory)) {
        const std::string name = drop_in.filename();
        if (!state::is_own_drop_in(name)) continue;
        const config::Source source{drop_in, state::read_file(drop_in).value_or("")};
        if (config::parse_drop_in(source).ok()) {
            saved.drop_ins[name] = source.text;
        } else {
            saved.drop_ins.insert(stored.extract(name));
        }
    }
    return saved;
}

}  // namespace

SavedConfiguration SavedConfiguration::of(const std::vector<config::Source>& sources,
                                          config::KeyFiles key_files) {
    SavedConfiguration saved{.main_file = sources.at(0).text, .key_files = std::move(key_files)};
    for (const config::Source& source : std::span(sources).subspan(1)) {
        if (!source.skipped) saved.drop_ins[std::filesystem::path(source.name).filename()] = source.text;
    }
    return saved;
}

std::vector<config::Source> SavedConfiguration::sources_at(const std::filesystem::path& file) const {
    std::vector<config::Source> sources{{file, main_file}};
    for (const auto& [name, text] : drop_ins)
        sources.push_back({config::drop_in_directory(file) / name, text});
    return sources;
}

void save_last_good(const state::Directory& directory, const SavedConfiguration& saved) {
    std::string text = encode(saved);
    if (state::read_file(last_good_file(directory)) != text)
        state::write_durably(last_good_file(directory), std::move(text));
}

std::optional<SavedConfiguration> load_last_good(const state::Directory& directory,
                                                 const std::filesystem::path& file) {
    const std::optional<SavedConfiguration> saved =
        decode_file(last_good_file(directory), decode_configuration);
    if (!saved) return std::nullopt;
    SavedConfiguration current = with_own_drop_ins(*saved, file);
    return config::merge(current.sources_at(file)).ok() ? current : *saved;
}

int64_t time_of_last_good(const state::Directory& directory) {
    struct stat status {};
    stat(last_good_file(directory).c_str(), &status);
    return status.st_mtim.tv_sec * std::nano::den + status.st_mtim.tv_nsec;
}

}  // namespace nvmeofd::backup
