#include "daemon/disks/image.hpp"

#include "core/error.hpp"
#include "core/storage/ceph/image_disk.hpp"
#include "daemon/state/formats.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::disks {
namespace {

using storage::ceph::Client;

/// The objects are named after the image's id. Its own metadata would not do: clones and copies get that.
struct ImageObjects {
    explicit ImageObjects(const std::string& id)
        : label(storage::ceph::object_of(id, "label")), record(storage::ceph::object_of(id, "record")) {}

    std::string label;
    std::string record;
};

/// Writes through the connection that has claimed the image, so that blocklisting fences this too.
class RecordObject final : public target::RecordStore {
public:
    RecordObject(const storage::ceph::Session& session, std::string object)
        : session_(session), object_(std::move(object)) {}

    void save(const target::NamespaceRecord& record) override {
        session_.client().write(object_, state::encode(record, object_));
    }

    bool is_current() const override { return session_.has_lease(); }

private:
    const storage::ceph::Session&
        session_;  ///< lasts as long as the disk, which is open whenever this is used
    const std::string object_;
};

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

state::Label label_of(Client& client, const ImageObjects& objects, const config::Namespace& wanted,
                      Random& random) {
    std::optional<std::string> stored = client.read(objects.label);
    if (!stored) {
        const state::Label fresh{state::configured_identity(wanted).value_or(state::random_identity(random)),
                                 wanted.block_size.value_or(512)};
        // The record comes first, so that its absence is always damage. Of racing gateways, one wins.
        client.create(objects.record, state::encode(target::NamespaceRecord{}, objects.record));
        client.create(objects.label, state::encode(fresh, objects.label));
        stored = client.read(objects.label);
    }
    const state::Label label = decode_object(objects.label, stored, state::decode_label);
    if (state::is_relabelled(wanted, {.identity = label.identity, .block_size = label.block_size})) {
        throw Error(fmt::format(
            "the image is known as {} with blocks of {}, and the configuration says otherwise; correct that, "
            "or stop serving it everywhere and remove the RADOS object {}",
            state::identifiers_of(label.identity).at(0), label.block_size, objects.label));
    }
    return label;
}

}  // namespace

OpenedImage open_image(const std::shared_ptr<storage::ceph::Session>& session,
                       const config::Namespace& wanted, bool standby, Random& random,
                       const std::string& expected) {
    Client& client = session->client();
    auto disk = std::make_unique<storage::ceph::ImageDisk>(session, wanted.image.name, wanted.image.snapshot,
                                                           wanted.read_only);
    const ImageObjects objects(disk->id());
    OpenedImage opened;
    opened.disk.fingerprint = {.key = fmt::format("rbd:{}/{}", client.pool_key(), disk->id()),
                               .description = "the RBD image with id " + disk->id()};
    const bool is_stranger = !expected.empty() && opened.disk.fingerprint.key != expected;
    if (!is_stranger) opened.state.label = label_of(client, objects, wanted, random);
    opened.state.standby = standby || is_stranger;
    if (!opened.state.standby) {
        // The record is read only now: until the claim, its last holder could still change it.
        disk->claim();
        opened.state.record =
            decode_object(objects.record, client.read(objects.record), state::decode_record);
        opened.state.store = std::make_shared<RecordObject>(*session, objects.record);
    }
    opened.disk.access = opened.state.standby ? "standby" : "librbd";
    opened.disk.geometry = disk->measure();
    opened.disk.disk = std::move(disk);
    return opened;
}

}  // namespace nvmeofd::disks
