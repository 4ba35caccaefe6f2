#include "tests/sim/target/rig.hpp"

namespace nvmeofd::sim {
namespace {

constexpr uint8_t write_exclusive = NVME_RESERVATION_RTYPE_WE;
constexpr uint8_t exclusive_access = NVME_RESERVATION_RTYPE_EA;
constexpr uint8_t registrants_only = NVME_RESERVATION_RTYPE_WERO;
constexpr uint8_t all_registrants = NVME_RESERVATION_RTYPE_WEAR;

/// Hosts a and b are registered, on different pollers, with keys 0xa and 0xb. Host c is not.
class Reservation : public Served {
protected:
    Reservation()
        : a(world, options_of(0), true), b(world, options_of(1), true), c(world, options_of(2), true) {
        world.namespace_settings(1).store = store;
        world.apply();
        EXPECT_NE(pollers_of(0), pollers_of(1));
        EXPECT_TRUE(ok(a.io(enrol(0xa))));
        EXPECT_TRUE(ok(b.io(enrol(0xb))));
    }

    static Order enrol(uint64_t key) {
        return order::register_key(1, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, key);
    }
    static Order unregister(uint64_t key) {
        return order::register_key(1, NVME_RESERVATION_RREGA_UNREGISTER_KEY, key, 0);
    }
    static Order replace(uint64_t key, uint64_t new_key) {
        return order::register_key(1, NVME_RESERVATION_RREGA_REPLACE_KEY, key, new_key);
    }
    static Order acquire(uint64_t key, uint8_t type) {
        return order::acquire(1, NVME_RESERVATION_RACQA_ACQUIRE, type, key);
    }
    static Order preempt(uint64_t key, uint64_t victim, uint8_t type) {
        return order::acquire(1, NVME_RESERVATION_RACQA_PREEMPT, type, key, victim);
    }
    static Order release(uint64_t key, uint8_t type) {
        return order::release(1, NVME_RESERVATION_RRELA_RELEASE, type, key);
    }

    /// "TYPE: KEY KEY*", where a star marks a holder.
    std::string report() {
        const Answer answer = c.io(order::report_reservations(1));
        std::string text = std::to_string(answer.as<uint8_t>(4)) + ":";
        for (size_t index = 1; index <= answer.as<uint16_t>(5); ++index) {
            const auto entry = answer.as<nvme_registered_ctrl_ext>(64 * index);
            text += {' ', "0123456789abcdef"[entry.rkey % 16]};
            if (entry.rcsts) text += '*';
        }
        return text;
    }

    /// "rw", "r" or "", after checking that every command of a kind fares alike.
    static std::string access_of(Client& client) {
        const auto allows = [&](std::initializer_list<Order> orders) {
            const bool allowed = client.io(*orders.begin()).ok();
            for (const Order& order : orders) {
                EXPECT_TRUE(is(client.io(order), allowed ? status::success : status::reservation_conflict))
                    << int{order.command.opcode};
            }
            return allowed;
        };
        const bool reads = allows({read_of(), order::verify(1, {}), order::compare(1, 0, filled(512, 0))});
        const bool writes = allows({write_of(0), order::flush(1), order::write_zeroes(1, {}),
                                    order::deallocate(1, {{0, 8}}), order::copy(1, {{8}}, 0)});
        return std::string(reads ? "r" : "") + (writes ? "w" : "");
    }

    /// Empties the log, and returns the types that were in it.
    Numbers notifications_of(Client& client) {
        world.settle();
        Numbers types;
        for (;;) {
            const auto page =
                client.admin(order::get_log(NVME_LOG_LID_RESERVATION, 64)).as<nvme_resv_notification_log>();
            if (!page.rnlpt || page.nsid != 1) return types;
            types.push_back(page.rnlpt);
        }
    }

