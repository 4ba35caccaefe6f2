// One image through librbd: the disk's contract, its label and record, and fencing.
#include <fmt/format.h>

#include <fstream>
#include <future>
#include <sstream>

#include "core/log.hpp"
#include "core/storage/ceph/image_disk.hpp"
#include "daemon/disks/gateway.hpp"
#include "daemon/state/formats.hpp"
#include "tests/ceph/rig.hpp"

namespace nvmeofd::ceph_test {
namespace {

using storage::Io;
using storage::Operation;
using storage::Outcome;
using storage::refuses;
using storage::test_disk_bytes;
using storage::ceph::Session;

class Backend : public testing::Test {
protected:
    /// Returns once it owns the group. Nothing renews its lease.
    static std::shared_ptr<Session> owner_of(const std::string& group,
                                             Duration lease = std::chrono::minutes(5),
                                             const std::string& rados_namespace = "") {
        auto made = std::make_shared<Session>(
            storage::ceph::PoolAddress{ceph_conf(), "gateway", "rbd", rados_namespace},
            Session::LeaseParams{group, 1, lease});
        EXPECT_TRUE(eventually([&] { return made->update_lease({true, true}) == Session::Role::owner; }));
        return made;
    }

    static config::Namespace namespace_of(const std::string& name, const std::string& snapshot = "") {
        return {.type = config::NamespaceType::rbd, .image = {.name = name, .snapshot = snapshot}};
    }

    disks::Backend::Opened open(const config::Namespace& wanted, bool standby = false) {
        return disks::open_image(session, wanted, standby, random);
    }

    void close() {
        channel.reset();
        opened = {};
    }

    void serve(const config::Namespace& wanted) {
        close();
        opened = open(wanted);
        channel = opened.disk.disk->attach(rig.engine);
    }

    std::string object(const char* what) const {
        return storage::ceph::object_of(session->client().open(image, "")->id(), what);
    }

    Outcome run(const Io& io) { return rig.run(*channel, io); }
    Outcome write(uint64_t offset, uint64_t length, char fill) {
        return rig.write(*channel, offset, length, fill);
    }
    std::string read(uint64_t offset, uint64_t length) { return rig.read(*channel, offset, length); }

