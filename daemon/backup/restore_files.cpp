#include "daemon/backup/restore_files.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "config/serialize.hpp"
#include "config/spelling.hpp"
#include "core/storage/sysfs.hpp"
#include "core/text.hpp"
#include "daemon/backup/restore_volumes.hpp"
#include "daemon/state/drop_in_names.hpp"

namespace nvmeofd::backup {
namespace {

config::Config valid_config(const SavedConfiguration& saved, const std::filesystem::path& file) {
    config::Loaded loaded = config::merge(saved.sources_at(file));
    if (!loaded.ok()) throw Error("the backup's configuration is refused: " + loaded.errors.front().text());
    return std::move(loaded.config);
}

/// Whether `config` gives the access that `denial` took away. A denial on one subsystem outlasts one on all,
/// so that does not count for it.
bool grants(const config::Config& config, const Denial& denial) {
    const auto grants_it = [&](const config::Subsystem& subsystem) {
        if (denial.subsystem.empty()) return subsystem.admits(denial.host) && !config.denies(denial.host);
        return subsystem.nqn == denial.subsystem &&
               (denial.host.empty() ? subsystem.allow_any_host : subsystem.admits(denial.host));
    };
    return std::ranges::any_of(config.subsystems, grants_it);
}

/// Those that are in force here and that the backup's server did not know of.
std::set<Denial> newer_denials(const Backup& backup, const Present& present, const Denials& log,
                               bool is_same_server) {
    std::set<Denial> newer;
    for (const auto& [denial, time] : log) {
        const auto known = backup.denials.find(denial);
        const bool is_known =
            time == written_by_hand || (known != backup.denials.end() && known->second >= time);
        if (!is_known && (time > present.as_of || !grants(present.config, denial))) newer.insert(denial);
    }
    // Only another server's backup can be newer than what is in force. One that was written by hand here
    // is not logged.
    for (const std::string& host : present.config.denied_hosts) {
        if (is_same_server || !log.contains({"", host})) newer.insert({"", host});
    }
    return newer;
}

/// The backup's, but for those that would make an entry that was written by hand here look inherited.
Denials denials_to_log(const Backup& backup, const config::Config& present, const Denials& log,
                       bool is_same_server) {
    Denials denials = backup.denials;
    std::erase_if(denials, [&](const auto& entry) {
        const auto& [denial, time] = entry;
        return time == written_by_hand && !log.contains(denial) &&
               (is_same_server || present.denies(denial.host));
    });
    return denials;
}

class Restorer {
public:
    Restorer(const Backup& backup, std::filesystem::path file)
        : file_(std::move(file)),
          config_(valid_config(backup.configuration, file_)),
          result_{backup.configuration} {}

    /// Call it first for those that have no host, as a host cannot be kept out of an open subsystem.
    void keep(Denial denial, const config::Config& present) {
        // A subsystem that has been renamed since still has its serial.
        const config::Subsystem* const now = present.find_subsystem(denial.subsystem);
        if (now && now->serial && !config_.find_subsystem(now->nqn)) {
            if (const auto* then =
                    config::find_by(config_.subsystems, &config::Subsystem::serial, now->serial))
                denial.subsystem = then->nqn;
        }
        if (denial.subsystem.empty()) {
            if (present.denies(denial.host) || grants(config_, denial)) deny_everywhere(denial.host);
        } else if (grants(config_, denial)) {
            denial.host.empty() ? close(denial.subsystem) : unlist(denial);
        }
    }

    RestoredFiles finish() && {
        const config::Config config = valid_config(result_.configuration, file_);
        std::map<std::filesystem::path, std::optional<std::string>> wanted;
        for (const std::filesystem::path& drop_in :
             storage::sysfs::entries(config::drop_in_directory(file_))) {
            if (config::is_drop_in_name(drop_in.filename().native())) wanted[drop_in] = std::nullopt;
        }
        for (const config::Source& source : result_.configuration.sources_at(file_))
            wanted[source.name] = source.text;

        // If the restore is interrupted, no file may admit a host before its key and the denials are there.
        std::set<std::string> key_files;
        config::for_each_key(config, [&](const config::KeySource& source, const auth::KeyFormat& format) {
            const auto* const key_file = std::get_if<config::KeyFile>(&source);
            if (key_file && key_files.insert(key_file->path).second) write_key(key_file->path, format);
        });
        const auto write_now = [&](const std::filesystem::path& name) {
            if (const auto entry = wanted.extract(name)) write(entry.key(), entry.mapped());
        };
        const std::filesystem::path own_denials = config::drop_in_directory(file_) / state::denials_drop_in;
        if (wanted[own_denials]) write_now(own_denials);
        for (const config::Source& source : result_.configuration.sources_at(file_)) {
            const config::Loaded one =
                source.name == file_ ? config::parse(source) : config::parse_drop_in(source);
            if (!one.config.denied_hosts.empty()) write_now(source.name);
        }
        for (const auto& [name, text] : wanted) write(name, text);
        return std::move(result_);
    }

private:
    template <class Change>
    void edit(const std::string& name, Change change) {
        std::string& text = result_.configuration.drop_ins.try_emplace(name, "{}").first->second;
        config::Config contents = config::parse_drop_in({name, text}).config;
        change(contents);
        text = config::serialize(contents, config::Secrets::reveal);
    }

