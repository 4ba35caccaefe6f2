#include "tests/sim/target/rig.hpp"

// Access that is taken away while commands wait, or are at the disk.
namespace nvmeofd::sim {
namespace {

using target::Access;

/// Host 0 loses its access to namespace 1. Host 1, on the other listener, is a bystander.
class Withdrawal : public Served {
protected:
    struct Change {
        std::string name;
        std::function<void()> make;
        bool stops_reads = true;
    };

    Withdrawal() : Served(WorldOptions{.io_pollers = 1}), other_disk(world.add_namespace(2)) {
        world.subsystem().allow_any_host = false;
        for (const unsigned host : {0, 1}) world.subsystem().hosts[host_nqn(host)];
        world.apply();
        original = world.settings;
    }

    ~Withdrawal() override { original = {}; }

    void restore() {
        world.settings = original;
        world.apply();
    }

    void grant(Access access) {
        world.namespace_settings(1).hosts = {{host_nqn(0), access}, {host_nqn(1), Access::read_write}};
    }

    void disconnect() {
        for (const target::ControllerInfo& info : world.target().controllers()) {
            if (info.host.nqn == host_nqn(0)) world.target().disconnect(info.subsystem, info.id);
        }
    }

    /// Each is followed by apply().
    std::vector<Change> administrators_changes() {
        return {
            {"deny", [this] { world.subsystem().hosts.erase(host_nqn(0)); }},
            {"a denial where any host is allowed",
             [this] {
                 world.subsystem().hosts.erase(host_nqn(0));
                 world.subsystem().allow_any_host = true;
                 world.subsystem().denied_hosts = {host_nqn(0)};
             }},
            {"disconnect", [this] { disconnect(); }},
            {"a new key", [this] { world.subsystem().hosts[host_nqn(0)] = some_credentials(); }},
            {"masking", [this] { grant(Access::none); }},
            {"a read-only host", [this] { grant(Access::read_only); }, false},
            {"a read-only namespace", [this] { world.namespace_settings(1).read_only = true; }, false},
            {"ANA", [this] { world.settings.ports[0].ana[1] = target::AnaState::inaccessible; }},
            {"another listener", [this] { world.subsystem().ports.erase(1); }},
            {"no disk", [this] { world.namespace_settings(1).disk = nullptr; }},
            {"removal", [this] { world.subsystem().namespaces.erase(world.subsystem().namespaces.begin()); }},
        };
    }

    std::shared_ptr<bool> drain(const target::DrainScope& scope = {}) {
        auto drained = std::make_shared<bool>(false);
        world.target().when_drained([drained] { EXPECT_FALSE(std::exchange(*drained, true)); }, scope);
        world.advance(1s);
        return drained;
    }

    ModelDisk& other_disk;
    test::Settings original;
};

TEST_F(Withdrawal, IsDrainedOnlyOnceTheWithdrawnWriteHasEnded) {
    Client bystander(world, options_of(1, 2));
    for (const Change& change : administrators_changes()) {
        for (const Order& order : {write_of(1), in_capsule(write_of(1)), order::write_zeroes(1, {}),
                                   order::deallocate(1, {{0, 8192}}), order::copy(1, {{8, 1}}, 0)}) {
            SCOPED_TRACE(change.name + ", opcode " + std::to_string(order.command.opcode));
            restore();
            Client client(world);
            disk.stall();
            other_disk.stall();
            client.start_io(order);
            Pending allowed = bystander.start_io(write_of(2, {}, 2));
            world.settle();
            ASSERT_TRUE(*drain());

            change.make();
            world.start_applying();
            const auto drained = drain();
            EXPECT_FALSE(*drained);
            disk.stall(false);
            world.advance(1s);
            EXPECT_TRUE(*drained);
            other_disk.stall(false);
            EXPECT_TRUE(ok(allowed.wait()));
        }
    }
}

TEST_F(Withdrawal, CoversWritesOfAControllerThatHadAlreadyEnded) {
    for (const Change& change : administrators_changes()) {
        SCOPED_TRACE(change.name);
        restore();
        Client client(world);
        disk.stall();
        client.start_io(write_of(1));
        world.advance(31s);
        ASSERT_FALSE(client.ready());
        ASSERT_TRUE(client.connect());
        EXPECT_TRUE(*drain());

        change.make();
        world.apply();
        const auto drained = drain();
        const auto repeated = drain();
        EXPECT_FALSE(*drained || *repeated);
        disk.stall(false);
        world.advance(1s);
        EXPECT_TRUE(*drained && *repeated);
    }
}

TEST_F(Withdrawal, WaitsOnlyWithinItsScope) {
    Client client(world);
    disk.stall();
    client.start_io(write_of(1));
    world.settle();
    disconnect();
    EXPECT_FALSE(*drain({subsystem_nqn, host_nqn(0), 1, 1}));
    EXPECT_TRUE(*drain({.subsystem = "nqn.2026-12.io.example:other"}));
    EXPECT_TRUE(*drain({.host = host_nqn(1)}));
    EXPECT_TRUE(*drain({.nsid = 2}));
    EXPECT_TRUE(*drain({.port = 2}));
    disk.stall(false);
    world.advance(1s);
}

TEST_F(Withdrawal, DoesNotWaitForAWriteThatCannotReachTheDisk) {
    Client client(world);
    Client bystander(world, options_of(1, 2));
    disk.stall();
    bystander.start_io(write_of(2));
    world.settle();
    Pending behind = client.start_io(write_of(1));
    world.settle();
    grant(Access::read_only);
    world.apply();
    EXPECT_TRUE(*drain());
    disk.stall(false);
    EXPECT_TRUE(is(behind.wait(), status::write_protected));
    EXPECT_TRUE(holds(disk, {}, 2));
}

TEST_F(Withdrawal, WaitsForAReservationThatIsBeingSaved) {
    world.namespace_settings(1).store = std::make_shared<ModelStore>();
    world.apply();
    Client client(world);
    world.workers().hold();
    client.start_io(order::register_key(1, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, 5));
    world.settle();
    disconnect();
    const auto drained = drain();
    EXPECT_FALSE(*drained);
    world.workers().hold(false);
    world.advance(1s);
    EXPECT_TRUE(*drained);
}

/// Every command that uses the disk, behind every wait, against every change.
class WaitingCommands : public Withdrawal {
protected:
    /// Host 0's commands use this block and the next; those that make it wait use lower ones.
    static constexpr uint64_t block = 8190;