    const std::string image = new_image();
    SystemRandom random;
    std::shared_ptr<Session> session = owner_of(image);
    storage::Rig rig{{.use_io_uring = false}};
    disks::Backend::Opened opened;
    std::unique_ptr<storage::Channel> channel;
};

TEST_F(Backend, WritesChangeTheirRangeAndNothingElse) {
    serve(namespace_of(image));
    EXPECT_EQ(opened.disk.geometry.size, test_disk_bytes);
    EXPECT_EQ(read(test_disk_bytes - MiB, MiB), "0*1048576");
    constexpr uint64_t object_end = 4 * MiB;
    ASSERT_EQ(write(object_end - MiB / 2, MiB, 'a'), Outcome::done);
    ASSERT_EQ(write(object_end - 512, 1024, 'b'), Outcome::done);
    EXPECT_EQ(run({.operation = Operation::flush}), Outcome::done);
    EXPECT_EQ(read(object_end - MiB / 2, MiB), "a*523776 b*1024 a*523776");
    EXPECT_EQ(read(object_end, MiB), "b*512 a*523776 0*524288");
    EXPECT_EQ(run({.operation = Operation::copy, .offset = MiB, .length = 512}), Outcome::unsupported);
}

TEST_F(Backend, AWriteIsInTheClusterWhenItEnds) {
    serve(namespace_of(image));
    ASSERT_EQ(run({.operation = Operation::flush}), Outcome::done);  // which would start librbd's write-back
    Io io = rig.transfer(Operation::write, 0, 4 * KiB);
    ASSERT_EQ(write(0, 4 * KiB, 'a'), Outcome::done);
    {
        const StoppedOsd stopped;
        std::memset(io.data, 'b', io.length);
        channel->submit(io);
        EXPECT_EQ(rig.settle(), 0U);
    }
    EXPECT_EQ(rig.await(1).front()->outcome, Outcome::done);
    EXPECT_EQ(ceph("rbd", "export --no-progress " + image + " - | tr -d '\\0'"), std::string(4 * KiB, 'b'));
}

TEST_F(Backend, AFullChannelComesBackOnceEachAndAnotherPollerSeesIt) {
    serve(namespace_of(image));
    std::memset(rig.memory.data(), 'a', page_bytes);
    std::vector<Io> ios(storage::Channel::max_in_flight);
    for (size_t i = 0; i < ios.size(); ++i) {
        ios[i] = rig.transfer(Operation::write, i * 512, 512);
        channel->submit(ios[i]);
    }
    const std::vector<Io*> returned = rig.await(ios.size());
    EXPECT_EQ(std::set(returned.begin(), returned.end()).size(), ios.size());
    EXPECT_TRUE(std::ranges::all_of(ios, [](const Io& io) { return io.outcome == Outcome::done; }));
    std::thread([this] {
        storage::Rig other({.use_io_uring = false});
        EXPECT_EQ(other.read(*opened.disk.disk->attach(other.engine), 0, MiB), "a*524288 0*524288");
    }).join();
}

TEST_F(Backend, WriteZeroesIsExactAndDiscardGivesSpaceBack) {
    serve(namespace_of(image));
    for (const bool may_discard : {false, true}) {
        for (uint64_t at = 3 * MiB; at < 6 * MiB; at += MiB) ASSERT_EQ(write(at, MiB, 'a'), Outcome::done);
        for (const uint64_t length : {uint64_t{512}, 2 * MiB}) {
            ASSERT_EQ(run({.operation = Operation::write_zeroes,
                           .may_discard = may_discard,
                           .offset = 3 * MiB + 512,
                           .length = length}),
                      Outcome::done);
            EXPECT_EQ(read(3 * MiB, 2048), length == 512 ? "a*512 0*512 a*1024" : "a*512 0*1536");
        }
        EXPECT_EQ(read(4 * MiB, MiB), "0*1048576");
        EXPECT_EQ(read(5 * MiB, MiB), "0*512 a*1048064");
    }
    ASSERT_EQ(run({.operation = Operation::discard, .length = test_disk_bytes}), Outcome::done);
    EXPECT_EQ(read(5 * MiB, MiB), "0*1048576");
    EXPECT_EQ(ceph("rbd", "diff --format json " + image), "[]");
}

TEST_F(Backend, ZeroingTakesNoSpaceAndADiscardIsExact) {
    serve(namespace_of(image));
    ASSERT_EQ(run({.operation = Operation::write_zeroes, .offset = 512, .length = 8 * MiB}), Outcome::done);
    EXPECT_EQ(ceph("rbd", "diff --format json " + image), "[]");

    EXPECT_TRUE(opened.disk.geometry.discard_zeroes);
    ASSERT_EQ(write(0, MiB, 'a'), Outcome::done);
    ASSERT_EQ(run({.operation = Operation::discard, .offset = 512, .length = 128 * KiB}), Outcome::done);
    EXPECT_EQ(read(0, MiB), "a*512 0*131072 a*916992");
}

TEST_F(Backend, ADiscardInACloneDoesNotUncoverItsParent) {
    serve(namespace_of(image));
    for (const uint64_t at : {uint64_t{0}, 4 * MiB}) ASSERT_EQ(write(at, MiB, 'a'), Outcome::done);
    ceph("rbd", fmt::format("snap create --no-progress {}@s", image));
    ceph("rbd", fmt::format("clone --rbd-default-clone-format 2 {0}@s {0}-clone", image));
    serve(namespace_of(image + "-clone"));
    ASSERT_EQ(run({.operation = Operation::discard, .offset = 512, .length = 8 * MiB}), Outcome::done);
    EXPECT_EQ(read(0, MiB), "a*512 0*1048064");
    EXPECT_EQ(read(4 * MiB, MiB), "0*1048576");
}

TEST_F(Backend, FollowsAResize) {
    serve(namespace_of(image));
    ASSERT_EQ(write(0, 512, 'a'), Outcome::done);
    ceph("rbd", "resize --no-progress --size 32M " + image);
    EXPECT_EQ(opened.disk.disk->measure().size, 32 * MiB);
    EXPECT_EQ(write(31 * MiB, MiB, 'b'), Outcome::done);

    ceph("rbd", "resize --no-progress --allow-shrink --size 1M " + image);
    EXPECT_EQ(opened.disk.disk->measure().size, MiB);
    EXPECT_EQ(run(rig.transfer(Operation::read, MiB - 512, 1024)), Outcome::gone);
    EXPECT_EQ(write(2 * MiB, 512, 'c'), Outcome::gone);
}

TEST_F(Backend, ASnapshotKeepsItsContentsAndRefusesChanges) {
    serve(namespace_of(image));
    ASSERT_EQ(write(0, 512, 'a'), Outcome::done);
    ceph("rbd", "snap create --no-progress " + image + "@then");
    ASSERT_EQ(write(0, 512, 'b'), Outcome::done);

    config::Namespace read_only = namespace_of(image);
    read_only.read_only = true;
    for (const config::Namespace& wanted : {namespace_of(image, "then"), read_only}) {
        serve(wanted);
        EXPECT_TRUE(opened.disk.geometry.read_only);
        for (const Operation operation : {Operation::write, Operation::write_zeroes, Operation::discard})
            EXPECT_EQ(run(rig.transfer(operation, 0, 64 * KiB)), Outcome::read_only);
        EXPECT_EQ(read(0, 512), wanted.read_only ? "b*512" : "a*512");
    }
}

TEST_F(Backend, TheIdentityStaysWithTheImageAndNoCloneCopyOrSnapshotHasIt) {
    const state::Label label = open(namespace_of(image)).label.value();
    ceph("rbd", fmt::format("snap create --no-progress {}@s", image));
    ceph("rbd", fmt::format("clone --rbd-default-clone-format 2 {0}@s {0}-clone", image));
    ceph("rbd", fmt::format("deep cp --no-progress {0} {0}-copy", image));
    for (const config::Namespace& other :
         {namespace_of(image, "s"), namespace_of(image + "-clone"), namespace_of(image + "-copy")}) {
        const target::Identity identity = open(other).label.value().identity;
        EXPECT_NE(identity.uuid, label.identity.uuid);
        EXPECT_NE(identity.nguid, label.identity.nguid);
    }
    ceph("rbd", fmt::format("rename {0} {0}-renamed", image));
    EXPECT_EQ(open(namespace_of(image + "-renamed"), true).label.value(), label);
}

TEST_F(Backend, TheConfigurationLabelsAnImageOnceAndCannotContradictItLater) {
    config::Namespace wanted = namespace_of(image);
    wanted.uuid = config::Uuid{1, 2, 3};
    wanted.block_size = 4096;
    const state::Label label{{.uuid = {1, 2, 3}}, 4096};
    EXPECT_EQ(open(wanted).label.value(), label);
    EXPECT_EQ(open(namespace_of(image)).label.value(), label);
    wanted.block_size = 512;
    EXPECT_TRUE(refuses([&] { open(wanted); }, 0, "the configuration says otherwise"));
}

TEST_F(Backend, AnImageInAnothersPlaceIsNotGivenItsConfiguredIdentity) {
    config::Namespace wanted = namespace_of(image);
    wanted.uuid = config::Uuid{1, 2, 3};
    const disks::Backend::Opened other = disks::open_image(session, wanted, false, random, "rbd:another");
    EXPECT_TRUE(other.standby);
    EXPECT_FALSE(other.label);
    EXPECT_NE(open(namespace_of(image)).label.value().identity.uuid, *wanted.uuid);
}

TEST_F(Backend, ServesFromARadosNamespace) {
    ceph("rbd", "namespace create rbd/" + image);
    const std::string inner = new_image("--namespace " + image);
    EXPECT_TRUE(refuses([&] { open(namespace_of(inner)); }, ENOENT, "cannot open the image"));
    session = owner_of(image, std::chrono::minutes(5), image);
    serve(namespace_of(inner));
    EXPECT_EQ(write(0, 512, 'a'), Outcome::done);
}

TEST_F(Backend, RefusesWhatItCannotServeSafely) {
    EXPECT_TRUE(refuses([&] { open(namespace_of(image, "absent")); }, ENOENT, "cannot open the image"));
    ceph("rbd", "config image set " + image + " rbd_cache true");
    EXPECT_TRUE(refuses([&] { open(namespace_of(image)); }, 0, "overrides rbd_cache"));
    const std::string striped = new_image("--stripe-unit 512B --stripe-count 2");
    EXPECT_TRUE(refuses([&] { open(namespace_of(striped)); }, 0, "stripe unit"));

    const auto connecting = [](const storage::ceph::PoolAddress& address) {
        return [address] { storage::ceph::connect(address); };
    };
    EXPECT_TRUE(refuses(connecting({ceph_conf(), "gateway", "absent"}), ENOENT, "cannot open the pool"));
    EXPECT_TRUE(refuses(connecting({ceph_conf() + ".absent", "gateway", "rbd"}), ENOENT, "cannot read"));
}

TEST_F(Backend, AnImageIsServedOnceEvenByGroupsThatKnowNothingOfEachOther) {
    serve(namespace_of(image));
    EXPECT_TRUE(refuses([&] { open(namespace_of(image)); }, EBUSY, "served already"));
    const std::shared_ptr<Session> first = std::exchange(session, owner_of(image + "-other"));
    EXPECT_TRUE(refuses([&] { open(namespace_of(image)); }, EBUSY, "another subsystem or ANA group"));
    EXPECT_EQ(write(0, 512, 'a'), Outcome::done);

    serve(namespace_of(image));
    EXPECT_EQ(read(0, 512), "a*512");
    EXPECT_NO_THROW(first->update_lease({true, true}))
        << "it let go in good order, and was blocklisted all the same";
}

/// Writes as one that passed the check of the lease just before its process froze.
int64_t write_unchecked(storage::ceph::Image& image, Io io) {
    struct Waiter final : storage::ceph::Image::Listener {
        void ended(Io& /*io*/, int64_t value) override { std::promise(std::move(result)).set_value(value); }
        std::promise<int64_t> result;
    } waiter;
    std::future<int64_t> result = waiter.result.get_future();
    image.start(io, waiter);
    return result.get();
}

TEST_F(Backend, AnOwnerWhoseLeaseRanOutIsFencedForYears) {
    // The first has no lock of librbd's to help. The second has, and `rbd` must not find it stale.
    const std::string plain = new_image("--image-feature layering");
    const std::string group = image + "-short";
    session = owner_of(group, std::chrono::seconds(3));
    std::jthread renewing([former = session](const std::stop_token& stop) {
        for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(100)))
            former->update_lease({true, true});
    });
    const disks::Backend::Opened stale = open(namespace_of(plain));
    const auto stale_channel = stale.disk.disk->attach(rig.engine);
    const auto stale_plain = session->client().open(plain, "");
    const auto stale_locking = session->client().open(image, "");
    ASSERT_EQ(write_unchecked(*stale_locking, rig.transfer(Operation::write, 0, 512)), 0);

