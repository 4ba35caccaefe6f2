#include "tests/sim/control/disk_model.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "config/values.hpp"
#include "core/error.hpp"
#include "core/storage/kernel_disk.hpp"

namespace nvmeofd::sim {
namespace {

DiskModel* present_model = nullptr;

DiskId inode_of(int descriptor) {
    struct stat status {};
    if (fstat(descriptor, &status) != 0) throw_errno("cannot examine a disk of the model");
    return status.st_ino;
}

int result_of_sync(bool fails) {
    if (!fails) return 0;
    errno = EIO;
    return -1;
}

}  // namespace

// The linker sends the calls here. No run loses power, so nothing has to be synced.
extern "C" int __wrap_fsync(int /*descriptor*/) {
    return result_of_sync(present_model && present_model->fsync_fails());
}

extern "C" int __wrap_fdatasync(int descriptor) {
    return result_of_sync(present_model && present_model->flush_fails(descriptor));
}

DiskModel::DiskModel(Journal& journal) : journal_(journal) {
    present_model = this;
}

DiskModel::~DiskModel() {
    present_model = nullptr;
}

std::optional<DiskId> DiskModel::disk_at(const std::filesystem::path& path) {
    FileDescriptor anchor(open(path.c_str(), O_PATH | O_CLOEXEC));
    if (!anchor) return std::nullopt;
    const DiskId id = inode_of(anchor.get());
    disks_.try_emplace(id, Disk{.anchor = std::move(anchor), .number = disks_.size()});
    return id;
}

DiskId DiskModel::disk_behind(storage::Disk& disk) {
    const int descriptor = dynamic_cast<storage::KernelDisk&>(disk).descriptor();
    return disk_at(fmt::format("/proc/self/fd/{}", descriptor)).value();
}

void DiskModel::check(const test::Settings& settings) {
    std::set<DiskId> served;
    for (const target::SubsystemSettings& subsystem : settings.subsystems) {
        for (const target::NamespaceSettings& space : subsystem.namespaces) {
            if (!space.disk) continue;
            const state::NamespaceId id{subsystem.nqn, space.nsid};
            const size_t known_files = disks_.size();
            const DiskId disk = disk_behind(*space.disk);
            if (!served.insert(disk).second)
                journal_.problem("disk {} is served twice", disks_.at(disk).number);
            check_identity(id, space.identity.uuid, disk, disks_.size() > known_files);
            check_flush_failure(id, disks_.at(disk), space.disk->flush_failed());
            if (!openings_.insert(space.disk).second) continue;

            journal_.note("{} serves disk {} as {}", id.text(), disks_.at(disk).number,
                          config::uuid_text(space.identity.uuid));
            journal_.count("disks opened");
            const target::NamespaceRecord& record = bearers_.at(space.identity.uuid).record;
            if (space.record != record)
                journal_.problem("{} has another record than the last that was saved", id.text());
            if (record.reservations.generation) journal_.count("disks opened with a record");
            if (space.disk->flush_failed()) journal_.count("disks opened after a failed flush");
        }
    }
}

void DiskModel::check_identity(const state::NamespaceId& id, const Uuid& uuid, DiskId disk,
                               bool is_new_file) {
    const size_t number = disks_.at(disk).number;
    std::erase(served_at_[id], disk);
    served_at_[id].push_back(disk);
    if (is_new_file && exported_.contains(uuid))
        journal_.problem("promise 4: {} serves a new file under an old identity", id.text());

    const DiskId bearer = bearers_.try_emplace(uuid, Bearer{disk}).first->second.disk;
    if (adopting_ == std::pair(id, disk)) return;
    if (bearer != disk) {
        journal_.problem("promise 4: {} serves disk {} with the identity of disk {}", id.text(), number,
                         disks_.at(bearer).number);
    }
    if (identities_.try_emplace({id, disk}, uuid).first->second != uuid)
        journal_.problem("promise 4: disk {} has lost the identity that it had as {}", number, id.text());
}

void DiskModel::check_flush_failure(const state::NamespaceId& id, Disk& disk, bool flagged) {
    if (disk.flushes == Flushes::unknown || flagged == (disk.flushes != Flushes::worked)) return;
    if (flagged)
        return journal_.problem("{} fails its flushes, though disk {} has lost nothing", id.text(),
                                disk.number);
    journal_.problem("promise 1: {} has forgotten that a flush failed on disk {}", id.text(), disk.number);
}

bool DiskModel::has_outgrown_the_state() const {
    return std::ranges::any_of(
        served_at_, [](const auto& entry) { return entry.second.size() > state::former_disks_kept; });
}

bool DiskModel::fsync_fails() {
    if (!fsyncs_until_failure_ || --fsyncs_until_failure_) return false;
    journal_.note("an fsync fails");
    journal_.count("fsyncs that failed");
    return true;
}

bool DiskModel::flush_fails(int descriptor) {
    const auto known = disks_.find(inode_of(descriptor));
    if (known == disks_.end() || !std::exchange(known->second.fails_next_flush, false)) return false;
    Disk& disk = known->second;
    journal_.note("a flush fails on disk {}", disk.number);
    journal_.count("flushes that failed");
    if (disk.flushes != Flushes::failed_and_stored) disk.flushes = Flushes::failed;
    return true;
}

void DiskModel::record_saved(const Uuid& uuid, const target::NamespaceRecord& record) {
    bearers_.at(uuid).record = record;
}

void DiskModel::pinned(const state::NamespaceId& id, const Uuid& uuid) {
    std::erase_if(identities_,
                  [&](const auto& entry) { return (entry.first.first == id) != (entry.second == uuid); });
}

void DiskModel::may_forgive(const state::NamespaceId& id, std::optional<Uuid> uuid,
                            std::optional<DiskId> at_path) {
    const auto forgive = [this](DiskId disk) {
        Flushes& flushes = disks_.at(disk).flushes;
        if (flushes != Flushes::worked) flushes = Flushes::unknown;
    };
    if (served_at_.contains(id)) forgive(served_at_.at(id).back());
    if (uuid && bearers_.contains(*uuid)) forgive(bearers_.at(*uuid).disk);
    if (at_path) forgive(*at_path);
}

void DiskModel::forgiven(DiskId disk) {
    Flushes& flushes = disks_.at(disk).flushes;
    if (flushes == Flushes::unknown) flushes = Flushes::worked;
}

void DiskModel::end_adoption(std::optional<Uuid> adopted_as) {
    const auto [id, disk] = std::exchange(adopting_, std::nullopt).value();
    if (!adopted_as) return;
    bearers_[*adopted_as].disk = disk;
    std::erase_if(identities_, [&id = id](const auto& entry) { return entry.first.first == id; });
    identities_[{id, disk}] = *adopted_as;
}

void DiskModel::all_is_stored() {
    for (auto& [id, disk] : disks_) {
        if (disk.flushes == Flushes::failed) disk.flushes = Flushes::failed_and_stored;
    }
}

void DiskModel::daemon_killed() {
    for (auto& [id, disk] : disks_) {
        if (disk.flushes == Flushes::failed) disk.flushes = Flushes::unknown;
    }
}

void DiskModel::state_lost() {
    for (auto& [id, disk] : disks_) disk.flushes = Flushes::worked;
    bearers_.clear();
    identities_.clear();
    served_at_.clear();
}

}  // namespace nvmeofd::sim
