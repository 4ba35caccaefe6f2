// Whole gateways, each a process on a simulated fabric, as hosts see them.
#include <fmt/format.h>

#include <fstream>

#include "tests/ceph/rig.hpp"
#include "tests/sim/harness/client.hpp"

namespace nvmeofd::ceph_test {
namespace {

namespace order = sim::order;
namespace status = spec::status;
using sim::filled;

std::string rbd(uint32_t nsid, const std::string& image, uint32_t group,
                const std::string& conf = ceph_conf()) {
    return fmt::format(R"({{"nsid": {}, "type": "rbd", "pool": "rbd", "image": "{}", "ana_group": {},
                            "user": "gateway", "ceph_config": "{}"}})",
                       nsid, image, group, conf);
}

std::string subsystem_with(const std::string& namespaces) {
    return fmt::format(R"("subsystems": [{{"nqn": "nqn.2026-12.io.example:disks", "allow_any_host": true,
                                           "namespaces": [{}]}}])",
                       namespaces);
}

bool contains(const std::string& text, const std::string& part) {
    return text.find(part) != std::string::npos;
}

/// Tests share the subsystem's NQN, so each takes ANA groups of its own: an odd one is at home on `a`.
class Gateways : public testing::Test {
protected:
    std::string configuration(unsigned id) const {
        return fmt::format(R"({{"gateway": {{"id": {}, "lease_seconds": {}}},
            "listeners": [{{"name": "a", "address": "10.0.1.1", "gateway": 1}},
                          {{"name": "b", "address": "10.0.2.1", "gateway": 2}}], {}}})",
                           id, lease_seconds, subsystem_with(namespaces));
    }

    void start_a() { a.emplace(folder / "a", configuration(1)); }
    void start_b() { b.emplace(folder / "b", configuration(2)); }

    /// Namespace 1 is served by `a`.
    void start_both(const std::string& image_options = "") {
        if (namespaces.empty()) namespaces = rbd(1, new_image(image_options), group);
        start_a();
        ASSERT_TRUE(eventually([&] { return a->serves(1); }));
        start_b();
        ASSERT_TRUE(eventually([&] { return contains(b->ana(), fmt::format("{} inaccessible 1", group)); }));
    }

    void start_alone(const std::string& served) {
        a.emplace(folder / "a",
                  fmt::format(R"({{"listeners": [{{"address": "10.0.1.1"}}], {}}})", subsystem_with(served)));
    }

    static inline uint32_t groups_taken = 0;
    const uint32_t group = (groups_taken += 2) - 1;
    unsigned lease_seconds = 8;  ///< the default; less only where a test waits for it several times
    std::string namespaces;
    storage::ScratchFolder folder;
    std::optional<GatewayProcess> a;
    std::optional<GatewayProcess> b;
};

std::set<std::string> discover(GatewayProcess& gateway) {
    const sim::Bytes log = gateway.ask(Ask::discovery, order::get_log(NVME_LOG_LID_DISCOVER, 8 * KiB)).data;
    std::set<std::string> paths;
    for (size_t at = KiB; at < log.size(); at += KiB) {
        nvmf_disc_log_entry entry{};
        std::memcpy(&entry, &log[at], sizeof entry);
        if (entry.subtype == NVME_NQN_NVME)
            paths.insert(fmt::format("{} port {}", +entry.traddr, +entry.portid));
    }
    return paths;
}

