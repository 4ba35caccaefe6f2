// Snapshots: record them all, pause writes, copy, resume, and then mark them ready.

#include "volumes/provisioner.hpp"

namespace nvmeofd::volumes {
namespace {

/// `present` are those of the `wanted` snapshots that exist.
void check_is_same_cut(const std::vector<Record>& present, size_t wanted, const Catalog& catalog) {
    for (const Record& snapshot : present) {
        const std::optional<Record> volume = catalog.find(snapshot.name.volume());
        if (volume && volume->disk != snapshot.source_disk)
            throw Refusal(Refusal::Kind::exists,
                          snapshot.name.text() + " exists, and is of an earlier volume of that name");
        if (present.size() != wanted || snapshot.cut != present.front().cut)
            throw Refusal(Refusal::Kind::exists,
                          snapshot.name.text() + " exists, and was not cut together with the others");
    }
}

}  // namespace

bool Provisioner::snapshot(const std::vector<VolumeName>& names, bool dry_run) {
    std::map<std::string, std::shared_ptr<ManagedPool>> pools;
    std::set<std::string> texts;
    for (const VolumeName& name : names) {
        pools.try_emplace(name.pool, pools_.require(name.pool));
        texts.insert(name.text());
    }
    const auto claim = claims_.claim(texts);
    std::vector<Record> present;
    for (const VolumeName& name : names) {
        if (std::optional<Record> record = settle(name, dry_run)) present.push_back(std::move(*record));
    }
    check_is_same_cut(present, names.size(), catalog_);
    if (!present.empty()) return false;

    try {
        // Before the pause, so that hosts never wait for another operation. The set fixes their order.
        std::set<PoolLock*> locks;
        for (const auto& [name, pool] : pools) locks.insert(&pool->lock());
        std::vector<std::unique_lock<PoolLock>> held;
        held.reserve(locks.size());
        for (PoolLock* lock : locks) held.emplace_back(*lock);

        const auto sources = config::collect<Record>(
            names, [&](const VolumeName& name) { return require_ready(name.volume()); });
        for (const auto& [name, pool] : pools) {
            pool->require_room_for_a_copy();
            pool->check_counts(
                {.snapshots = static_cast<uint64_t>(std::ranges::count(names, name, &VolumeName::pool))});
        }
        std::vector<Record> copies;
        for (size_t index = 0; index < names.size(); ++index) {
            copies.push_back(new_copy(names[index], sources[index], *pools.at(names[index].pool)));
            copies.back().cut = copies.front().disk;
        }
        if (dry_run) return true;
        for (const Record& copy : copies) catalog_.add(copy);

        DaemonClient::Pause pause(daemon_, sources);
        const int64_t instant = std::time(nullptr);
        const auto disks_of = [&](const Record& copy) -> Pool& {
            return pools.at(copy.name.pool)->holder_of(copy);
        };
        for (const Record& copy : copies) disks_of(copy).copy(copy.source_disk, copy.disk);
        pause.end();
        for (const Record& copy : copies) disks_of(copy).finish_copy(copy.source_disk, copy.disk);
        // The first that is marked decides for all: see settle().
        for (const VolumeName& name : names) {
            catalog_.update(name, [&](Record& record) {
                record.created = instant;
                record.stage = Record::Stage::ready;
            });
        }
    } catch (...) {
        for (const VolumeName& name : names) {
            if (!dry_run) clean_up(name);
        }
        throw;
    }
    return true;
}

}  // namespace nvmeofd::volumes