    /// Returns false if `origin` is in a file that nvmeofctl does not write.
    template <class Change>
    bool edit_own(const std::string& nqn, const config::Origin& origin, Change change) {
        const std::string name = state::subsystem_drop_in(nqn);
        if (origin.file != (config::drop_in_directory(file_) / name).native()) return false;
        edit(name, [&](config::Config& contents) {
            change(*config::find_by(contents.subsystems, &config::Subsystem::nqn, nqn));
        });
        return true;
    }

    config::Subsystem& subsystem(const std::string& nqn) {
        return *config::find_by(config_.subsystems, &config::Subsystem::nqn, nqn);
    }

    void deny_everywhere(const std::string& host) {
        if (config_.denies(host)) return;
        edit(state::denials_drop_in,
             [&](config::Config& contents) { contents.denied_hosts.push_back(host); });
        config_.denied_hosts.push_back(host);
        result_.notes.push_back(fmt::format(
            "host {} was denied after the backup, and is denied on every subsystem", quote(host)));
    }

    void close(const std::string& nqn) {
        if (!edit_own(nqn, subsystem(nqn).origin,
                      [](config::Subsystem& entry) { entry.allow_any_host = false; })) {
            result_.notes.push_back(
                fmt::format("{} was closed after the backup, and {} opens it to any host again", quote(nqn),
                            subsystem(nqn).origin.text()));
            return;
        }
        subsystem(nqn).allow_any_host = false;
        result_.notes.push_back(fmt::format(
            "{} was closed to hosts that are not listed after the backup, and stays so", quote(nqn)));
    }

    void unlist(const Denial& denial) {
        const config::Subsystem& listing = subsystem(denial.subsystem);
        const auto remove = [&](config::Subsystem& entry) {
            std::erase_if(entry.hosts, [&](const config::Host& host) { return host.nqn == denial.host; });
        };
        if (listing.allow_any_host || !edit_own(listing.nqn, listing.find_host(denial.host)->origin, remove))
            return deny_everywhere(denial.host);
        remove(subsystem(denial.subsystem));
        result_.notes.push_back(fmt::format("host {} was denied on {} after the backup, and stays so",
                                            quote(denial.host), quote(denial.subsystem)));
    }

    /// A file that has the key keeps its comments. One that holds anything but a key is not overwritten.
    void write_key(const std::string& path, const auth::KeyFormat& format) {
        const auto saved = result_.configuration.key_files.find(path);
        if (saved == result_.configuration.key_files.end())
            throw Error("the backup lacks the key file " + printable(path));
        const auth::Key key = auth::Key::parse_as(format, saved->second);
        if (!config::trimmed(state::read_file(path).value_or("")).empty()) {
            try {
                if (config::read_key_file(path, format) == key) return;
            } catch (const Error& error) {
                throw Error(
                    fmt::format("{}; move it away to have the backup's key written there", error.what()));
            }
        }
        std::filesystem::path folder = std::filesystem::path(path).parent_path();
        while (access(folder.c_str(), F_OK) != 0 && folder.has_relative_path()) folder = folder.parent_path();
        if (access(folder.c_str(), W_OK) != 0) {
            throw Error(fmt::format(
                "cannot write {}: {}; if the service's sandbox forbids it, stop nvmeofd and restore again",
                printable(path), errno_text(errno)));
        }
        write(path, key.reveal() + '\n');
    }

    void write(const std::filesystem::path& file, const std::optional<std::string>& text) {
        const std::optional<std::string> old = state::read_file(file);
        if (old == text) return;
        if (old) result_.writes.push_back({file.native() + ".bak", old});
        result_.writes.push_back({file, text});
    }

    const std::filesystem::path file_;
    config::Config config_;
    RestoredFiles result_;
};

}  // namespace

std::vector<std::string> RestoredFiles::effects() const {
    return config::collect<std::string>(writes, [](const state::Replacement& write) {
        return (write.contents ? "write " : "remove ") + printable(write.file.native());
    });
}

RestoredFiles plan_files(Backup backup, const std::filesystem::path& file, const Present& present,
                         const state::Directory& directory) {
    const RestoredVolumes volumes = plan_volumes(backup, file, present.config, directory);
    const Denials log = load_denials(directory);
    const bool is_same_server = backup.server == server_of(directory);
    Restorer restorer(backup, file);
    for (const Denial& denial : newer_denials(backup, present, log, is_same_server))
        restorer.keep(denial, present.config);
    RestoredFiles files = std::move(restorer).finish();
    files.denials = denials_to_log(backup, present.config, log, is_same_server);
    // Last, as the volume service would serve a record that has no drop-in yet, even on a standby.
    files.writes.insert(files.writes.end(), volumes.records.begin(), volumes.records.end());
    files.notes.insert(files.notes.end(), volumes.notes.begin(), volumes.notes.end());
    return files;
}

}  // namespace nvmeofd::backup