TEST_F(Gateways, LookLikeOneSubsystem) {
    const std::string image = new_image();
    namespaces =
        rbd(1, image, group) + "," + rbd(2, new_image(), group + 1) + "," + rbd(3, new_image(), group);
    start_a();
    start_b();
    const std::string at_a = fmt::format("{} optimized 1 3, {} inaccessible 2", group, group + 1);
    const std::string at_b = fmt::format("{} inaccessible 1 3, {} optimized 2", group, group + 1);
    ASSERT_TRUE(eventually([&] { return a->ana() == at_a && b->ana() == at_b; }))
        << a->ana() << "; " << b->ana();

    const auto first = a->admin<nvme_id_ctrl>(order::identify(NVME_IDENTIFY_CNS_CTRL));
    const auto second = b->admin<nvme_id_ctrl>(order::identify(NVME_IDENTIFY_CNS_CTRL));
    EXPECT_EQ(std::string(first.sn, sizeof first.sn), std::string(second.sn, sizeof second.sn));
    EXPECT_EQ((first.cntlid - 1) / 4094, 0);
    EXPECT_EQ((second.cntlid - 1) / 4094, 1);
    const sim::Order identifiers = order::identify(NVME_IDENTIFY_CNS_NS_DESC_LIST, 1);
    EXPECT_EQ(a->ask(Ask::admin, identifiers).data, b->ask(Ask::admin, identifiers).data);
    EXPECT_EQ(discover(*a), (std::set<std::string>{"10.0.1.1 port 1", "10.0.2.1 port 2049"}));
    EXPECT_EQ(discover(*b), discover(*a));

    EXPECT_EQ(a->run(order::write(1, 0, filled(512, 'a'))), status::success);
    EXPECT_EQ(b->run(order::write(1, 0, filled(512, 'b'))), status::ana_inaccessible);
    EXPECT_EQ(b->run(order::register_key(1, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, 7)),
              status::ana_inaccessible);
    EXPECT_EQ(a->run(order::copy(1, {{0, 1}}, 1)), status::success);
    EXPECT_EQ(a->letter(1, 3), "a0");
    EXPECT_TRUE(contains(b->control(R"({"command": "status"})"), R"("access":"standby")"));

    ceph("rbd", "resize --no-progress --size 32M " + image);
    for (GatewayProcess* gateway : {&*a, &*b}) {
        EXPECT_TRUE(eventually([&] {
            return gateway->admin<nvme_id_ns>(order::identify(NVME_IDENTIFY_CNS_NS, 1)).nsze ==
                   32 * MiB / 512;
        }));
    }
}

TEST_F(Gateways, AHostThatWasFencedThroughOneCannotWriteThroughTheNext) {
    constexpr uint8_t type = NVME_RESERVATION_RTYPE_WERO;
    ASSERT_NO_FATAL_FAILURE(start_both());
    ASSERT_EQ(a->run(order::register_key(1, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, 0xa), 0),
              status::success);
    ASSERT_EQ(a->run(order::register_key(1, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, 0xb), 1),
              status::success);
    ASSERT_EQ(a->run(order::acquire(1, NVME_RESERVATION_RACQA_ACQUIRE, type, 0xb), 1), status::success);
    ASSERT_EQ(a->run(order::write(1, 0, filled(512, 'a')), 1), status::success);
    ASSERT_EQ(a->run(order::acquire(1, NVME_RESERVATION_RACQA_PREEMPT_AND_ABORT, type, 0xa, 0xb), 0),
              status::success);

    const Time killed = SystemClock().now();
    a.reset();
    spec::Status answer = 0;
    ASSERT_TRUE(eventually([&] {
        answer = b->run(order::write(1, 0, filled(512, 'x')), 1);
        return answer != status::ana_inaccessible && answer != status::path_error;
    }));
    EXPECT_EQ(answer, status::reservation_conflict);
    EXPECT_EQ(b->run(order::write(1, 1, filled(512, 'b')), 0), status::success);
    fmt::print("from the kill to the first write: {} ms\n",
               (SystemClock().now() - killed) / std::chrono::milliseconds(1));
    EXPECT_EQ(b->letter(1, 2), "ab");
}

/// Two hosts that add one to a counter by Compare and Write, through whichever gateway lets them.
class Counter {
public:
    /// Both go on from the same value, so at most one may succeed. Returns whether one did.
    bool race(GatewayProcess& gateway) {
        const Message read = gateway.ask(Ask::io, order::read(1, {0, 1}));
        if (read.head.status) return false;
        const auto value = static_cast<uint8_t>(read.data.at(0));
        EXPECT_TRUE(value == count_ || (in_doubt_ && value == static_cast<uint8_t>(count_ + 1)))
            << +value << " " << +count_;
        count_ = value;

        const spec::Status first = increment(gateway, 0);
        const spec::Status second = increment(gateway, 1);
        EXPECT_TRUE(first || second) << "both succeeded";
        const bool counted = !first || !second;
        in_doubt_ = !counted;
        count_ += counted;
        return counted;
    }

