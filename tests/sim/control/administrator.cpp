#include "tests/sim/control/administrator.hpp"

#include "config/values.hpp"
#include "daemon/control/target_settings.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::sim {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

constexpr unsigned actions_in_a_run = 40;
constexpr uint32_t configured_nsids = 3;
const std::string exports_nqn = "nqn.2026-12.io.example:exports";

test::Json naming(const state::NamespaceId& id, test::Json more = test::Json::object()) {
    more.update({{"subsystem", id.subsystem}, {"nsid", id.nsid}});
    return more;
}

}  // namespace

Administrator::Administrator(uint64_t seed, Journal& journal)
    : dice_(Dice::scramble(seed)), journal_(journal), model_(journal) {
    for (const std::string& file : files_) model_.disk_at(make_image(file));
    write_configuration(entries_);
    start_daemon();
}

Administrator::~Administrator() {
    kill_daemon();
}

void Administrator::run() {
    struct Action {
        const char* name;
        void (Administrator::*perform)();
        unsigned weight;
    };
    static constexpr std::array actions{
        Action{"export", &Administrator::export_file, 3},
        Action{"unexport", &Administrator::unexport, 2},
        Action{"allow or deny", &Administrator::change_access, 2},
        Action{"disable", &Administrator::disable, 1},
        Action{"enable", &Administrator::enable, 2},
        Action{"adopt", &Administrator::adopt, 2},
        Action{"swap files", &Administrator::swap_files, 3},
        Action{"fail a flush", &Administrator::fail_flush, 2},
        Action{"save a record", &Administrator::save_record, 2},
        Action{"hold a disk", &Administrator::hold_disk, 2},
        Action{"come to rest", &Administrator::come_to_rest, 2},
        Action{"restart", &Administrator::restart, 3},
        Action{"lose the state", &Administrator::lose_state, 1},
    };
    static constexpr Action always{"reconfigure", &Administrator::reconfigure, 5};
    std::vector<const Action*> lots(always.weight, &always);
    for (const Action& action : actions) {
        if (!dice_.one_in(3)) lots.insert(lots.end(), action.weight, &action);
    }
    for (unsigned done = 0;
         done < actions_in_a_run && journal_.problems.empty() && !model_.has_outgrown_the_state(); ++done) {
        const Action& action = *dice_.pick(lots);
        journal_.note("-- {}", action.name);
        (this->*action.perform)();
        model_.fail_fsync(0);
        check_configuration();
        if (dice_.one_in(3)) pass(std::chrono::milliseconds(dice_.below(1500)));
        if (dice_.one_in(3)) in_flight_.clear();
        trace_log();
    }
    if (journal_.problems.empty()) come_to_rest();
}

void Administrator::write_configuration(const Entries& entries) {
    std::vector<Json> namespaces;
    for (const auto& [nsid, entry] : entries) {
        Json& space = namespaces.emplace_back(file_disk(nsid, entry.file));
        if (!entry.has_size) space.erase("size");
        if (entry.uuid) space["uuid"] = config::uuid_text(*entry.uuid);
        journal_.note("configured: {}", space.dump());
    }
    configure(namespaces);
}

void Administrator::start_daemon() {
    start();
    daemon->plane.on_apply = [this] { model_.check(daemon->plane.settings); };
    model_.check(daemon->plane.settings);
}

void Administrator::kill_daemon() {
    in_flight_.clear();
    daemon.reset();
    model_.daemon_killed();
}

std::optional<test::Json> Administrator::command(const std::string& name, Json arguments) {
    arguments["command"] = name;
    journal_.note("{}", arguments.dump());
    const Json reply = reply_to(arguments.dump());
    trace_log();
    journal_.note("{}", reply.dump());
    const bool ok = reply.at("ok");
    if (!ok && reply.at("error").at("code") == "bad_request") journal_.problem("{}: {}", name, reply.dump());
    journal_.count(name + (ok ? " succeeded" : " was refused"));
    return ok ? std::optional<Json>(reply.at("result")) : std::nullopt;
}

void Administrator::perhaps_fail_a_write() {
    if (dice_.one_in(4)) model_.fail_fsync(dice_.between(1, dice_.any_of({2, 6})));
}

