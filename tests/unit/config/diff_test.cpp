#include "config/diff.hpp"

#include <algorithm>

#include "tests/unit/config/support.hpp"

namespace nvmeofd::config {
namespace {

class DiffTest : public testing::Test {
protected:
    using Kind = Change::Kind;

    /// The one change that the test has made since it last asked.
    Change only_change() {
        const std::vector<Change> changes = diff(before_, after_);
        EXPECT_EQ(changes.size(), 1U);
        before_ = after_;
        return changes.at(0);
    }

    Subsystem& subsystem() { return after_.subsystems.at(0); }
    Namespace& space(uint32_t nsid) { return subsystem().namespaces.at(nsid - 1); }

    Config before_ = valid(sample("format-1.json").text);
    Config after_ = before_;
};

TEST_F(DiffTest, OrderIsNoChange) {
    space(1).hosts = {{{"nqn.2026-12.io.example:backup", true}, {"nqn.2026-12.io.example:node1"}}};
    subsystem().listeners = std::vector<std::string>{"fabric-b", "fabric-a"};
    std::ranges::reverse(after_.listeners);
    std::ranges::reverse(after_.pollers.cpus);
    std::ranges::reverse(subsystem().hosts);
    std::ranges::reverse(subsystem().namespaces);
    EXPECT_TRUE(diff(before_, after_).empty());
}

TEST_F(DiffTest, RemovingASubsystemRemovesEachNamespace) {
    const std::vector<Change> changes = diff(before_, {});
    EXPECT_EQ(std::ranges::count_if(changes, &Change::is_destructive), 4);
    EXPECT_EQ(std::ranges::count(changes, Kind::host_removed, &Change::kind), 3);
    EXPECT_EQ(changes.back().kind, Kind::subsystem_removed);
    EXPECT_EQ(std::ranges::count_if(diff({}, before_), &Change::is_destructive), 0);
    EXPECT_EQ(std::ranges::count_if(diff({}, before_), &Change::withdraws_access), 0);
}

TEST_F(DiffTest, AnotherDiskOrIdentityRepoints) {
    space(1).path = "/dev/vg0/other";
    EXPECT_EQ(only_change().description, R"(repoint namespace 1 of "nqn.2026-12.io.example:cluster" )"
                                         R"((from block "/dev/vg0/db" to block "/dev/vg0/other"))");
    space(1).uuid = Uuid{1};
    EXPECT_EQ(only_change().kind, Kind::namespace_repointed);
    space(2).block_size = 512;
    EXPECT_EQ(only_change().kind, Kind::namespace_repointed);
    space(2).uuid = Uuid{2};
    EXPECT_EQ(only_change().kind, Kind::namespace_changed);
}

TEST_F(DiffTest, OnlyADiskInMemoryShrinks) {
    space(3).size = MiB;
    EXPECT_EQ(only_change().kind, Kind::namespace_shrunk);
    space(2).size = MiB;
    EXPECT_EQ(only_change().kind, Kind::namespace_changed);
    space(2).size = GiB;
    EXPECT_EQ(only_change().kind, Kind::namespace_grown);
}

TEST_F(DiffTest, NarrowingANamespaceWithdrawsAccess) {
    space(1).hosts = std::nullopt;
    EXPECT_FALSE(only_change().withdraws_access);
    space(1).hosts = std::vector<NamespaceHost>{{"a"}};
    EXPECT_TRUE(only_change().withdraws_access);
    space(1).hosts = std::vector<NamespaceHost>{{"a", true}, {"b"}};
    EXPECT_TRUE(only_change().withdraws_access);
    space(3).read_only = true;
    EXPECT_TRUE(only_change().withdraws_access);
    space(3).qos.iops = 5;
    EXPECT_FALSE(only_change().withdraws_access);
}

TEST_F(DiffTest, HostsAndListenersWithdrawAccess) {
    subsystem().hosts.pop_back();
    const Change removal = only_change();
    EXPECT_TRUE(removal.withdraws_access);
    EXPECT_EQ(removal.host, "nqn.2026-12.io.example:inline");
    subsystem().allow_any_host = true;
    EXPECT_FALSE(only_change().withdraws_access);
    subsystem().allow_any_host = false;
    EXPECT_TRUE(only_change().withdraws_access);
    subsystem().listeners = std::vector<std::string>{"fabric-a"};
    EXPECT_TRUE(only_change().withdraws_access);

    std::swap(after_.listeners[0].name, after_.listeners[1].name);
    EXPECT_TRUE(diff(before_, after_).back().withdraws_access);
}

TEST_F(DiffTest, RequiringAuthenticationWithdrawsAccessOnlyFromKeylessHosts) {
    for (Host& host : subsystem().hosts) host.dhchap_key = auth::Key::parse(test::plain_key);
    before_ = after_;
    subsystem().require_authentication = true;
    EXPECT_FALSE(only_change().withdraws_access);
    subsystem().hosts[0].dhchap_key.reset();
    EXPECT_TRUE(only_change().withdraws_access);
    subsystem().require_authentication = false;
    EXPECT_FALSE(only_change().withdraws_access);

    after_.require_authentication = true;
    const std::vector<Change> changes = diff(before_, after_);
    const auto withdrawal = std::ranges::find_if(changes, &Change::withdraws_access);
    ASSERT_NE(withdrawal, changes.end());
    EXPECT_EQ(withdrawal->subsystem, subsystem().nqn);
}

TEST_F(DiffTest, RotatingAKeyKeepsAccessAndTheSecret) {
    subsystem().hosts[2].dhchap_key = auth::Key::parse(test::sha384_key);
    const Change change = only_change();
    EXPECT_FALSE(change.withdraws_access);
    EXPECT_EQ(change.description, R"(change dhchap_key of host "nqn.2026-12.io.example:inline" on )"
                                  R"("nqn.2026-12.io.example:cluster")");
}

TEST_F(DiffTest, NamesTheSettingsThatNeedARestart) {
    after_.pollers.cpus = {1};
    EXPECT_EQ(only_change().description, "change pollers.cpus (needs a restart)");
    after_.rdma.provider = Provider::verbs_ex;
    EXPECT_TRUE(only_change().needs_restart);
    after_.rdma.shared_receive_queue = false;
    EXPECT_TRUE(only_change().needs_restart);
    after_.listeners[0].discovery = DiscoveryScope::listener;
    EXPECT_FALSE(only_change().needs_restart);
    after_.metrics.reset();
    EXPECT_FALSE(only_change().needs_restart);
    after_.listeners[0].ana.clear();
    EXPECT_EQ(only_change().listener, "fabric-a");
}

}  // namespace
}  // namespace nvmeofd::config