    spec::Status increment(GatewayProcess& gateway, unsigned host) const {
        sim::Order both = order::write(1, 0, filled(512, count_ + 1));
        both.data.insert(both.data.begin(), 512, std::byte{count_});
        return gateway.ask(Ask::fused, both, host).head.status;
    }

    testing::AssertionResult advances_through(GatewayProcess& gateway) {
        return eventually([&, done = 0]() mutable { return (done += race(gateway)) == 5; });
    }

private:
    uint8_t count_ = 0;
    bool in_doubt_ = false;
};

TEST_F(Gateways, AFusedCounterLosesNothingOverTakeoversAndHandovers) {
    Counter counter;
    lease_seconds = 3;
    ASSERT_NO_FATAL_FAILURE(start_both());
    ASSERT_TRUE(counter.advances_through(*a));
    a.reset();
    ASSERT_TRUE(counter.advances_through(*b));

    start_a();
    ASSERT_TRUE(eventually([&] { return counter.race(*b), counter.race(*a); })) << "it never came home";
    ASSERT_TRUE(counter.advances_through(*a));

    a->freeze();
    ASSERT_TRUE(counter.advances_through(*b));
    a->resume();
    EXPECT_FALSE(counter.race(*a));
    EXPECT_TRUE(eventually([&] { return counter.race(*b) || counter.race(*a); }));
}

TEST_F(Gateways, APlannedHandoverBlocklistsNobody) {
    ASSERT_NO_FATAL_FAILURE(start_both());
    const size_t before = blocklisted_clients();
    ASSERT_EQ(a->run(order::write(1, 0, filled(512, 'a'))), status::success);

    const std::string reply = a->control(R"({"command": "drain", "listener": "a", "force": true})");
    ASSERT_TRUE(contains(reply, R"("ok":true)")) << reply;
    ASSERT_TRUE(eventually([&] { return b->serves(1); }));
    ASSERT_EQ(b->run(order::write(1, 1, filled(512, 'b'))), status::success);
    a->control(R"({"command": "undrain", "listener": "a"})");

    b->ask(Ask::stop);
    b.reset();
    ASSERT_TRUE(eventually([&] { return a->serves(1); }));
    ASSERT_EQ(a->run(order::write(1, 2, filled(512, 'c'))), status::success);
    EXPECT_EQ(a->letter(1, 3), "abc");
    EXPECT_EQ(blocklisted_clients(), before);
}

TEST_F(Gateways, OneThatWasFrozenLandsNoOldWrite) {
    // Without librbd's own lock, which would stand in for ours; and more than the sockets hold, so that
    // the rest is still inside the gateway when it freezes.
    constexpr uint32_t writes = storage::test_disk_bytes / MiB;
    lease_seconds = 4;
    ASSERT_NO_FATAL_FAILURE(start_both("--image-feature layering"));
    {
        const StoppedOsd stopped;
        for (uint32_t index = 0; index < writes; ++index)
            a->ask(Ask::start, order::write(1, index * 2048, filled(MiB, 'o')));
        a->freeze();
    }
    ASSERT_TRUE(eventually([&] { return b->serves(1); }));
    for (uint32_t index = 0; index < writes; ++index)
        ASSERT_TRUE(eventually([&] { return !b->run(order::write(1, index * 2048, filled(MiB, 'n'))); }));

    a->resume();
    size_t refused = 0;
    for (uint32_t index = 0; index < writes; ++index)
        refused += a->ask(Ask::collect).head.status == status::path_error;
    EXPECT_GT(refused, 0U);
    std::string letters;
    EXPECT_TRUE(eventually([&] {
        return !contains(letters = b->letter(1, writes * 2048), "(") ||
               !contains(letters = a->letter(1, writes * 2048), "(");
    }));
    EXPECT_EQ(letters, "n");
    EXPECT_TRUE(eventually([&] { return a->serves(1); })) << "it never recovered from being blocklisted";
}