void Administrator::trace_log() {
    if (logged.size() > log_traced_)
        journal_.note("log:\n{}", logged.substr(std::exchange(log_traced_, logged.size())));
}

/// A change that was refused is neither in force nor on the disk, and any other is both.
void Administrator::check_configuration() {
    const control::Exports& exports = daemon->service.exports;
    const control::Configuration& in_force = exports.configuration();
    if (!in_force.files.are_on_disk({}) || config::load(config_file).config != in_force.config)
        journal_.problem("the next start would read another configuration than the one in force");
    check_target_is_current();

    std::set<std::string> admitted;
    for (const target::SubsystemSettings& subsystem : daemon->plane.settings.subsystems) {
        if (subsystem.nqn != exports_nqn) continue;
        for (const auto& [host, credentials] : subsystem.hosts) admitted.insert(host);
    }
    if (admitted != allowed_)
        journal_.problem("{} hosts are admitted, and {} were allowed", admitted.size(), allowed_.size());
}

/// The target gets only what has changed. The sum has to equal settings that are built from nothing.
void Administrator::check_target_is_current() {
    daemon->service.exports.publish();
    std::set<std::string> all;
    for (const config::Subsystem& subsystem : daemon->service.exports.config().subsystems)
        all.insert(subsystem.nqn);
    test::Settings whole;
    whole.apply(control::target_settings(daemon->service.exports, all));
    test::Settings given = daemon->plane.settings;
    // Of a namespace without a disk, only the size is reported to hosts promptly.
    for (test::Settings* settings : {&whole, &given}) {
        std::ranges::sort(settings->subsystems, {}, &target::SubsystemSettings::nqn);
        for (target::SubsystemSettings& subsystem : settings->subsystems) {
            std::ranges::sort(subsystem.namespaces, {}, &target::NamespaceSettings::nsid);
            for (target::NamespaceSettings& space : subsystem.namespaces) {
                if (!space.disk) space.geometry = {.size = space.geometry.size};
            }
        }
    }
    if (whole.subsystems != given.subsystems) journal_.problem("the target has missed a change");
}

std::string Administrator::any_file() {
    return dice_.pick(files_);
}

std::optional<state::NamespaceId> Administrator::any_namespace() {
    const auto& backing_disks = daemon->service.exports.disks().all();
    return backing_disks.empty() ? std::nullopt : std::optional(dice_.pick(backing_disks).first);
}

std::optional<Administrator::Served> Administrator::any_served() {
    std::vector<Served> all;
    for (const target::SubsystemSettings& subsystem : daemon->plane.settings.subsystems) {
        for (const target::NamespaceSettings& space : subsystem.namespaces) {
            if (space.disk) all.push_back({{subsystem.nqn, space.nsid}, space});
        }
    }
    return all.empty() ? std::nullopt : std::optional(dice_.pick(all));
}

const config::Namespace& Administrator::wanted(const state::NamespaceId& id) const {
    return daemon->service.exports.disks().find(id)->wanted();
}

std::optional<Uuid> Administrator::listed_uuid(const state::NamespaceId& id) const {
    const std::optional<state::KnownDisk>& listed = daemon->service.exports.disks().find(id)->listed();
    return listed ? listed->identity.uuid : wanted(id).uuid;
}

void Administrator::edit(Entries& entries) {
    const auto nsid = static_cast<uint32_t>(dice_.between(1, configured_nsids));
    const auto other = static_cast<uint32_t>(nsid % configured_nsids + 1);
    if (!entries.contains(nsid) && !removed_.empty() && dice_.one_in(2)) {
        entries[nsid] = dice_.pick(removed_).second;
    } else if (!entries.contains(nsid) || dice_.one_in(8)) {
        Entry& entry = entries[nsid] = {.file = any_file()};
        entry.has_size = dice_.one_in(4);
        if (dice_.one_in(2)) entry.uuid = state::random_identity(random).uuid;
    } else if (dice_.one_in(3)) {
        entries.at(nsid).file = any_file();
    } else if (dice_.one_in(3)) {
        entries.erase(nsid);
    } else if (entries.contains(other)) {
        std::swap(entries.at(nsid), entries.at(other));
    } else {
        entries[other] = entries.extract(nsid).mapped();
    }
}