    EXPECT_TRUE(stale.store->is_current());
    renewing = {};

    session = owner_of(group);
    EXPECT_FALSE(stale.store->is_current());
    EXPECT_EQ(rig.run(*stale_channel, rig.transfer(Operation::read, 0, 512)), Outcome::gone);
    serve(namespace_of(plain));
    ASSERT_EQ(write(0, 512, 'n'), Outcome::done);
    std::memset(rig.memory.data(), 'o', 512);
    EXPECT_EQ(write_unchecked(*stale_plain, rig.transfer(Operation::write, 0, 512)), -ESHUTDOWN);
    EXPECT_EQ(read(0, 512), "n*512");
    EXPECT_TRUE(refuses([&] { stale.store->save({.write_protected = true}); }, ENOENT, "blocklisted"));
    EXPECT_TRUE(stale.store->is_in_doubt());

    serve(namespace_of(image));
    ceph("rbd", "snap create --no-progress " + image + "@after");
    ASSERT_EQ(write(0, 512, 'n'), Outcome::done);
    const std::string first_expiry = ceph("ceph", "osd blocklist ls 2>/dev/null | cut -d ' ' -f 2 | sort");
    EXPECT_GT(first_expiry, storage::shell("date --iso-8601 --date '9 years'"));
}

TEST_F(Backend, AFrozenClientIsBlocklistedBeforeItsLockIsTaken) {
    const FrozenWriter writer(image);
    serve(namespace_of(image));
    ASSERT_TRUE(session->client().open(image, "")->is_watched_by(writer.address()))
        << "it was found too late";
    ASSERT_EQ(write(0, 4 * KiB, 'n'), Outcome::done);
    ASSERT_TRUE(writer.is_blocklisted());

    for (uint64_t at = 0; at < test_disk_bytes; at += MiB) ASSERT_EQ(write(at, MiB, 'n'), Outcome::done);
    EXPECT_TRUE(writer.fails_on_waking());
    for (uint64_t at = 0; at < test_disk_bytes; at += MiB) EXPECT_EQ(read(at, MiB), "n*1048576");
}