TEST_F(Gateways, AStoppedOsdCausesNoTakeover) {
    lease_seconds = 4;
    ASSERT_NO_FATAL_FAILURE(start_both());
    const size_t before = blocklisted_clients();
    {
        const StoppedOsd stopped;
        std::this_thread::sleep_for(std::chrono::seconds(lease_seconds + 1));
        EXPECT_FALSE(a->serves(1));
        EXPECT_FALSE(b->serves(1));
    }
    EXPECT_TRUE(eventually([&] { return !a->run(order::write(1, 0, filled(512, 'a'))); }));
    EXPECT_EQ(blocklisted_clients(), before);
}

/// These wait for Ceph to give up on an OSD, and need a cluster that goes on without it.
class ThreeOsds : public Gateways {};

TEST_F(ThreeOsds, OnlyALongLeaseOutlastsASilentOsd) {
    if (ceph("ceph", "osd ls | wc -l") != "3") GTEST_SKIP() << "NOT RUN: this needs NVMEOFD_TEST_OSDS=3";
    ASSERT_NO_FATAL_FAILURE(start_both());
    const uint32_t patient_group = (groups_taken += 2) - 1;
    namespaces = rbd(1, new_image(), patient_group);
    lease_seconds = 60;
    GatewayProcess patient(folder / "patient", configuration(1));
    ASSERT_TRUE(eventually([&] { return patient.serves(1); }));
    const size_t before = blocklisted_clients();

    const StoppedOsd stopped;
    const Time began = SystemClock().now();
    const auto seconds_passed = [&] { return (SystemClock().now() - began) / std::chrono::seconds(1); };
    patient.ask(Ask::start, order::write(1, 0, filled(512, 'p')));
    bool stayed = true;
    const auto beside_the_patient = [&](const std::function<bool()>& condition) {
        return eventually([&] {
            stayed &= patient.serves(1);
            return condition();
        });
    };
    ASSERT_TRUE(beside_the_patient([&] { return !a->serves(1); }));
    fmt::print("with the default lease, inaccessible after {} s\n", seconds_passed());
    ASSERT_TRUE(beside_the_patient([&] { return a->serves(1); }));
    fmt::print("and served again after {} s\n", seconds_passed());

    EXPECT_EQ(patient.ask(Ask::collect).head.status, status::success);
    EXPECT_EQ(patient.letter(1), "p");
    EXPECT_TRUE(stayed);
    EXPECT_EQ(a->run(order::write(1, 0, filled(512, 'a'))), status::success);
    EXPECT_EQ(blocklisted_clients(), before);
}

TEST_F(Gateways, AnImageMovesBetweenGroupsWhileTheirConfigurationsDiffer) {
    const std::string image = new_image();
    namespaces = rbd(1, image, group);
    ASSERT_NO_FATAL_FAILURE(start_both());
    ASSERT_EQ(a->run(order::write(1, 0, filled(512, 'a'))), status::success);

    namespaces = rbd(1, image, group + 1);
    b->reload(configuration(2));
    ASSERT_TRUE(eventually(
        [&] { return contains(b->control(R"({"command": "status"})"), "serves it, in another"); }));
    EXPECT_TRUE(a->serves(1));
    a->reload(configuration(1));
    ASSERT_TRUE(eventually([&] { return b->serves(1); }));
    EXPECT_FALSE(a->serves(1));
    EXPECT_EQ(b->letter(1), "a");
}

