#include "daemon/disks/gateway.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/storage/ceph/image_disk.hpp"
#include "core/text.hpp"
#include "daemon/disks/group.hpp"
#include "daemon/state/durable_file.hpp"
#include "daemon/state/formats.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::disks {
namespace {

using storage::ceph::Client;
using storage::ceph::object_of;

template <class Decode>
auto decode_object(const std::string& object, const std::optional<std::string>& contents, Decode decode) {
    try {
        if (!contents) throw Error("is missing", EBADMSG);
        return decode(*contents, object);
    } catch (const Error& error) {
        throw Error(
            fmt::format("the RADOS object {} {}{}", object, error.what(),
                        error.code() == EBADMSG ? "; see \"What is kept in the pool\" in ceph.md" : ""),
            error.code());
    }
}

/// Writes through the connection that has claimed the image, so that blocklisting fences this too.
class RecordObject final : public StoredRecord {
public:
    RecordObject(const storage::ceph::Session& session, std::string object)
        : session_(session), object_(std::move(object)) {}

    Loaded load(bool /*expects_file*/) override {
        return {decode_object(object_, session_.client().read(object_), state::decode_record)};
    }

    void save(const target::NamespaceRecord& record) override {
        try {
            session_.client().write(object_, state::encode(record, object_));
        } catch (const Error&) {
            in_doubt_ = true;  // the error can be that of a second try, after the first has landed
            throw;
        }
    }

    bool is_in_doubt() const override { return in_doubt_; }
    bool is_current() const override { return !in_doubt_ && session_.has_lease(); }

private:
    const storage::ceph::Session& session_;  ///< kept alive by the open disk
    const std::string object_;
    std::atomic<bool> in_doubt_ = false;
};

/// The objects are named after the image's id. Image metadata is not used, as clones and copies inherit it.
state::Label label_of(Client& client, const std::string& image_id, const config::Namespace& wanted,
                      Random& random) {
    const std::string object = object_of(image_id, "label");
    std::optional<std::string> stored = client.read(object);
    if (!stored) {
        const state::Label fresh{state::configured_identity(wanted).value_or(state::random_identity(random)),
                                 wanted.block_size.value_or(512)};
        // The record comes first, so that its absence is always damage. Of racing gateways, one wins.
        const std::string record = object_of(image_id, "record");
        client.create(record, state::encode(target::NamespaceRecord{}, record));
        client.create(object, state::encode(fresh, object));
        stored = client.read(object);
    }
    const state::Label label = decode_object(object, stored, state::decode_label);
    if (state::is_relabelled(wanted, {.identity = label.identity, .block_size = label.block_size})) {
        throw Error(fmt::format(
            "the image is known as {} with blocks of {}, and the configuration says otherwise; correct that, "
            "or stop serving it everywhere and remove the RADOS object {}",
            state::identifiers_of(label.identity).at(0), label.block_size, object));
    }
    return label;
}

storage::ceph::PoolAddress pool_of(const config::Image& image) {
    return {image.ceph_config, image.user, image.pool, image.rados_namespace};
}

Group::Settings group_of(const config::Config& config, const std::string& nqn,
                         const config::Namespace& wanted) {
    const config::Gateway gateway = config.gateway.value_or(config::Gateway{});
    // A single daemon may have several connections for one ANA group, and each needs a lease of its own.
    const std::string key =
        config.gateway ? nqn : fmt::format("{}\n{}\n{}", nqn, wanted.image.user, wanted.image.ceph_config);
    return {pool_of(wanted.image),
            {.group = fmt::format("nvmeofd.group.{}.{}", state::short_digest(key), wanted.ana_group),
             .gateway = gateway.id,
             .lease = std::chrono::seconds(gateway.lease_seconds)}};
}

}  // namespace