TEST_F(Backend, AnImageThatTurnsBlocklistingOffIsServedWithAWarning) {
    std::string warnings;
    log::set_sink([&](log::Level /*level*/, std::string_view line) { warnings += line; });
    EXPECT_NO_THROW(open(namespace_of(image)));
    EXPECT_EQ(warnings, "");
    ceph("rbd", "config image set " + image + " rbd_blocklist_on_break_lock false");
    EXPECT_NO_THROW(open(namespace_of(image)));
    log::set_sink({});
    EXPECT_NE(warnings.find("turns rbd_blocklist_on_break_lock off"), std::string::npos) << warnings;
}

TEST_F(Backend, ARecordComesBackAndDamageIsNotTakenForNoReservation) {
    const target::NamespaceRecord record{.write_protected = true};
    serve(namespace_of(image));
    opened.store->save(record);
    serve(namespace_of(image));
    EXPECT_EQ(opened.store->load(false).record, record);
    close();

    const auto load = [&] { return open(namespace_of(image)).store->load(false).record; };
    session->client().write(object("record"), "{}");
    EXPECT_TRUE(refuses(load, EBADMSG, "is damaged"));
    ceph("rados", "--pool rbd rm " + object("record"));
    EXPECT_TRUE(refuses(load, EBADMSG, "is missing"));
    ceph("rados", "--pool rbd rm " + object("label"));
    EXPECT_EQ(load(), target::NamespaceRecord{});
}

