#include "daemon/metrics/exposition.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace {

thread_local uint64_t allocations = 0;
thread_local uint64_t allocated_bytes = 0;

}  // namespace

/// The linker sends operator new(size_t) here.
extern "C" void* __real__Znwm(size_t bytes);
extern "C" void* __wrap__Znwm(size_t bytes) {
    ++allocations;
    allocated_bytes += bytes;
    return __real__Znwm(bytes);
}

namespace nvmeofd::test {
namespace {

/// Allocations stand for work, as nearly all that the control thread does copies names. Their bytes also
/// bound the memory that it holds.
class Scale : public Rig {
protected:
    using Costs = std::map<std::string, double>;

    void configure_many(unsigned subsystems, unsigned namespaces, const char* size,
                        unsigned first_nsid) const {
        std::vector<std::string> disks(subsystems);
        for (unsigned i = 0; i < namespaces; ++i) {
            disks[i % subsystems] += fmt::format(R"(,{{"nsid": {}, "type": "null", "size": "{}"}})",
                                                 first_nsid + i / subsystems, size);
        }
        std::string list;
        for (unsigned i = 0; i < subsystems; ++i) {
            list += fmt::format(R"(,{{"nqn": "{}-{}", "hosts": [{{"nqn": "{}"}}], "namespaces": [{}]}})", nqn,
                                i, host1, disks[i].substr(1));
        }
        put_file(config_file,
                 R"({"listeners": [{"address": "192.0.2.1"}], "subsystems": [)" + list.substr(1) + "]}");
    }

    Costs costs_with(unsigned subsystems, unsigned namespaces) {
        Costs costs;
        const auto count = [&](const std::string& name, const std::function<void()>& action) {
            allocations = allocated_bytes = 0;
            action();
            costs[name + ": allocations"] = allocations;
            costs[name + ": bytes"] = allocated_bytes;
            size_t served = 0;
            for (const auto& subsystem : daemon->plane.settings.subsystems) {
                served += std::ranges::count_if(subsystem.namespaces,
                                                [](const auto& space) { return !!space.disk; });
            }
            EXPECT_EQ(served, namespaces) << name;
            logged.clear();
        };
        fs::remove_all(folder / "state");
        configure_many(subsystems, namespaces, "1GiB", 1);
        count("first start", [&] { start(); });
        count("restart", [&] { start(); });
        count("metrics", [&] { metrics::render(daemon->service, {}); });
        configure_many(subsystems, namespaces, "2GiB", 2);
        count("reload", [&] { ask("reload"); });
        daemon.reset();
        return costs;
    }
};

TEST_F(Scale, WorkAndMemoryGrowNoFasterThanTheConfiguration) {
    const Costs tenth = costs_with(100, 410);
    ASSERT_GT(tenth.at("restart: allocations"), 410);
    for (const auto& [name, cost] : costs_with(1000, 4096)) {
        // Containers double as they grow, so bytes can be ahead of their line for a while.
        EXPECT_LE(cost, (name.ends_with("bytes") ? 16 : 10.5) * tenth.at(name)) << name;
    }
}

TEST_F(Scale, AnEditCostsTheSameHoweverManyOtherSubsystemsThereAre) {
    const auto edit_costs = [&](unsigned subsystems, unsigned namespaces) {
        fs::remove_all(folder / "state");
        fs::remove_all(folder / "config.d");
        configure_many(subsystems, namespaces, "1GiB", 1);
        start();
        ask("allow", {{"subsystem", nqn + "-1"}, {"host", host2}});  // the first edit reads every file
        const std::string edited = nqn + "-5";
        Costs costs;
        const auto count = [&](const std::string& command, Json arguments) {
            arguments["subsystem"] = edited;
            pass(1s);
            daemon->plane.updated.clear();
            allocations = 0;
            ask(command, arguments);
            costs[command] = allocations;
            EXPECT_THAT(daemon->plane.updated, ::testing::ElementsAre(edited)) << command;
        };
        count("allow", {{"host", host2}});
        count("deny", {{"host", host2}});
        count("export", {{"path", make_image("a")}});

        ++daemon->state_store.current().disks.begin()->second.size;
        allocations = 0;
        daemon->state_store.save();
        pass(1ms);
        costs["export"] -= allocations;
        daemon.reset();
        logged.clear();
        return costs;
    };
    const Costs ten = edit_costs(10, 41);
    for (const auto& [command, cost] : edit_costs(1000, 4096))
        EXPECT_LE(cost, 2 * ten.at(command)) << command;
}

TEST_F(Scale, AReloadUpdatesOnlyTheSubsystemsThatChanged) {
    configure_many(10, 41, "1GiB", 1);
    start();
    daemon->plane.updated.clear();
    configure_many(10, 42, "1GiB", 1);
    ask("reload");
    EXPECT_THAT(daemon->plane.updated, ::testing::ElementsAre(nqn + "-1"));
}

}  // namespace
}  // namespace nvmeofd::test