    const std::shared_ptr<ModelStore> store = std::make_shared<ModelStore>();
    Client a;
    Client b;
    Client c;
};

const Numbers unregistered{NVME_RESV_NOTIFY_RNLPT_REGISTRATION_PREEMPTED};
const Numbers released{NVME_RESV_NOTIFY_RNLPT_RESERVATION_RELEASED};
const Numbers cleared{NVME_RESV_NOTIFY_RNLPT_RESERVATION_PREEMPTED};

TEST_F(Reservation, EachTypeAdmitsWhomItShould) {
    struct Row {
        uint8_t type;
        const char* report;
        const char* registrant;
        const char* outsider;
    };
    for (const Row row : {Row{1, "1: a* b", "r", "r"},
                          {2, "2: a* b", "", ""},
                          {3, "3: a* b", "rw", "r"},
                          {4, "4: a* b", "rw", ""},
                          {5, "5: a* b*", "rw", "r"},
                          {6, "6: a* b*", "rw", ""}}) {
        SCOPED_TRACE(row.report);
        ASSERT_TRUE(ok(a.io(acquire(0xa, row.type))));
        EXPECT_EQ(report(), row.report);
        EXPECT_EQ(access_of(a), "rw");
        EXPECT_EQ(access_of(b), row.registrant);
        EXPECT_EQ(access_of(c), row.outsider);

        ASSERT_TRUE(ok(a.io(release(0xa, row.type))));
        EXPECT_EQ(access_of(c), "rw");
        EXPECT_EQ(notifications_of(b), row.type >= registrants_only ? released : Numbers{});
        EXPECT_EQ(notifications_of(a), Numbers{});
    }
}

TEST_F(Reservation, NeedsTheRightKeyAndType) {
    EXPECT_TRUE(ok(a.io(enrol(0xa))));
    EXPECT_TRUE(is(a.io(enrol(0xd)), status::reservation_conflict));
    EXPECT_TRUE(is(a.io(acquire(0xb, write_exclusive)), status::reservation_conflict));
    EXPECT_TRUE(is(c.io(acquire(0xa, write_exclusive)), status::reservation_conflict));
    EXPECT_TRUE(is(a.io(acquire(0xa, 7)), status::invalid_field));
    EXPECT_TRUE(ok(a.io(acquire(0xa, write_exclusive))));
    EXPECT_TRUE(ok(a.io(acquire(0xa, write_exclusive))));
    EXPECT_TRUE(is(a.io(acquire(0xa, exclusive_access)), status::reservation_conflict));
    EXPECT_TRUE(is(b.io(acquire(0xb, write_exclusive)), status::reservation_conflict));
    EXPECT_TRUE(is(a.io(release(0xa, exclusive_access)), status::invalid_field));
    EXPECT_TRUE(ok(b.io(release(0xb, write_exclusive))));  // and does nothing
    EXPECT_TRUE(is(b.io(replace(0xa, 0xd)), status::reservation_conflict));
    EXPECT_TRUE(ok(a.io(replace(0xa, 0xd))));
    EXPECT_EQ(report(), "1: d* b");

    Order ignoring_key = replace(0x1, 0);  // how Linux unregisters
    ignoring_key.command.cdw10 |= 1 << 3;
    EXPECT_TRUE(ok(a.io(ignoring_key)));
    EXPECT_EQ(report(), "0: b");
}

TEST_F(Reservation, OfAllRegistrantsLastsUntilTheLastOneLeaves) {
    ASSERT_TRUE(ok(a.io(acquire(0xa, all_registrants))));
    EXPECT_TRUE(ok(c.io(enrol(0xc))));
    EXPECT_TRUE(ok(a.io(unregister(0xa))));
    EXPECT_TRUE(ok(b.io(unregister(0xb))));
    EXPECT_EQ(report(), "5: c*");
    EXPECT_TRUE(ok(c.io(unregister(0xc))));
    EXPECT_EQ(report(), "0:");
}

TEST_F(Reservation, PassesToWhoeverPreemptsItsHolder) {
    ASSERT_TRUE(ok(c.io(enrol(0xc))));
    ASSERT_TRUE(ok(a.io(acquire(0xa, registrants_only))));
    EXPECT_TRUE(is(b.io(preempt(0xb, 0xd, write_exclusive)), status::reservation_conflict));
    EXPECT_TRUE(is(b.io(preempt(0xb, 0, write_exclusive)), status::invalid_field));
    EXPECT_TRUE(ok(b.io(preempt(0xb, 0xa, write_exclusive))));
    EXPECT_EQ(report(), "1: b* c");
    EXPECT_EQ(notifications_of(a), unregistered);
    EXPECT_EQ(notifications_of(c), released);
    EXPECT_EQ(a.notices, Numbers{reservation_notice});
    EXPECT_EQ(b.notices, Numbers{});

    EXPECT_TRUE(ok(b.io(preempt(0xb, 0xc, exclusive_access))));
    EXPECT_EQ(report(), "1: b*");
}

TEST_F(Reservation, OfAllRegistrantsIsPreemptedWithKeyZero) {
    ASSERT_TRUE(ok(a.io(acquire(0xa, all_registrants))));
    EXPECT_TRUE(ok(b.io(preempt(0xb, 0, exclusive_access))));
    EXPECT_EQ(report(), "2: b*");
    EXPECT_EQ(notifications_of(a), unregistered);
}

TEST_F(Reservation, ClearTellsTheRegistrantsThatHaveNotMaskedIt) {
    ASSERT_TRUE(ok(c.io(enrol(0xc))));
    ASSERT_TRUE(ok(c.admin(order::set_feature(NVME_FEAT_FID_RESV_MASK, 1 << cleared[0], 1))));
    ASSERT_TRUE(ok(a.io(acquire(0xa, exclusive_access))));
    EXPECT_TRUE(ok(b.io(order::release(1, NVME_RESERVATION_RRELA_CLEAR, 0, 0xb))));
    EXPECT_EQ(report(), "0:");
    EXPECT_EQ(notifications_of(a), cleared);
    EXPECT_EQ(notifications_of(c), Numbers{});
}

TEST_F(Reservation, IsReportedInBothFormatsAndCutShort) {
    ASSERT_TRUE(ok(b.io(acquire(0xb, write_exclusive))));
    const Answer brief = c.io(order::report_reservations(1, 72, false));
    EXPECT_EQ(brief.as<uint32_t>(), 2);  // only registering has counted
    EXPECT_EQ(brief.as<uint8_t>(9), 1);  // it persists
    const auto holder = brief.as<nvme_registered_ctrl>(48);
    EXPECT_EQ(holder.cntlid, b.controller().info().id);
    EXPECT_EQ(holder.rkey, 0xb);
    EXPECT_EQ(holder.rcsts, 1);

    b.controller().close();
    world.settle();
    const auto absent = c.io(order::report_reservations(1)).as<nvme_registered_ctrl_ext>(128);
    EXPECT_EQ(absent.cntlid, 0xffff);
    EXPECT_EQ(bytes_of(absent.hostid), bytes_of(identity_of(1).id));
    EXPECT_EQ(c.io(order::report_reservations(1, 64)).as<uint16_t>(5), 2);
}

TEST_F(Reservation, BelongsToAHostOnEveryPathAndNotToItsHostId) {
    ASSERT_TRUE(ok(a.io(acquire(0xa, exclusive_access))));
    Client other_path(world, options_of(0, 2));
    EXPECT_EQ(access_of(other_path), "rw");
    host::ControllerOptions options = options_of(3);
    options.identity.id = identity_of(0).id;
    Client same_id(world, options);
    EXPECT_EQ(access_of(same_id), "");
}

TEST_F(Reservation, IsSavedBeforeItIsAnsweredOrInForce) {
    world.workers().hold();
    Pending acquiring = a.start_io(acquire(0xa, exclusive_access));
    Pending competing = b.start_io(acquire(0xb, exclusive_access));
    world.settle();
    EXPECT_FALSE(acquiring.ended() || competing.ended());
    EXPECT_EQ(report(), "0: a b");
    world.workers().hold(false);
    world.run_until([&] { return acquiring.ended() || competing.ended(); });
    EXPECT_EQ(store->saved().reservations.type, exclusive_access);
    EXPECT_NE(acquiring.wait().ok(), competing.wait().ok());
}

TEST_F(Reservation, ThatCannotBeSavedFailsAndChangesNothing) {
    store->fail_next_save();
    EXPECT_TRUE(is(a.io(acquire(0xa, exclusive_access)), status::internal_error));
    EXPECT_EQ(report(), "0: a b");
    EXPECT_TRUE(ok(a.io(acquire(0xa, exclusive_access))));
}

TEST_F(Reservation, ThatMayOrMayNotHaveBeenSavedIsNoFinalAnswer) {
    struct UncertainStore final : target::RecordStore {
        void save(const target::NamespaceRecord& /*record*/) override {
            ++saves;
            throw Error("the old record could not be put back");
        }
        bool is_current() const override { return saves == 0; }

        unsigned saves = 0;
    };
    const auto uncertain = std::make_shared<UncertainStore>();
    world.namespace_settings(1).store = uncertain;
    world.apply();
    EXPECT_TRUE(is(a.io(acquire(0xa, exclusive_access)), status::path_error));
    EXPECT_TRUE(is(b.io(acquire(0xb, exclusive_access)), status::path_error));
    EXPECT_TRUE(is(b.io(order::report_reservations(1)), status::path_error));
    EXPECT_EQ(uncertain->saves, 1);
}

TEST_F(Reservation, OutlastsReloadsAndRestarts) {
    ASSERT_TRUE(ok(a.io(acquire(0xa, write_exclusive))));
    world.apply();
    EXPECT_EQ(access_of(b), "r");
    world.namespace_settings(1).record = store->saved();
    restart();
    ASSERT_TRUE(a.connect() && b.connect() && c.connect());
    EXPECT_EQ(report(), "1: a* b");
    EXPECT_EQ(access_of(a), "rw");
    EXPECT_EQ(access_of(b), "r");
}

TEST_F(Reservation, PreemptAndAbortReturnsOnlyWhenNoFencedWriteCanLand) {
    ASSERT_TRUE(ok(a.io(acquire(0xa, write_exclusive))));
    disk.stall_next(Operation::write);
    Pending on_disk = a.start_io(write_of(1));
    world.settle();
    Pending at_gate = a.start_io(write_of(2));
    world.settle();

    Pending fence =
        b.start_io(order::acquire(1, NVME_RESERVATION_RACQA_PREEMPT_AND_ABORT, write_exclusive, 0xb, 0xa));
    world.advance(10s);
    EXPECT_FALSE(fence.ended());
    EXPECT_TRUE(is(a.io(write_of(3, {64})), status::reservation_conflict));
    disk.stall(false);
    EXPECT_TRUE(ok(fence.wait()));
    EXPECT_EQ(disk.history().size(), 1);

    EXPECT_TRUE(ok(on_disk.wait()));
    EXPECT_TRUE(is(at_gate.wait(), status::reservation_conflict));
    EXPECT_TRUE(holds(disk, {}, 1));
}

TEST_F(Reservation, FencesAWriteThatHadNotFetchedItsDataYet) {
    world.namespace_settings(1).limits.commands_per_second = 1;
    world.apply();
    ASSERT_TRUE(ok(a.io(read_of())));
    Pending held_back = a.start_io(write_of(1));
    world.settle();
    EXPECT_TRUE(ok(b.io(acquire(0xb, write_exclusive))));
    EXPECT_TRUE(is(held_back.wait(), status::reservation_conflict));
    EXPECT_TRUE(holds(disk, {}, 0));
}

TEST_F(Reservation, LetsAWaitingReadWithFuaThrough) {
    world.namespace_settings(1).limits.commands_per_second = 1;
    world.apply();
    ASSERT_TRUE(ok(a.io(read_of())));
    Pending held_back = a.start_io(order::durable(read_of()));
    world.settle();
    EXPECT_TRUE(ok(b.io(acquire(0xb, write_exclusive))));
    EXPECT_TRUE(ok(held_back.wait()));
}

TEST_F(Reservation, CanBeSwitchedOff) {
    ASSERT_TRUE(ok(a.io(acquire(0xa, exclusive_access))));
    world.namespace_settings(1).reservations = false;
    world.apply();
    EXPECT_EQ(access_of(c), "rw");
    EXPECT_TRUE(is(c.io(enrol(0xc)), status::invalid_opcode));
    EXPECT_EQ(c.admin(order::identify(NVME_IDENTIFY_CNS_NS, 1)).as<nvme_id_ns>().rescap, 0);
}

}  // namespace
}  // namespace nvmeofd::sim