TEST_F(Gateways, AloneItWaitsForAClusterThatIsAwayAndServesTheRest) {
    // Port 1 of the cluster's own address: nothing listens there.
    std::ofstream(folder / "away.conf")
        << "[global]\nmon host = v2:127.0.0.7:1\nauth client required = none\n";
    start_alone(rbd(1, new_image(), group) + R"(, {"nsid": 2, "type": "ram", "size": "1MiB"}, )" +
                rbd(3, "any", group, folder / "away.conf"));
    ASSERT_TRUE(eventually([&] { return a->serves(1); }));
    {
        const StoppedOsd stopped;
        a->ask(Ask::start, order::write(1, 0, filled(512, 'a')));
        EXPECT_TRUE(eventually([&] {
            EXPECT_EQ(a->run(order::write(2, 0, filled(512, 'r'))), status::success);
            return !a->serves(1);
        }));
        EXPECT_EQ(a->run(order::read(1, {0, 1})), status::ana_inaccessible);
        EXPECT_TRUE(contains(a->control(R"({"command": "status"})"), "waiting for rbd/any in "));
    }
    EXPECT_EQ(a->ask(Ask::collect).head.status, status::success);
    ASSERT_TRUE(eventually([&] { return a->serves(1); }));
    EXPECT_EQ(a->letter(1), "a");
}

TEST_F(Gateways, AloneItServesOneGroupAsSeveralUsers) {
    std::string as_admin = rbd(2, new_image(), group);
    as_admin.replace(as_admin.find(R"("gateway")"), 9, R"("admin")");
    start_alone(rbd(1, new_image(), group) + "," + as_admin);
    EXPECT_TRUE(eventually([&] { return a->serves(1) && a->serves(2); }));
}

TEST_F(Gateways, AGroupDoesNotGoHomeToOneThatCannotServeIt) {
    const std::string name = R"("subsystem": "nqn.2026-12.io.example:disks", "nsid": 1})";
    lease_seconds = 3;
    ASSERT_NO_FATAL_FAILURE(start_both());
    a->control(R"({"command": "disable", )" + name);
    a->ask(Ask::stop);
    ASSERT_TRUE(eventually([&] { return b->serves(1); }));
    start_a();
    std::this_thread::sleep_for(std::chrono::seconds(2 * lease_seconds + 2));
    EXPECT_TRUE(eventually([&] { return b->serves(1); }));
    a->control(R"({"command": "enable", )" + name);
    EXPECT_TRUE(eventually([&] { return a->serves(1); }));
}

TEST(AStaleRecord, AnswersNothing) {
    struct Store final : target::RecordStore {
        void save(const target::NamespaceRecord& /*record*/) override {}
        bool is_current() const override { return current; }
        bool current = true;
    };
    const auto store = std::make_shared<Store>();
    sim::World world;
    world.add_namespace(1);
    world.namespace_settings(1).store = store;
    world.apply();
    sim::Client holder(world);
    sim::Client other(world, sim::options_of(1));
    const sim::Order acquire =
        order::acquire(1, NVME_RESERVATION_RACQA_ACQUIRE, NVME_RESERVATION_RTYPE_WE, 7);
    ASSERT_TRUE(holder.io(order::register_key(1, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, 7)).ok());
    ASSERT_TRUE(holder.io(acquire).ok());
    ASSERT_EQ(other.io(order::write(1, 0, filled(512, 'a'))).status(), status::reservation_conflict);

    store->current = false;
    EXPECT_EQ(holder.io(acquire).status(), status::path_error);
    EXPECT_EQ(holder.io(order::report_reservations(1)).status(), status::path_error);
    EXPECT_EQ(other.io(order::write(1, 0, filled(512, 'a'))).status(), status::path_error);
}

TEST_F(Gateways, AnImageThatWasMadeAnewIsAnotherDisk) {
    const std::string image = new_image();
    start_alone(rbd(1, image, group));
    ASSERT_TRUE(eventually([&] { return a->serves(1); }));
    a->ask(Ask::stop);
    a.reset();

    ceph("rbd", "rm --no-progress " + image);
    ceph("rbd", "create --size 16M " + image);
    start_alone(rbd(1, image, group));
    EXPECT_TRUE(eventually([&] { return contains(a->control(R"({"command": "status"})"), "wrong_disk"); }));
    EXPECT_EQ(a->run(order::read(1, {0, 1})), status::ana_inaccessible);
}

}  // namespace
}  // namespace nvmeofd::ceph_test
