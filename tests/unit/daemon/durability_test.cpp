// After a write to the state or to a drop-in has failed, memory and disk agree.
#include <future>

#include "daemon/protocol/protocol.hpp"
#include "daemon/state/durable_file.hpp"
#include "tests/unit/daemon/rig.hpp"
#include "tests/unit/daemon/system_calls.hpp"

namespace nvmeofd::test {
namespace {

class Durability : public Rig {
protected:
    Durability() {
        configure({file_disk(1, "a")});
        start();
    }

    /// Runs `change` with its first system call failing, then with its second, and so on until it has
    /// none left. `change` says whether it worked, and `check` is told.
    static void fail_each_call(const std::function<bool()>& change, const std::function<void(bool)>& check) {
        int refusals = 0;
        std::string_view failed = "none yet";
        for (int doomed = 0; !failed.empty(); ++doomed) {
            int calls = 0;
            failed = {};
            bool worked = false;
            {
                const ObservedCalls faults([&](std::string_view call) {
                    if (calls++ != doomed) return 0;
                    failed = call;
                    return EIO;
                });
                worked = change();
            }
            SCOPED_TRACE(fmt::format("call {}, {}", doomed, failed));
            refusals += !worked;
            check(worked);
        }
        EXPECT_GE(refusals, 2);
    }

    static bool succeeds(const std::function<void()>& action) {
        try {
            action();
            return true;
        } catch (const Error&) {
            return false;
        }
    }

    bool obeys(const std::string& command, const Json& arguments) {
        return refusal(command, arguments) == "no refusal";
    }