std::set<NamespaceId> Gateway::apply(const config::Config& config) {
    std::map<Group::Settings, std::shared_ptr<Group>> groups;
    for (const auto& [id, group] : members_) groups[group->settings()] = group;

    Members members;
    std::set<const Group*> used;
    for (const config::Subsystem& subsystem : config.subsystems) {
        for (const config::Namespace& wanted : subsystem.namespaces) {
            if (wanted.type != config::NamespaceType::rbd) continue;
            const Group::Settings settings = group_of(config, subsystem.nqn, wanted);
            std::shared_ptr<Group>& group = groups[settings];
            if (!group) {
                group = std::make_shared<Group>(
                    loop_, workers_, settings,
                    fmt::format("ANA group {} of {}", wanted.ana_group, quote(subsystem.nqn)),
                    [this](const Group& changed) { group_changed(changed); });
                group->set_eligibility({.reachable = !config.gateway, .home = !config.gateway});
            }
            members[{subsystem.nqn, wanted.nsid}] = group;
            used.insert(group.get());
        }
    }
    std::unique_lock lock(mutex_);
    const Members former = std::exchange(members_, std::move(members));
    lock.unlock();

    std::erase_if(retired_, [](const std::weak_ptr<Group>& group) { return group.expired(); });
    for (const auto& [settings, group] : groups) {
        if (used.contains(group.get())) continue;
        group->retire();
        retired_.push_back(group);
    }
    std::set<NamespaceId> regrouped;
    for (const auto& [id, group] : members_) {
        const auto old = former.find(id);
        if (old != former.end() && old->second != group) regrouped.insert(id);
    }
    return regrouped;
}

void Gateway::offer(const config::Config& config, const Reachable& reachable, const Ready& ready) {
    if (!config.gateway) return;
    std::set<const Group*> unready;
    for (const auto& [id, group] : members_) {
        if (!ready(id)) unready.insert(group.get());
    }
    for (const config::Subsystem& subsystem : config.subsystems) {
        std::set<uint32_t> seen;
        for (const config::Namespace& wanted : subsystem.namespaces) {
            const auto member = members_.find({subsystem.nqn, wanted.nsid});
            if (member == members_.end() || !seen.insert(wanted.ana_group).second) continue;
            member->second->set_eligibility(
                {.reachable = reachable(subsystem, wanted.ana_group),
                 .home = config.home_of(subsystem, wanted.ana_group) == config.gateway->id,
                 .ready = !unready.contains(member->second.get())});
        }
    }
}

void Gateway::group_changed(const Group& group) const {
    for (const auto& [id, own] : members_) {
        if (own.get() == &group) moved_(id);
    }
}

Backend::Opened Gateway::open(const Request& request) {
    std::unique_lock lock(mutex_);
    const auto member = members_.find(request.id);
    const std::shared_ptr<const Group> group = member == members_.end() ? nullptr : member->second;
    lock.unlock();
    if (!group || group->settings().address != pool_of(request.wanted.image))
        throw Error("it is no longer configured", ENOENT);

    const Group::Status status = group->status();
    if (!status.session) throw Error(status.problem, status.code);
    if (!status.owner && !group->settings().params.gateway)
        throw Error("another daemon has the lease on its ANA group, or had it until a moment ago", EBUSY);
    return open_image(status.session, request.wanted, !status.owner, random_, request.expected_fingerprint);
}

/// Opening would label and claim the image.
storage::OpenedDisk Gateway::probe(const Request& /*request*/) {
    throw Error("an RBD image is opened only to be served");
}

bool Gateway::idle() const {
    return std::ranges::none_of(retired_, [](const std::weak_ptr<Group>& retired) {
        const std::shared_ptr<Group> group = retired.lock();
        return group && group->has_lease();
    });
}

Backend::Opened open_image(const std::shared_ptr<storage::ceph::Session>& session,
                           const config::Namespace& wanted, bool standby, Random& random,
                           const std::string& expected) {
    Client& client = session->client();
    auto disk = std::make_unique<storage::ceph::ImageDisk>(session, wanted.image.name, wanted.image.snapshot,
                                                           wanted.read_only);
    Backend::Opened opened;
    opened.disk.fingerprint = {.key = fmt::format("rbd:{}/{}", client.pool_key(), disk->id()),
                               .description = "the RBD image with id " + disk->id()};
    const bool is_unexpected = !expected.empty() && opened.disk.fingerprint.key != expected;
    if (!is_unexpected) opened.label = label_of(client, disk->id(), wanted, random);
    opened.standby = standby || is_unexpected;
    if (!opened.standby) {
        disk->claim();
        opened.store = std::make_shared<RecordObject>(*session, object_of(disk->id(), "record"));
    }
    opened.disk.access = opened.standby ? "standby" : "librbd";
    opened.disk.geometry = disk->measure();
    opened.disk.disk = std::move(disk);
    return opened;
}

}  // namespace nvmeofd::disks