void Administrator::reconfigure() {
    Entries entries = entries_;
    for (uint64_t left = dice_.between(1, 2); left > 0; --left) edit(entries);
    write_configuration(entries);
    const std::optional<Json> plan = command("reload", {{"dry_run", true}});
    if (!plan) return write_configuration(entries_);

    for (const auto& [nsid, entry] : entries_) {
        if (entry.uuid) removed_[nsid] = entry;
    }
    for (const auto& [nsid, entry] : entries) {
        if (!entry.uuid) continue;
        model_.pinned({test::nqn, nsid}, *entry.uuid);
        // Given another identity, a disk loses the one that it had at this NSID, which is then anybody's.
        removed_.erase(nsid);
        std::erase_if(removed_, [&uuid = entry.uuid](const auto& old) { return old.second.uuid == uuid; });
    }
    entries_ = entries;
    if (dice_.one_in(6)) return restart();
    perhaps_fail_a_write();
    if (!command("reload", {{"force", true}})) restart();
}

void Administrator::export_file() {
    Json arguments{{"subsystem", exports_nqn}, {"path", folder / any_file()}};
    if (files_.size() < 6 && dice_.one_in(3)) {
        arguments["path"] = folder / files_.emplace_back(fmt::format("new-{}", files_.size()));
        arguments["size"] = "1MiB";
    }
    perhaps_fail_a_write();
    const std::optional<Json> result = command("export", arguments);
    model_.disk_at(arguments.at("path").get<std::string>());
    if (!result || result->at("changed") != true) return;
    const state::NamespaceId id{exports_nqn, result->at("nsid")};
    if (const std::optional<Uuid> uuid = wanted(id).uuid) model_.exported(*uuid);
    if (model_.disks_served_as(id) > 1)
        journal_.problem("export chose {}, which hosts know as another disk", id.text());
}

void Administrator::unexport() {
    const std::optional<state::NamespaceId> id = any_namespace();
    if (!id || id->subsystem != exports_nqn) return;
    perhaps_fail_a_write();
    command("unexport", naming(*id, {{"force", true}}));
    if (!daemon->service.exports.config().find_subsystem(exports_nqn)) allowed_.clear();
}

void Administrator::change_access() {
    const std::string host = dice_.any_of({test::host1, test::host2});
    const bool allows = dice_.one_in(2);
    perhaps_fail_a_write();
    if (!command(allows ? "allow" : "deny", {{"subsystem", exports_nqn}, {"host", host}})) return;
    if (allows) allowed_.insert(host);
    if (!allows) allowed_.erase(host);
}

void Administrator::disable() {
    if (const std::optional<state::NamespaceId> id = any_namespace()) set_disabled(*id, true);
}

void Administrator::enable() {
    const std::optional<state::NamespaceId> id = any_namespace();
    if (!id) return;
    const disks::BackingDisk& backing_disk = *daemon->service.exports.disks().find(*id);
    std::optional<DiskId> open_disk;
    if (backing_disk.condition() == disks::Condition::online)
        open_disk = model_.disk_behind(*backing_disk.settings().value().disk);
    model_.may_forgive(*id, listed_uuid(*id), model_.disk_at(wanted(*id).path));
    if (!set_disabled(*id, false) || !open_disk) return;
    // The forgiveness is on the disk only once the state has been saved.
    come_to_rest();
    model_.forgiven(*open_disk);
    model_.check(daemon->plane.settings);
}

bool Administrator::set_disabled(const state::NamespaceId& id, bool disabled) {
    const auto is_stored_as_disabled = [&] {
        return state::Directory(folder / "state").load().disabled.contains(id);
    };
    const bool before = daemon->state_store.current().disabled.contains(id);
    const bool was_stored = is_stored_as_disabled() == before;
    perhaps_fail_a_write();
    const bool ok = command(disabled ? "disable" : "enable", naming(id)).has_value();
    model_.fail_fsync(0);
    const bool expected = ok ? disabled : before;
    if (daemon->state_store.current().disabled.contains(id) != expected ||
        (was_stored && is_stored_as_disabled() != expected))
        journal_.problem("memory, the state file and the answer disagree on whether {} is disabled",
                         id.text());
    return ok;
}

