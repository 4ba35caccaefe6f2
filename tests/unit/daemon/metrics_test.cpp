#include <sstream>

#include "daemon/metrics/exposition.hpp"
#include "daemon/metrics/text_format.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::test {
namespace {

class Metrics : public Rig {
protected:
    void SetUp() override {
        configure({file_disk(1, "a"), file_disk(2, "absent", {{"size", nullptr}})});
        start();
    }

    /// The values by series, of which none may come twice.
    std::map<std::string, double> scrape() const {
        std::map<std::string, double> values;
        std::istringstream page(metrics::render(daemon->service, seen));
        for (std::string line; std::getline(page, line);) {
            if (line.starts_with('#')) continue;
            const size_t gap = line.rfind(' ');
            EXPECT_TRUE(values.emplace(line.substr(0, gap), std::stod(line.substr(gap))).second) << line;
        }
        return values;
    }

    static std::string series(const std::string& name, uint32_t nsid, const std::string& more = "") {
        return fmt::format(R"(nvmeofd_namespace_{}{{subsystem="{}",nsid="{}"{}}})", name, nqn, nsid, more);
    }

    control::Observation seen;
};

TEST_F(Metrics, NoValueBreaksOutOfItsLabelOrPassesForAnother) {
    EXPECT_EQ(metrics::label("host", "a\"} 1\n\xff"), R"(host="a\"} 1\\x0a\\xff")");
    EXPECT_NE(metrics::label("host", "\n"), metrics::label("host", "\\x0a"));
    EXPECT_EQ(metrics::label("host", "\\"), R"(host="\\\\")");
}

TEST_F(Metrics, ANamespaceSumsItsHosts) {
    seen.usage = {{nqn, 1, host1}, {nqn, 1, host2}, {nqn, 1, ""}};
    const std::array<Duration, 3> latencies{3us, 10us, 100s};
    for (size_t i = 0; i < latencies.size(); ++i) {
        seen.usage[i].activity.reads.count(latencies.at(i));
        seen.usage[i].activity.reads.bytes = 4096;
    }
    const auto values = scrape();
    const std::string read = R"(,operation="read")";
    EXPECT_EQ(values.at(series("operations_total", 1, read)), 3);
    EXPECT_EQ(values.at(series("bytes_total", 1, read)), 3 * 4096);
    EXPECT_EQ(values.at(series("operations_total", 2, read)), 0);
    for (const auto& [bound, count] :
         {std::pair("4.096e-06", 1), {"1.6384e-05", 2}, {"68.719476736", 2}, {"+Inf", 3}}) {
        EXPECT_EQ(values.at(series("latency_seconds_bucket", 1, fmt::format(R"({},le="{}")", read, bound))),
                  count);
    }
}

TEST_F(Metrics, TroubleShows) {
    seen.usage = {{nqn, 1, host1, {.in_flight = 1, .oldest_in_flight = 45s}}};
    put_file(config_file, "{");
    refusal("reload");
    const auto values = scrape();
    EXPECT_EQ(values.at(series("oldest_command_age_seconds", 1)), 45);
    EXPECT_EQ(values.at(series("state", 2, R"(,state="waiting")")), 1);
    EXPECT_EQ(values.at(series("state", 2, R"(,state="online")")), 0);
    EXPECT_EQ(values.at("nvmeofd_last_reload_successful"), 0);
    EXPECT_EQ(values.at("nvmeofd_healthy"), 0);
}

TEST_F(Metrics, APathIsAListenerAndAnAddressOfTheHost) {
    const std::string paths = fmt::format(R"(nvmeofd_host_paths{{subsystem="{}",host="{}"}})", nqn, host1);
    EXPECT_EQ(scrape().at(paths), 0);
    for (const auto& [port, peer] :
         {std::pair(1, "192.0.2.7:1"), {1, "192.0.2.7:2"}, {1, "192.0.2.8:1"}, {2, "192.0.2.7:3"}}) {
        connect(host1, port);
        daemon->plane.connected.back().peer = peer;
    }
    EXPECT_EQ(scrape().at(paths), 3);
    daemon->plane.connected.back().io_queues = 0;
    EXPECT_EQ(scrape().at(paths), 2);
}

TEST_F(Metrics, HostsCannotAddSeriesWithoutBound) {
    const auto add_hosts = [&](size_t count) {
        while (count--) seen.usage.push_back({nqn, 1, std::to_string(seen.usage.size())});
    };
    add_hosts(metrics::max_host_series);
    const size_t at_the_limit = scrape().size();
    add_hosts(100);
    const auto values = scrape();
    EXPECT_EQ(values.size(), at_the_limit);
    EXPECT_EQ(values.at("nvmeofd_host_series_omitted"), 100);
}

TEST_F(Metrics, TheManualListsEachAndTheAlertsUseNoOthers) {
    const auto names_in = [](const std::string& text) {
        std::set<std::string> names;
        for (size_t at = 0; (at = text.find("nvmeofd_", at)) != std::string::npos; ++at) {
            names.insert(text.substr(at, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", at) - at));
        }
        return names;
    };
    const std::set<std::string> served = names_in(metrics::render(daemon->service, seen));
    EXPECT_EQ(names_in(contents_of(NVMEOFD_SOURCE_DIR "/docs/metrics.md")), served);
    EXPECT_THAT(names_in(contents_of(NVMEOFD_SOURCE_DIR "/daemon/metrics/alerts.yml")),
                ::testing::IsSubsetOf(served));
}

}  // namespace
}  // namespace nvmeofd::test
