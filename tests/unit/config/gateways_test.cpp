#include "config/diff.hpp"
#include "config/serialize.hpp"
#include "tests/unit/config/support.hpp"

namespace nvmeofd::config {
namespace {

std::string two_gateways() {
    return read_source(project_root / "config/examples/ceph-gateways.json").text;
}

std::string changed_gateways(std::string_view part, std::string_view replacement) {
    return replaced(two_gateways(), part, replacement);
}

TEST(Gateways, EachKeepsItsOwnListenersAndAllAgreeOnTheHomes) {
    const Config first = valid(two_gateways());
    const Config second = valid(changed_gateways(R"("id": 1)", R"("id": 2, "lease_seconds": 20)"));
    ASSERT_EQ(first.listeners.size(), 1U);
    EXPECT_EQ(first.listeners[0].endpoint.address, "192.0.2.1");
    EXPECT_EQ(first.listeners, second.peer_listeners);
    EXPECT_EQ(first.peer_listeners, second.listeners);
    for (const Config& config : {first, second}) {
        EXPECT_EQ(valid(serialize(config, Secrets::reveal)), config);
        Subsystem subsystem = config.subsystems.at(0);
        for (const uint32_t group : {1, 2, 3})
            EXPECT_EQ(config.home_of(subsystem, group), group == 2 ? 2U : 1U);
        subsystem.listeners = {{std::string("192.0.2.2:4420")}};
        EXPECT_EQ(config.home_of(subsystem, 1), 2U);
    }
}

TEST(Gateways, RefuseWhatTheyCannotShare) {
    const std::vector<std::array<const char*, 3>> cases{
        {R"("gateway": { "id": 1 },)", "", R"(the main file has no "gateway")"},
        {R"("id": 1)", R"("id": 3)", "no listener belongs to gateway 3"},
        {R"(, "gateway": 2)", "", "each listener says whose it is"},
        {"192.0.2.2", "::", "no wildcard"},
        {R"("rbd", "pool": "rbd", "image": "db", "user": "nvmeofd")", R"("block", "path": "/dev/a")",
         "only rbd namespaces"},
        {R"("user": "nvmeofd", "ana_group": 2)", R"("user": "other")", "an ANA group has one connection"},
        {R"("hosts")", R"("controller_ids": {"max": 15}, "hosts")", "at least 16"},
        {R"("image": "logs")", R"("image": "db")", R"(image "rbd/db" is already used)"}};
    for (const auto& [part, replacement, message] : cases)
        EXPECT_TRUE(mentions(parse({"main.json", changed_gateways(part, replacement)}).errors, message));
}

TEST(Gateways, AnotherImageIsAnotherDiskAndAnotherUserIsNot) {
    const auto only_change = [](std::string_view part, std::string_view replacement) {
        const std::vector<Change> changes =
            diff(valid(two_gateways()), valid(changed_gateways(part, replacement)));
        EXPECT_EQ(changes.size(), 1U);
        return changes.at(0);
    };
    EXPECT_TRUE(only_change(R"("image": "db")", R"("image": "db", "snapshot": "then")").is_destructive());
    EXPECT_FALSE(only_change(R"("user": "nvmeofd")", R"("user": "other")").is_destructive());
    EXPECT_EQ(only_change("192.0.2.2", "192.0.2.3").description, "change the other gateways' listeners");
}

}  // namespace
}  // namespace nvmeofd::config