void Administrator::adopt() {
    const std::optional<state::NamespaceId> id = any_namespace();
    if (!id || daemon->service.exports.disks().find(*id)->condition() != disks::Condition::wrong_disk) return;
    const std::optional<DiskId> disk = model_.disk_at(wanted(*id).path);
    if (!disk) return;
    model_.may_forgive(*id, listed_uuid(*id), disk);
    model_.begin_adoption(*id, *disk);
    if (id->subsystem == test::nqn) removed_.erase(id->nsid);
    const std::string identity = dice_.any_of({"keep", "new"});
    perhaps_fail_a_write();
    const std::optional<Json> result =
        command("adopt", naming(*id, {{"identity", identity}, {"force", true}}));
    if (const std::optional<Uuid> uuid = wanted(*id).uuid) model_.pinned(*id, *uuid);
    model_.end_adoption(result && result->at("changed") == true ? listed_uuid(*id) : std::nullopt);
}

/// With a name that has no file, this takes a disk away or puts one back.
void Administrator::swap_files() {
    const fs::path one = folder / any_file();
    const fs::path other = folder / (dice_.one_in(3) ? "unmounted" : any_file());
    if (one == other) return;
    journal_.note("{} and {} change places", one.filename().native(), other.filename().native());
    const fs::path aside = folder / "aside";
    for (const auto& [from, to] : {std::pair(one, aside), std::pair(other, one), std::pair(aside, other)}) {
        if (model_.disk_at(from)) fs::rename(from, to);
    }
}

/// Either a host's Flush fails, or else the next, which may be the one that closes the disk.
void Administrator::fail_flush() {
    const std::optional<Served> served = any_served();
    if (!served) return;
    const std::shared_ptr<storage::Disk> disk =
        in_flight_.empty() ? served->settings.disk : dice_.pick(in_flight_);
    if (disk->flush_failed()) return;
    model_.fail_next_flush(model_.disk_behind(*disk));
    if (dice_.one_in(2)) return;
    EXPECT_THROW(disk->sync(), Error);
}

void Administrator::save_record() {
    const std::optional<Served> served = any_served();
    if (!served) return;
    target::NamespaceRecord record = test::reserved_by(test::host1);
    record.reservations.generation = ++records_saved_;
    perhaps_fail_a_write();
    try {
        served->settings.store->save(record);
        model_.record_saved(served->settings.identity.uuid, record);
    } catch (const Error& error) {
        journal_.note("{}", error.what());
        journal_.count("records that were refused");
    }
}

void Administrator::hold_disk() {
    if (const std::optional<Served> served = any_served()) in_flight_.push_back(served->settings.disk);
}

void Administrator::come_to_rest() {
    constexpr Duration longer_than_any_retry = 4s;
    in_flight_.clear();
    pass(longer_than_any_retry);
    daemon->scheduler.run_until([this] { return daemon->state_store.idle(); }, longer_than_any_retry);
    if (state::Directory(folder / "state").load() != daemon->state_store.current())
        journal_.problem("at rest, the state in memory is not the one on the disk");
    model_.all_is_stored();
    for (const auto& [id, backing_disk] : daemon->service.exports.disks().all()) {
        journal_.count(fmt::format("at rest: {}", disks::name_of(backing_disk->condition())));
        if (backing_disk->condition() == disks::Condition::failed)
            journal_.problem("at rest, {} has failed: {}", id.text(), backing_disk->problem());
    }
}

void Administrator::restart() {
    model_.fail_fsync(0);
    kill_daemon();
    start_daemon();
}

/// As on a machine of which only /etc has been restored.
void Administrator::lose_state() {
    if (!dice_.one_in(3)) return;
    kill_daemon();
    fs::remove_all(folder / "state");
    model_.state_lost();
    removed_.clear();
    start_daemon();
}

}  // namespace nvmeofd::sim
