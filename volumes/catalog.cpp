#include "volumes/catalog.hpp"

#include <fmt/format.h>

namespace nvmeofd::volumes {

Catalog::Catalog(state::Directory directory) : directory_(std::move(directory)) {
    state::remove_drafts(state::volumes_folder(directory_));
    load();
}

void Catalog::load() {
    const std::lock_guard writing(write_mutex_);
    state::VolumeRecords found = state::load_volume_records(directory_);
    std::optional<std::string> damage;
    if (!found.unreadable.empty())
        damage = found.unreadable.begin()->second + "; run `nvmeofctl restore`, or move that file away";
    std::map<VolumeName, Record> records;
    for (const Record& record : found.records) {
        const auto [first, added] = records.emplace(record.name, record);
        if (added) continue;
        damage = fmt::format("{} and {} both describe {}; move one away",
                             state::volume_record_file(directory_, first->second).native(),
                             state::volume_record_file(directory_, record).native(), record.name.text());
    }
    const std::lock_guard lock(mutex_);
    records_ = std::move(records);
    damage_ = std::move(damage);
}

std::optional<std::string> Catalog::damage() const {
    const std::lock_guard lock(mutex_);
    return damage_;
}

std::optional<Record> Catalog::find(const VolumeName& name) const {
    const std::lock_guard lock(mutex_);
    const auto found = records_.find(name);
    return found == records_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<Record> Catalog::select(const std::function<bool(const Record&)>& wanted, size_t most) const {
    const std::lock_guard lock(mutex_);
    std::vector<Record> found;
    for (auto entry = records_.begin(); entry != records_.end() && found.size() < most; ++entry) {
        if (wanted(entry->second)) found.push_back(entry->second);
    }
    return found;
}

Catalog::Totals Catalog::totals(const std::string& pool) const {
    const std::lock_guard lock(mutex_);
    Totals totals;
    for (auto entry = records_.lower_bound({pool}); entry != records_.end() && entry->first.pool == pool;
         ++entry) {
        ++(entry->first.is_snapshot() ? totals.snapshots : totals.volumes);
        if (!entry->first.is_snapshot()) totals.provisioned += entry->second.size;
    }
    return totals;
}

void Catalog::add(const Record& record) {
    const std::lock_guard writing(write_mutex_);
    write(record);
}

std::optional<Record> Catalog::update(const VolumeName& name, const std::function<void(Record&)>& change) {
    const std::lock_guard writing(write_mutex_);
    const std::optional<Record> before = find(name);
    if (!before) return std::nullopt;
    Record after = *before;
    change(after);
    if (after != *before) write(after);
    return after;
}

void Catalog::erase(const Record& record) {
    const std::lock_guard writing(write_mutex_);
    state::remove_durably(state::volume_record_file(directory_, record));
    const std::lock_guard lock(mutex_);
    records_.erase(record.name);
}

void Catalog::write(const Record& record) {
    state::write_durably(state::volume_record_file(directory_, record), state::encode(record));
    const std::lock_guard lock(mutex_);
    records_.insert_or_assign(record.name, record);
}

}  // namespace nvmeofd::volumes