std::string sample(const std::string& object) {
    return (std::ostringstream() << std::ifstream(NVMEOFD_SOURCE_DIR "/tests/ceph/samples/" + object).rdbuf())
        .str();
}

TEST(StoredObjects, OfVersion1AreReadAndWrittenAsTheyWere) {
    const std::string label_object = storage::ceph::object_of("1024f7c0ffee", "label");
    const state::Label label{{.uuid = {0xa1, 2}, .nguid = {0xb1, 3}}, 4096};
    EXPECT_EQ(state::decode_label(sample(label_object), label_object), label);
    EXPECT_EQ(state::encode(label, label_object), sample(label_object));
    EXPECT_TRUE(
        refuses([&] { state::decode_label(sample(label_object), "other"); }, EBADMSG, "another image"));

    const std::string record_object = storage::ceph::object_of("1024f7c0ffee", "record");
    const target::Registrant holder{{"nqn.2026-12.io.example:host1", {1}}, 0xabc, true};
    const target::NamespaceRecord record{
        {.generation = 2, .type = 1, .persist = true, .registrants = {holder}}};
    EXPECT_EQ(state::decode_record(sample(record_object), record_object), record);
    EXPECT_EQ(state::encode(record, record_object), sample(record_object));
}

}  // namespace
}  // namespace nvmeofd::ceph_test
