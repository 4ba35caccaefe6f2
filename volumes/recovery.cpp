// What follows an operation that failed, or whose process died.

#include "volumes/provisioner.hpp"

namespace nvmeofd::volumes {

std::optional<Record> Provisioner::settle(const VolumeName& name, bool dry_run) {
    std::optional<Record> record = catalog_.find(name);
    if (!record || record->is_ready()) return record;

    // Snapshots of one cut are marked only after all are complete, so one that is ready proves the others.
    const auto is_of_same_cut = [&](const Record& other) {
        return other.is_ready() && other.cut == record->cut;
    };
    if (name.is_snapshot() && record->stage == Record::Stage::creating &&
        !catalog_.select(is_of_same_cut, 1).empty())
        return dry_run ? record
                       : catalog_.update(name, [](Record& stored) { stored.stage = Record::Stage::ready; });
    if (dry_run) return std::nullopt;

    // No host has been attached to a volume that was never ready, so nothing is lost.
    if (record->stage == Record::Stage::creating)
        log::info("removing {}, which was not finished", name.text());
    if (!name.is_snapshot()) daemon_.unserve_for_good(*record);
    const auto pool = pools_.require(name.pool);
    const std::lock_guard lock(pool->lock());
    pool->holder_of(*record).remove(record->disk, record->source_disk);
    catalog_.erase(*record);
    return std::nullopt;
}

void Provisioner::clean_up(const VolumeName& name) noexcept {
    try {
        settle(name);
    } catch (const std::exception& error) {
        log::warning("{} is left unfinished, to be removed later: {}", name.text(), error.what());
    }
}

void Provisioner::restore_service(ManagedPool& pool, const VolumeName& name) {
    const std::optional<Record> record = settle(name);
    if (!record || name.is_snapshot()) return;
    const Json served = daemon_.served(*record);
    // The mark that a disk is disabled goes with its subsystem.
    if (served.is_null()) refuse_on_standby(name.pool);
    if (served.is_null() || served.at("state") == "waiting") {
        // A disk that is disabled is left alone: another server may be using it.
        const std::lock_guard lock(pool.lock());
        pool.holder_of(*record).activate(record->disk);
    }
    if (served.is_null()) {
        log::warning("{} had no subsystem, and gets it again, without hosts", name.text());
        daemon_.serve(*record);
    } else if (served.at("listeners").empty() && served.at("state") == "online") {
        daemon_.serve(*record);
    } else if (const uint64_t size = served.at("size"); size > record->size) {
        catalog_.update(name, [&](Record& stored) { stored.size = size; });
    }
}

void Provisioner::recover(ManagedPool& pool) {
    const std::vector<Record> records = catalog_.select([&](const Record& record) {
        return record.name.pool == pool.settings().name && !(record.name.is_snapshot() && record.is_ready());
    });
    std::vector<Record> volumes = records;
    std::erase_if(volumes, [](const Record& record) { return record.name.is_snapshot(); });
    const Json served = daemon_.served(volumes);

    log::RateLimit messages(3);
    for (const Record& record : records) {
        const auto seen = served.find(record.subsystem);
        if (record.is_ready() && seen != served.end() && seen->at("state") != "waiting" &&
            seen->at("size") <= record.size && !seen->at("listeners").empty())
            continue;
        try {
            const auto claim = claims_.claim({record.name.text()});
            restore_service(pool, record.name);
        } catch (const std::exception& error) {
            if (Refusal::from(error).kind() != Refusal::Kind::busy && messages.allows(SystemClock().now()))
                log::warning("{}: {}", record.name.text(), error.what());
        }
    }
}

}  // namespace nvmeofd::volumes
