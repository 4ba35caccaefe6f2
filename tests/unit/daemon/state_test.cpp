#include <sys/fsuid.h>

#include "config/values.hpp"
#include "daemon/state/formats.hpp"
#include "daemon/state/reconcile.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::test {
namespace {

using StateDirectory = Scratch;
using StoredFormats = Rig;
using StateTrouble = Rig;

const std::string sample_record_name = "uuid-" + uuid1;
const fs::path sample_record = samples / "state/records" / (sample_record_name + ".json");

state::State sample_state() {
    return state::Directory(samples / "state").load();
}

/// The code and the message of the Error that `action` throws.
std::pair<int, std::string> failure_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const Error& error) {
        return {error.code(), error.what()};
    }
    return {};
}

// The samples stand for what is on people's servers. Never edit them: add another version beside them.

TEST_F(StoredFormats, StateOfVersion1IsRead) {
    const state::State stored = sample_state();
    EXPECT_EQ(stored.serials.at(nqn), "5f1c0a7e93b2d4468a10");
    EXPECT_EQ(
        stored.disks.at({nqn, 1}),
        (state::KnownDisk{.type = "file",
                          .location = "/nonexistent/nvmeofd/a.img",
                          .fingerprint = "file:12:1798199224.000000001",
                          .description = "100% caf\xc3\xa9",
                          .identity = {.uuid = config::parse_uuid(uuid1), .nguid = {0xaa}, .eui64 = {0xbb}},
                          .block_size = 4096,
                          .size = 10 * GiB,
                          .has_record = true,
                          .flush_failed = true}));
    EXPECT_EQ(stored.disks.at({nqn, 3}).retired, 7U);
    EXPECT_EQ(stored.former.at({nqn, 1}).at(0).fingerprint, "wwid:naa.5000c500a1b2c3d4");
    EXPECT_EQ(stored.disabled, (std::set<state::NamespaceId>{{nqn, 4}}));
    EXPECT_EQ(stored.drained, std::set<std::string>{"192.0.2.2:4420"});
}

TEST_F(StoredFormats, RecordOfVersion1IsRead) {
    const target::NamespaceRecord expected{
        .reservations = {.generation = 3,
                         .type = 1,
                         .persist = true,
                         .registrants = {{{host1, {1}}, 0xfedcba9876543210, true},
                                         {{"odd\xff\n", {2}}, 1, false}}},
        .write_protected = true};
    EXPECT_EQ(state::Directory(samples / "state").load_record({.uuid = config::parse_uuid(uuid1)}), expected);
}

TEST_F(StoredFormats, WhatIsWrittenIsStillVersion1) {
    EXPECT_EQ(state::encode(sample_state()), contents_of(samples / "state/state.json"));
    const std::string record = contents_of(sample_record);
    EXPECT_EQ(state::encode(state::decode_record(record, sample_record_name), sample_record_name), record);
}

TEST_F(StoredFormats, ADaemonTakesOverFromOneOfVersion1) {
    fs::copy(samples, folder, fs::copy_options::recursive);
    std::string name = contents_of(samples / "descriptor-name");
    name.pop_back();
    descriptors.keep(name, storage::create_ram("sample"));
    start();

    EXPECT_EQ(status_of(1)["uuid"], uuid1);
    EXPECT_EQ(status_of(1)["size"], 10 * GiB);
    EXPECT_EQ(status_of(2)["state"], "online");
    EXPECT_EQ(status_of(2)["uuid"], "22222222-0000-4000-8000-000000000000");
    EXPECT_EQ(ask("status")["listeners"][0]["drained"], true);

    // It knows the drop-ins for its own.
    ask("unexport", named(1));
    ask("unexport", named(2));
    EXPECT_TRUE(fs::is_empty(folder / "config.d"));
    EXPECT_TRUE(descriptors.kept.empty());
}