    state::State stored_state() const { return state::Directory(folder / "state").load(); }
    target::NamespaceRecord stored_record() const {
        return state::Directory(folder / "state")
            .load_record(given(1)->identity)
            .value_or(target::NamespaceRecord{});
    }
};

TEST_F(Durability, AWriteThatFailsLeavesTheOldFile) {
    const fs::path file = folder / "new/file";
    for (const std::optional<std::string>& old :
         {std::optional<std::string>(), std::optional<std::string>("old")}) {
        const auto reset = [&] {
            fs::remove_all(file.parent_path());
            if (old) put_file(file, *old);
        };
        reset();
        fail_each_call([&] { return succeeds([&] { state::write_durably(file, "new"); }); },
                       [&](bool worked) {
                           EXPECT_EQ(state::read_file(file), worked ? "new" : old);
                           reset();
                       });
    }
}

TEST_F(Durability, ARemovalThatFailsLeavesTheFile) {
    const fs::path file = folder / "file";
    put_file(file, "old");
    fail_each_call([&] { return succeeds([&] { state::remove_durably(file); }); },
                   [&](bool worked) {
                       EXPECT_EQ(contents_of(file), worked ? "" : "old");
                       put_file(file, "old");
                   });
}

TEST_F(Durability, AHostThatWasRefusedIsNotAllowedAfterARestart) {
    const Json request{{"subsystem", nqn}, {"host", host2}};
    fail_each_call([&] { return obeys("allow", request); },
                   [&](bool worked) {
                       start();
                       EXPECT_EQ(ask("deny", request)["changed"], worked);
                   });
}

TEST_F(Durability, ANamespaceIsDisabledOnDiskOnlyIfTheCommandWorked) {
    fail_each_call([&] { return obeys("disable", named(1)); },
                   [&](bool worked) {
                       EXPECT_EQ(stored_state().disabled.size(), worked);
                       start();
                       EXPECT_EQ(is_served(1), !worked);
                       ask("enable", named(1));
                   });
}

TEST_F(Durability, ADiskWhoseAdoptionWasRefusedIsNotServed) {
    make_image("a");
    pass(2s);
    ASSERT_EQ(status_of(1)["state"], "wrong_disk");
    std::string reply;
    bool has_failed = false;
    {
        const ObservedCalls slow_failure([&](std::string_view call) {
            if (call != "fsync" || std::exchange(has_failed, true)) return 0;
            pass(7s);  // the backing disk tries again, and finds the entry that is on its way
            return EIO;
        });
        protocol::handle(daemon->service, named(1, {{"command", "adopt"}, {"identity", "keep"}}).dump(),
                         [&](std::string text) { reply = std::move(text); });
        ASSERT_TRUE(daemon->scheduler.run_until([&] { return !reply.empty(); }, 30s));
    }
    EXPECT_THAT(reply, HasSubstr("cannot write"));
    EXPECT_FALSE(daemon->scheduler.run_until([&] { return is_served(1); }, 10s));
    EXPECT_EQ(status_of(1)["state"], "wrong_disk");
}

TEST_F(Durability, AWriteThatHasFailedIsNotTakenForHung) {
    struct SlowToTidy final : Workers {
        void run(Task job) override { finished.emplace_back(std::move(job))(); }
        std::deque<Task> finished;
    } workers;
    Scheduler loop;
    disks::StateStore state_store(loop, workers, state::Directory(folder / "other"), {});
    {
        const ObservedCalls faults([](std::string_view call) { return call == "fsync" ? EIO : 0; });
        state_store.verify();
        ASSERT_TRUE(loop.run_until([&] { return !state_store.problem().empty(); }, 1s));
    }
    loop.run_until([] { return false; }, 20s);
    EXPECT_EQ(state_store.problem(), "");
    EXPECT_TRUE(state_store.idle());
}

TEST_F(Durability, AReservationThatWasRefusedIsNotStored) {
    const auto store = given(1)->store;
    store->save(reserved_by(host1));
    fail_each_call([&] { return succeeds([&] { store->save(reserved_by(host2)); }); },
                   [&](bool worked) {
                       EXPECT_EQ(stored_record(), reserved_by(worked ? host2 : host1));
                       EXPECT_TRUE(store->is_current());
                       store->save(reserved_by(host1));
                   });
}

TEST_F(Durability, ANamespaceIsOfflineUntilItsOldRecordIsBack) {
    given(1)->store->save(reserved_by(host1));
    pass(1s);
    {
        bool renamed = false;
        const ObservedCalls faults([&](std::string_view call) {
            if (renamed && call == "fsync") return EIO;
            renamed |= call == "rename";
            return 0;
        });
        EXPECT_THROW(given(1)->store->save(reserved_by(host2)), Error);
        EXPECT_FALSE(given(1)->store->is_current());
        pass(10s);
        EXPECT_EQ(status_of(1)["state"], "failed");
        EXPECT_FALSE(is_served(1));
    }
    pass(4s);
    ASSERT_TRUE(is_served(1));
    EXPECT_EQ(given(1)->record, reserved_by(host1));
    EXPECT_EQ(stored_record(), reserved_by(host1));
}

TEST_F(Durability, AChangeOnAHungDirectoryFailsInTimeAndNeverTakesEffect) {
    for (const std::string_view stuck_call : {"write", "rename"}) {
        SCOPED_TRACE(stuck_call);
        std::string reply;
        bool has_hung = false;
        {
            // The control thread goes on from within the call that hangs.
            const ObservedCalls hang([&](std::string_view call) {
                if (call != stuck_call || std::exchange(has_hung, true)) return 0;
                pass(11s);
                EXPECT_THAT(reply, HasSubstr("has not answered for 10 s"));
                if (reply.empty()) return 0;
                EXPECT_THAT(ask("health")["problems"].dump(), HasSubstr("has not answered"));
                const Time asked = daemon->scheduler.now();
                EXPECT_THAT(refusal("drain", {{"listener", "a"}}), HasSubstr("has not answered"));
                EXPECT_LT(daemon->scheduler.now() - asked, 1s);
                return 0;
            });
            protocol::handle(daemon->service, named(1, {{"command", "disable"}}).dump(),
                             [&](std::string text) { reply = std::move(text); });
            ASSERT_TRUE(daemon->scheduler.run_until([&] { return has_hung; }, 1s));
        }
        EXPECT_TRUE(stored_state().disabled.empty());
        pass(5s);
        EXPECT_TRUE(is_served(1));
        EXPECT_TRUE(stored_state().disabled.empty() && stored_state().drained.empty());
        EXPECT_EQ(ask("health")["healthy"], true);
    }
}

TEST_F(Durability, AReservationOnAHungDirectoryFailsInTimeAndNeverTakesEffect) {
    const target::Identity identity = given(1)->identity;
    given(1)->store->save(reserved_by(host1));
    for (const std::string_view stuck_call : {"write", "rename"}) {
        SCOPED_TRACE(stuck_call);
        const auto records = std::make_shared<disks::Records>(*daemon->state_store.directory(), 20ms);
        std::promise<void> thaw;
        const ObservedCalls hang([stuck_call, thawed = thaw.get_future().share()](std::string_view call) {
            if (call == stuck_call) thawed.wait();
            return 0;
        });
        const auto save = [&] { records->save(identity, reserved_by(host1), reserved_by(host2), [] {}); };
        EXPECT_THAT(save, ::testing::ThrowsMessage<Error>(HasSubstr("has not answered")));
        EXPECT_FALSE(succeeds(save));
        EXPECT_FALSE(succeeds([&] { records->load(identity); }));

        thaw.set_value();
        std::optional<target::NamespaceRecord> loaded;
        while (!succeeds([&] { loaded = records->load(identity); })) continue;
        EXPECT_EQ(loaded, reserved_by(host1));
    }
}

TEST_F(Durability, SeveralFilesAreReplacedTogetherOrNotAtAll) {
    const auto reset = [&] {
        put_file(folder / "changed", "old");
        put_file(folder / "removed", "old");
        fs::remove(folder / "added");
    };
    const std::vector<state::Replacement> all{
        {folder / "added", "new"}, {folder / "removed", std::nullopt}, {folder / "changed", "new"}};
    reset();
    fail_each_call([&] { return succeeds([&] { state::replace_durably(all); }); },
                   [&](bool worked) {
                       EXPECT_EQ(fs::exists(folder / "added"), worked);
                       EXPECT_EQ(contents_of(folder / "removed"), worked ? "" : "old");
                       EXPECT_EQ(contents_of(folder / "changed"), worked ? "new" : "old");
                       reset();
                   });
}

TEST_F(Durability, ARecordIsDeletedOnceNeitherStateNorConfigurationNamesIt) {
    const auto reserve = [&](uint32_t nsid) {
        given(nsid)->store->save(reserved_by(host1));
        return daemon->state_store.directory()->record_file(given(nsid)->identity);
    };
    configure({file_disk(1, "a"), file_disk(2, "b"), file_disk(3, "c"), file_disk(4, "d", {{"uuid", uuid1}}),
               memory_disk(5, "ram")});
    ask("reload");
    const fs::path replaced = reserve(1);
    const fs::path retired = reserve(2);
    const fs::path former = reserve(3);
    const fs::path configured = reserve(4);
    const fs::path of_memory = reserve(5);
    const fs::path stranger = folder / "state/records/notes.json";
    put_file(stranger, "");

    ask("adopt", named(1, {{"identity", "new"}}));
    pass(1s);
    EXPECT_FALSE(fs::exists(replaced));

    configure({file_disk(3, "other"), file_disk(4, "late/d", {{"uuid", uuid1}}), memory_disk(5, "ram")});
    ask("reload");
    state::State without_the_fourth = stored_state();
    without_the_fourth.disks.erase({nqn, 4});
    state::Directory(folder / "state").save(without_the_fourth);
    descriptors.kept.clear();
    start();
    pass(1s);
    EXPECT_FALSE(fs::exists(of_memory));
    for (const fs::path& kept : {retired, former, configured, stranger})
        EXPECT_TRUE(fs::exists(kept)) << kept;

    configure({});
    ask("reload");
    pass(1s);
    EXPECT_FALSE(fs::exists(configured));
}

}  // namespace
}  // namespace nvmeofd::test
