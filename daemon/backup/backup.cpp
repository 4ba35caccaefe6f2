#include "daemon/backup/backup.hpp"

#include <sys/stat.h>
#include <sys/utsname.h>

#include "core/storage/sysfs.hpp"
#include "daemon/backup/formats.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::backup {
namespace {

std::string host_name() {
    utsname names{};
    uname(&names);
    return names.nodename;
}

}  // namespace

int64_t nanoseconds_now() {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// A standby that was cloned from the active server has its machine id, and may have its name.
std::string server_of(const state::Directory& directory) {
    return state::short_digest(
        fmt::format("{} {} {} {}", storage::sysfs::text("/etc/machine-id"),
                    storage::sysfs::text("/sys/class/dmi/id/product_uuid"), host_name(),
                    std::filesystem::weakly_canonical(directory.path() / "state.json").native()));
}

std::string record_name(const target::Identity& identity) {
    return state::identifiers_of(identity).at(0);
}

std::optional<DatedRecord> load_dated_record(const state::Directory& directory,
                                             const target::Identity& identity) {
    // The time first, so that a record never passes for a later one than it is.
    struct stat status {};
    stat(directory.record_file(identity).c_str(), &status);
    const std::optional<target::NamespaceRecord> record = directory.load_record(identity);
    if (!record) return std::nullopt;
    return DatedRecord{*record, status.st_mtim.tv_sec * std::nano::den + status.st_mtim.tv_nsec};
}

Backup make_backup(const state::Directory& directory, SavedConfiguration configuration, state::State state) {
    Backup backup{.server = server_of(directory),
                  .host_name = host_name(),
                  .made = nanoseconds_now(),
                  .configuration = std::move(configuration),
                  .state = std::move(state),
                  .denials = load_denials(directory)};
    for (const std::string& host :
         config::merge(backup.configuration.sources_at("config.json")).config.denied_hosts)
        backup.denials.try_emplace({"", host}, written_by_hand);
    for (const auto& [id, disk] : backup.state.disks) {
        if (disk.retired) continue;
        if (const std::optional<DatedRecord> record = load_dated_record(directory, disk.identity)) {
            backup.records[record_name(disk.identity)] = *record;
        } else if (disk.has_record) {
            throw Error(fmt::format("the reservations of {} are lost; restore them, or run `nvmeofctl adopt`",
                                    id.text()));
        }
    }
    state::VolumeRecords volumes = state::load_volume_records(directory);
    if (!volumes.unreadable.empty()) throw Error(volumes.unreadable.begin()->second);
    // A standby would remove the disk of an unfinished one.
    std::erase_if(volumes.records, std::not_fn(&state::VolumeRecord::is_ready));
    backup.volumes = std::move(volumes.records);
    return backup;
}

std::vector<std::string> left_out_of_backup(const config::Config& config) {
    std::set<std::string> lines;
    config::for_each_key(config, [&](const config::KeySource& source, const auth::KeyFormat&) {
        if (const auto* const credential = std::get_if<config::KeyCredential>(&source))
            lines.insert(
                fmt::format("the credential {} is not in the backup; copy it with the unit's LoadCredential=",
                            quote(credential->name)));
    });
    if (config.remote_management)
        lines.insert(fmt::format("the certificates are not in the backup; copy {}",
                                 printable(config.remote_management->certificates)));
    return {lines.begin(), lines.end()};
}

Backup read_backup(const std::filesystem::path& file) {
    std::optional<Backup> backup = decode_file(file, decode_backup);
    if (!backup) throw_errno("cannot read " + printable(file.native()), ENOENT);
    return std::move(*backup);
}

void write_backup(const std::filesystem::path& file, std::string text) {
    // A link is followed, as replacing /dev/stdout would break the machine.
    const std::filesystem::path target = std::filesystem::weakly_canonical(std::filesystem::absolute(file));
    if (!std::filesystem::is_directory(target.parent_path()))
        throw_errno("cannot write " + printable(file.native()), ENOENT);
    if (std::filesystem::exists(std::filesystem::symlink_status(target)) &&
        !(std::filesystem::is_regular_file(target) && may_be_backup(state::read_file(target).value_or("")))) {
        throw Error(printable(file.native()) + " exists, and is no backup; choose another name");
    }
    state::write_durably(target, std::move(text));
}

}  // namespace nvmeofd::backup