TEST_F(StateDirectory, NoTornOrAlteredFileIsBelieved) {
    const std::string text = contents_of(sample_record);
    const target::NamespaceRecord whole = state::decode_record(text, sample_record_name);
    const auto is_caught = [&](const std::string& damaged) {
        bool same = false;
        const int code =
            failure_of([&] { same = state::decode_record(damaged, sample_record_name) == whole; }).first;
        return same || code == EBADMSG || code == ENOTSUP;
    };
    for (size_t at = 0; at < text.size(); ++at) {
        std::string altered = text;
        altered[at] ^= 1;
        EXPECT_TRUE(is_caught(altered)) << at;
        EXPECT_TRUE(is_caught(text.substr(0, at))) << at;
    }
    EXPECT_TRUE(is_caught(std::string(100'000, '[') + std::string(100'000, ']')));
    EXPECT_TRUE(is_caught(contents_of(samples / "state/state.json")));
    EXPECT_THAT(failure_of([&] { state::decode_record(text, "uuid-other"); }).second,
                HasSubstr("another namespace"));
}

TEST_F(StateDirectory, DamageAndALaterVersionEachNameTheirRemedy) {
    const state::Directory directory(folder);
    Json file = Json::parse(contents_of(samples / "state/state.json"));
    file["content"]["namespaces"][0]["size"] = 4096;
    put_file(folder / "state.json", file.dump());
    EXPECT_THAT(failure_of([&] { directory.load(); }),
                ::testing::Pair(EBADMSG, HasSubstr("state.json is damaged: its checksum is wrong. Restore")));

    file["version"] = 2;
    put_file(folder / "state.json", file.dump());
    EXPECT_THAT(failure_of([&] { directory.load(); }),
                ::testing::Pair(ENOTSUP, HasSubstr("Run the release that wrote it")));
}

TEST_F(StateDirectory, ALostFileIsNotAFirstStart) {
    const state::Directory directory(folder / "state");
    EXPECT_EQ(directory.load(), state::State{});
    directory.save(sample_state());
    fs::remove(folder / "state/state.json");
    EXPECT_EQ(failure_of([&] { directory.load(); }).first, EBADMSG);
}

TEST_F(StateDirectory, AWriteThatIsCutShortLeavesTheOldFile) {
    const state::Directory directory(folder);
    const state::State before{.serials = {{nqn, "1"}}};
    directory.save(before);
    EXPECT_EQ(failure_of([&] {
                  const NoRoom full;
                  directory.save(sample_state());
              }).first,
              EFBIG);
    EXPECT_EQ(directory.load(), before);

    put_file(folder / ".state.json.new", "{ what a crash left");
    EXPECT_EQ(directory.load(), before);
    directory.save(sample_state());
    EXPECT_EQ(directory.load(), sample_state());
}

TEST_F(StateDirectory, OneThatIsReadOnlySaysSo) {
    const state::Directory directory(folder);
    const state::State stored = sample_state();
    directory.save(stored);
    fs::permissions(folder, fs::perms(0555));
    const int user = setfsuid(65534);  // root may write anywhere
    const auto failure = failure_of([&] { directory.save({}); });
    setfsuid(user);
    fs::permissions(folder, fs::perms::owner_all);
    EXPECT_THAT(failure, ::testing::Pair(EACCES, HasSubstr("cannot write")));
    EXPECT_EQ(directory.load(), stored);
}

TEST_F(StateDirectory, OnlyOneDaemonUsesIt) {
    const state::Directory directory(folder / "made/on/demand");
    FileDescriptor lock = directory.lock({});
    EXPECT_EQ(failure_of([&] { directory.lock(10ms); }).first, EBUSY);
    lock = {};
    EXPECT_TRUE(directory.lock({}));
}

TEST_F(StateDirectory, WhatIsRememberedIsBounded) {
    state::State stored;
    for (uint32_t nsid = 1; nsid <= state::retired_disks_kept; ++nsid)
        stored.disks[{nqn, nsid}].retired = nsid;
    const state::NamespaceId id{"other", 1};
    for (const char* name : {"a", "b", "c", "d", "e", "f", "g"})
        stored.put(id, {.location = name, .fingerprint = name});
    state::reconcile(stored, {}, {id});

    EXPECT_EQ(stored.disks.size(), state::retired_disks_kept);
    EXPECT_FALSE(stored.find({nqn, 1}));
    EXPECT_EQ(stored.former.at(id).size(), state::former_disks_kept);
    EXPECT_TRUE(stored.find_disk(id, "f"));
    EXPECT_FALSE(stored.find_disk(id, "b"));
}

TEST_F(StateTrouble, WhileItIsFullKnownDisksServeAndNewOnesWait) {
    configure({file_disk(1, "a")});
    start();
    const Json uuid = status_of(1)["uuid"];
    make_image("b");
    configure({file_disk(1, "a"), file_disk(2, "b")});

    std::optional<NoRoom> full(std::in_place);
    start();
    const std::string disabling = refusal("disable", named(1));
    const std::string exporting = refusal("export", {{"path", folder / "c"}, {"size", "1MiB"}});
    full.reset();
    EXPECT_THAT(disabling, HasSubstr("make room in the state directory"));
    EXPECT_THAT(exporting, HasSubstr("make room in the state directory"));
    EXPECT_TRUE(is_served(1));
    EXPECT_EQ(status_of(1)["uuid"], uuid);
    EXPECT_FALSE(given(2)) << "hosts would see an identity that a restart changes";
    EXPECT_THAT(status_of(2)["problem"].dump(), HasSubstr("not served until its identity is stored"));
    EXPECT_EQ(ask("health")["healthy"], false);

    pass(10s);
    EXPECT_TRUE(is_served(1) && is_served(2));
    EXPECT_EQ(ask("health")["healthy"], true);
}

TEST_F(StateTrouble, ADamagedOrLostRecordKeepsItsNamespaceOffline) {
    configure({file_disk(1, "a"), file_disk(2, "b")});
    start();
    const fs::path record = daemon->state_store.directory()->record_file(given(1)->identity);
    given(1)->store->save(reserved_by(host1));
    pass(1ms);
    const std::string sound = contents_of(record);

    fs::remove(record);
    start();
    EXPECT_THAT(status_of(1)["problem"].dump(), HasSubstr("is missing"));
    EXPECT_TRUE(given(1) && !is_served(1) && is_served(2));

    put_file(record, sound.substr(0, sound.size() / 2));
    pass(4s);
    EXPECT_THAT(status_of(1)["problem"].dump(), HasSubstr("is damaged"));
    EXPECT_FALSE(is_served(1));

    put_file(record, sound);
    pass(4s);
    ASSERT_TRUE(is_served(1));
    EXPECT_EQ(given(1)->record, reserved_by(host1));
}

}  // namespace
}  // namespace nvmeofd::test
