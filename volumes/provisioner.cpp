#include "volumes/provisioner.hpp"

#include "config/values.hpp"

namespace nvmeofd::volumes {
namespace {

/// Rounds up to the pool's unit.
uint64_t fitting_size(const WantedSize& wanted, const Space& space) {
    const uint64_t size = (wanted.least + space.unit - 1) / space.unit * space.unit;
    if (size <= wanted.most.value_or(UINT64_MAX)) return size;
    throw Refusal(Refusal::Kind::out_of_range,
                  fmt::format("the pool makes multiples of {}, and none is within the limit",
                              format_bytes(space.unit)));
}

bool is_disabled(const Json& served) {
    return !served.is_null() && served.at("state") == "disabled";
}

void check_repeats(const CreateRequest& request, const Record& record) {
    const WantedSize& size = request.size;
    const bool fits = size.most
                          ? size.least <= record.size && record.size <= *size.most
                          : !size.least || size.least == record.requested_size || size.least == record.size;
    std::string difference;
    if (record.label != request.label) difference = "the label " + quote(record.label);
    if (request.block_size.value_or(record.block_size) != record.block_size)
        difference = fmt::format("blocks of {} bytes", record.block_size);
    if (!fits) difference = "a size of " + format_bytes(record.size);
    if (record.source != (request.source ? request.source->text() : ""))
        difference = record.source.empty() ? "no source" : "the source " + record.source;
    if (!difference.empty())
        throw Refusal(Refusal::Kind::exists,
                      fmt::format("{} exists, with {}", record.name.text(), difference));
}

}  // namespace

Record Provisioner::require_ready(const VolumeName& name) const {
    const std::optional<Record> record = catalog_.find(name);
    if (record && record->is_ready()) return *record;
    if (const auto damage = catalog_.damage(); damage && !record) throw Error(*damage);
    throw Refusal(Refusal::Kind::not_found,
                  fmt::format("there is no {} {}", name.is_snapshot() ? "snapshot" : "volume", name.text()));
}

void Provisioner::refuse_on_standby(const std::string& pool) const {
    const auto is_volume = [&](const Record& record) {
        return record.name.pool == pool && !record.name.is_snapshot();
    };
    // One that is enabled settles it, and the first usually is. One that is not served says nothing.
    Json served;
    for (const size_t most : {size_t{1}, SIZE_MAX}) {
        served = daemon_.served(catalog_.select(is_volume, most));
        if (!std::all_of(served.begin(), served.end(), is_disabled)) return;
    }
    if (served.empty()) return;
    throw Refusal(
        Refusal::Kind::in_use,
        fmt::format(
            "every volume of pool {} is disabled, so another server may be using it; enable one first",
            quote(pool)));
}

Record Provisioner::new_record(const VolumeName& name, const ManagedPool& pool) {
    // LVM reserves some words that follow '_', and the device mapper doubles each '-' in a name of 127 bytes.
    std::string readable = name.is_snapshot() ? name.name.substr(0, 16) + '.' + name.snapshot.substr(0, 16)
                                              : name.name.substr(0, 33);
    std::ranges::replace(readable, '_', '.');
    SystemRandom random;
    const std::string unique = config::hex_text(random.make<std::array<uint8_t, 8>>());
    Record record{.name = name,
                  .location = pool.settings().location(),
                  .disk = fmt::format("nvmeofd.{}.{}", readable, unique),
                  .created = std::time(nullptr)};
    if (name.is_snapshot()) return record;
    record.subsystem = config::nqn_prefix_of(name) + unique;
    record.uuid = version_4_uuid(random.make<Uuid>());
    return record;
}

Record Provisioner::new_copy(const VolumeName& name, const Record& source, const ManagedPool& pool) const {
    Record record = new_record(name, pool);
    record.source = source.name.text();
    record.source_disk = source.disk;
    record.block_size = source.block_size;
    // Not the recorded size: a resize that was interrupted may have grown it.
    const std::optional<uint64_t> size = pool.holder_of(source).size_of(source.disk);
    if (!size) throw Error(fmt::format("the disk of {} is missing from its pool", record.source));
    record.size = *size;
    return record;
}

bool Provisioner::create(const CreateRequest& request) {
    const VolumeName& name = request.name;
    const auto pool = pools_.require(name.pool);
    const auto claim = claims_.claim({name.text()});
    if (const std::optional<Record> present = settle(name, request.dry_run)) {
        check_repeats(request, *present);
        if (daemon_.served(*present).is_null()) refuse_on_standby(name.pool);
        return !request.dry_run && daemon_.serve(*present);
    }
    if (request.source && request.source->pool != name.pool)
        throw Refusal(Refusal::Kind::unsupported, "a clone has to be in the pool of its source");
    try {
        make_disk(request, *pool);
        if (request.dry_run) return true;
        const Record made = catalog_.find(name).value();
        daemon_.serve(made);
        const uint32_t block_size = daemon_.served(made).at("block_size");
        catalog_.update(name, [&](Record& record) {
            record.block_size = block_size;
            record.stage = Record::Stage::ready;
        });
    } catch (...) {
        if (!request.dry_run) clean_up(name);
        throw;
    }
    return true;
}

void Provisioner::make_disk(const CreateRequest& request, ManagedPool& pool) {
    const std::lock_guard lock(pool.lock());
    const std::optional<Record> source =
        request.source ? std::optional(require_ready(*request.source)) : std::nullopt;
    const Space space = source ? pool.require_room_for_a_copy() : pool.require_room();
    Record record = source ? new_copy(request.name, *source, pool) : new_record(request.name, pool);
    const uint64_t copied_size = record.size;
    record.size =
        fitting_size({request.size.least ? request.size.least : copied_size, request.size.most}, space);
    record.requested_size = request.size.least;
    record.label = request.label;
    if (record.size < copied_size) {
        throw Refusal(Refusal::Kind::out_of_range,
                      fmt::format("a clone cannot be smaller than {}, which has {}", record.source,
                                  format_bytes(copied_size)));
    }
    if (!source) record.block_size = request.block_size.value_or(0);
    if (request.block_size.value_or(record.block_size) != record.block_size)
        throw Refusal(Refusal::Kind::unsupported,
                      fmt::format("a clone has the block size of its source, {}", record.block_size));
    pool.check_limit(space, record.size, record.size);
    pool.check_counts({.volumes = 1});
    if (request.dry_run) return;

    Pool& disks = pool.holder_of(record);
    disks.prepare();
    catalog_.add(record);
    if (!source) return disks.create(record.disk, record.size);
    std::optional<DaemonClient::Pause> pause;
    if (!source->name.is_snapshot()) pause.emplace(daemon_, std::vector{*source});
    disks.copy(source->disk, record.disk);
    if (pause) pause->end();
    disks.finish_copy(source->disk, record.disk);
    disks.activate(record.disk);
    if (record.size > copied_size) disks.grow(record.disk, record.size);
}

bool Provisioner::resize(const VolumeName& name, const WantedSize& size, bool dry_run) {
    const auto pool = pools_.require(name.pool);
    const auto claim = claims_.claim({name.text()});
    Record record = require_ready(name);
    const Json served = daemon_.served(record);
    if (served.is_null()) refuse_on_standby(name.pool);
    const bool grows = size.least > record.size;
    if (grows) {
        if (is_disabled(served))
            throw Refusal(Refusal::Kind::in_use,
                          name.text() + " is disabled, so another server may be using it; enable it first");
        const std::lock_guard lock(pool->lock());
        const Space space = pool->require_room();
        const uint64_t wanted = fitting_size(size, space);
        pool->check_limit(space, wanted, wanted - record.size);
        Pool& disks = pool->holder_of(record);
        if (dry_run) return true;
        // The disk first. If the process dies in between, recover() takes the size from the daemon.
        if (disks.size_of(record.disk) < wanted) disks.grow(record.disk, wanted);
        record = catalog_.update(name, [&](Record& stored) { stored.size = wanted; }).value();
    } else if (size.most.value_or(size.least) < record.size &&
               fitting_size(size, pool->measure()) < record.size) {
        throw Refusal(Refusal::Kind::out_of_range, fmt::format("{} has {}, and a volume is never shrunk",
                                                               name.text(), format_bytes(record.size)));
    }
    if (!dry_run) daemon_.serve(record);
    return grows;
}

bool Provisioner::remove(const VolumeName& name, bool dry_run) {
    const auto pool = pools_.require(name.pool);
    const auto claim = claims_.claim({name.text()});
    const std::optional<Record> record = catalog_.find(name);
    if (!record) {
        if (const auto damage = catalog_.damage()) throw Error(*damage);
        if (!name.is_snapshot() && daemon_.subsystem_of(name))
            throw Error(name.text() + " is served, but its record is lost; run `nvmeofctl restore`");
        return false;
    }
    pool->holder_of(*record);
    refuse_on_standby(name.pool);
    // The daemon refuses if the volume is disabled or a host is attached, and attaches none afterwards.
    if (!name.is_snapshot()) daemon_.unserve(*record, dry_run);
    if (dry_run) return true;
    catalog_.update(name, [](Record& stored) { stored.stage = Record::Stage::deleting; });
    settle(name);
    return true;
}

}  // namespace nvmeofd::volumes