    void expect_none_to_reach_the_disk(const std::function<void(Client&)>& make_wait,
                                       bool needs_buffer = false) {
        Client bystander(world, options_of(1, 2));
        std::vector<Change> changes = administrators_changes();
        changes.push_back({"shrinking", [this] { world.namespace_settings(1).geometry.size = block * 512; }});
        changes.push_back(
            {"a reservation", [&] {
                 bystander.io(order::register_key(1, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, 5));
                 ASSERT_TRUE(ok(bystander.io(
                     order::acquire(1, NVME_RESERVATION_RACQA_ACQUIRE, NVME_RESERVATION_RTYPE_EA, 5))));
             }});
        for (const Change& change : changes) {
            SCOPED_TRACE(change.name);
            restore();
            world.advance(3s);
            Client client(world, with_queues(0, 1, 64));
            make_wait(client);
            const size_t before = disk.history().size();
            std::vector<Pending> waiting = start_commands(client, change.stops_reads, needs_buffer);
            world.settle();
            for (const Pending& command : waiting) ASSERT_FALSE(command.ended());

            change.make();
            world.apply();
            disk.stall(false);
            for (Pending& command : waiting) EXPECT_FALSE(command.wait().ok()) << &command - waiting.data();
            world.advance(1s);
            for (const storage::Io& io : std::span(disk.history()).subspan(before)) {
                EXPECT_LT(io.offset, block * 512);
                EXPECT_TRUE(io.operation != Operation::copy);
            }
        }
    }

private:
    std::vector<Pending> start_commands(Client& client, bool with_reads, bool needs_buffer) {
        const Order compare = order::compare(1, block, filled(512, 0));
        std::vector<Order> orders{write_of(1, {block}), order::deallocate(1, {{block}}),
                                  order::copy(1, {{block}}, block + 1), order::copy(1, {{block}}, 4096)};
        if (!needs_buffer)
            orders.insert(orders.end(), {in_capsule(write_of(1, {block})), order::write_zeroes(1, {block})});
        if (with_reads)
            orders.insert(orders.end(), {read_of({block}), order::durable(read_of({block})), compare});
        if (with_reads && !needs_buffer) orders.push_back(order::verify(1, {block}));

        std::vector<Pending> started;
        started.reserve(orders.size() + 1);
        for (const Order& order : orders) started.push_back(client.start_io(order));
        if (with_reads) {
            started.push_back(
                Pending::fused(world, client.controller().io(0), compare, write_of(1, {block})).second);
        }
        return started;
    }
};

TEST_F(WaitingCommands, AreCheckedAgainAfterARateLimit) {
    disk.offloads_copy = true;
    original.subsystems[0].namespaces[0].limits = {.commands_per_second = 10};
    expect_none_to_reach_the_disk([&](Client& client) {
        for (int count = 0; count < 3; ++count) client.start_io(read_of());
        world.settle();
    });
}

TEST_F(WaitingCommands, AreCheckedAgainAfterABuffer) {
    disk.offloads_copy = true;
    expect_none_to_reach_the_disk(
        [&](Client& client) {
            disk.stall();
            for (int count = 0; count < 8; ++count) client.start_io(read_of({0, MiB / 512}));
            world.settle();
        },
        true);
}

}  // namespace
}  // namespace nvmeofd::sim
