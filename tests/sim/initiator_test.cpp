// The initiator against a scripted target, which can misbehave in ways that ours never does.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "nvmf/host/discovery.hpp"
#include "nvmf/spec/status.hpp"
#include "tests/sim/fabric/fabric.hpp"
#include "tests/sim/harness/scripted_target.hpp"
#include "tests/support/doubles.hpp"

namespace nvmeofd::host {
namespace {

using namespace std::chrono_literals;

class Initiator : public testing::Test {
protected:
    void settle() {
        while (poller.turn() || target.turn() || fabric.step()) continue;
    }

    void pass(Duration time) {
        for (; time > 0ms; time -= 500ms) {
            clock.advance(500ms);
            settle();
        }
    }

    std::unique_ptr<Controller> connect(ControllerEvents events = {}) {
        auto controller = std::make_unique<Controller>(host, options, std::move(events));
        controller->connect();
        settle();
        return controller;
    }

    std::vector<DiscoveryLog> discover() {
        std::vector<DiscoveryLog> logs;
        const Discovery discovery(host, options, {[&](auto found) { logs = std::move(found); }});
        settle();
        return logs;
    }

    Request flush() {
        return {.command = {.opcode = nvme_cmd_flush},
                .done = [this](const Reply& reply) { replies.push_back(reply); }};
    }

    static void expect_failure(const std::optional<Failure>& found, Step step, std::string_view text) {
        const Failure failure = found.value_or(Failure{Step::shutdown, "no failure"});
        EXPECT_EQ(to_string(failure.step), to_string(step));
        EXPECT_NE(failure.reason.find(text), std::string::npos) << failure.reason;
    }

    sim::TwoNics fabric;
    test::ManualClock clock;
    test::SeededRandom random{1};
    Poller poller{clock};
    sim::ScriptedTarget target;
    Host host{poller, random};
    ControllerOptions options{.route = {Address::parse("192.0.2.1:4420")},
                              .subsystem_nqn = "nqn.2026-12.io.example:disks",
                              .identity = {"nqn.2026-12.io.example:host"},
                              .io_queues = 4,
                              .timeout = 10s};
    std::vector<Reply> replies;
};

TEST_F(Initiator, TakesWhatTheControllerGrantsKeepsItAliveAndShutsItDown) {
    const auto controller = connect();
    ASSERT_TRUE(controller->ready());
    EXPECT_EQ(controller->io_queue_count(), 1U);
    EXPECT_EQ(controller->io(0).depth(), 15);

    target.commands.clear();
    pass(10s);
    ASSERT_EQ(target.commands.size(), 4U);
    EXPECT_EQ(target.commands.back().opcode, nvme_admin_keep_alive);

    bool down = false;
    controller->shut_down([&](const std::optional<Failure>& failure) { down = !failure; });
    settle();
    EXPECT_TRUE(down);
    EXPECT_TRUE(target.commands.at(4).cdw12 & spec::cc_shutdown_normal);
    EXPECT_TRUE(target.peers.empty());
}

TEST_F(Initiator, SaysWhichStepFailedAndWhy) {
    target.rejection = {.status = spec::CmStatus::no_resources};
    expect_failure(connect()->failure(), Step::rdma_connect, "no resources");
    options.route.target = options.route.target.with_port(1);
    expect_failure(connect()->failure(), Step::rdma_connect, "nothing listens");
}

TEST_F(Initiator, DoesNotReconnectAfterALastingRefusal) {
    target.script = [](auto& peer, const spec::Command& command) {
        peer.send({.command_id = command.id, .status_and_phase = spec::status::connect_invalid_host << 1});
        return true;
    };
    options.reconnects = 5;
    const auto controller = connect();
    pass(5s);
    expect_failure(controller->failure(), Step::fabrics_connect, "does not admit");
    EXPECT_EQ(target.commands.size(), 1U);
}

TEST_F(Initiator, EndsAConnectionOnANonsensicalResponse) {
    const auto failure_after = [&](auto respond) {
        target.script = [&](auto& peer, const spec::Command& command) {
            respond(peer, spec::Completion{.result = 1, .command_id = command.id});
            return true;
        };
        return connect()->failure();
    };
    expect_failure(failure_after([](auto& peer, auto answer) { peer.send(answer, 15); }),
                   Step::fabrics_connect, "15 bytes");
    expect_failure(failure_after([](auto& peer, auto answer) {
                       answer.command_id ^= 0x8000;
                       peer.send(answer);
                   }),
                   Step::fabrics_connect, "not outstanding");
    expect_failure(failure_after([](auto& peer, auto answer) {
                       peer.send(answer);
                       peer.send(answer);
                   }),
                   Step::enable, "not outstanding");
}

TEST_F(Initiator, ASilentTargetEndsEveryCommandOnceAndIsReconnected) {
    options.reconnects = 1;
    options.keep_alive = {};
    int times_ready = 0;
    const auto controller = connect({.ready = [&] { ++times_ready; }});
    const BufferPool buffers(controller->device(), 1, 512);
    target.script = [](auto&, const auto&) { return true; };
    for (int count = 0; count < 40; ++count) controller->io(0).submit(flush());
    pass(9500ms);
    EXPECT_TRUE(replies.empty());
    pass(500ms);
    EXPECT_EQ(std::count_if(replies.begin(), replies.end(), [](auto& reply) { return !reply.answered; }), 40);
    expect_failure(controller->failure(), Step::running, "no answer within 10 s");

    target.script = nullptr;
    pass(1s);
    EXPECT_EQ(times_ready, 2);
    Request read = flush();
    read.buffer = buffers[0];
    controller->io(0).submit(std::move(read));
    settle();
    ASSERT_EQ(replies.size(), 41U);
    EXPECT_TRUE(replies.back().ok());
}

TEST_F(Initiator, RecoversFromEveryLocalFault) {
    using sim::Fault;
    options.reconnects = 1;
    for (const sim::Fault fault :
         {Fault::post_send, Fault::post_receive, Fault::register_memory, Fault::create_pd,
          Fault::create_channel, Fault::create_cq, Fault::create_qp, Fault::modify_qp, Fault::resolve_route,
          Fault::connect}) {
        int failures = 0;
        for (unsigned nth = 1; nth <= 8; ++nth) {
            fabric.fail(fault, nth, "host");
            const auto controller = connect({.failed = [&](const Failure&, bool) { ++failures; }});
            fabric.cancel_faults();
            pass(1s);
            EXPECT_TRUE(controller->ready()) << "fault " << static_cast<int>(fault) << " at call " << nth;
        }
        EXPECT_GT(failures, 0) << "fault " << static_cast<int>(fault);
    }
}

TEST_F(Initiator, ReconnectsThroughADeviceThatCameBackButNotWithItsOldBuffers) {
    options.reconnects = 1;
    const auto controller = connect();
    const BufferPool old(controller->device(), 1, 512);
    fabric.remove_device("host");
    settle();
    EXPECT_FALSE(controller->ready());
    fabric.restore_device("host");
    pass(1s);
    ASSERT_TRUE(controller->ready());
    controller->io(0).submit({.buffer = old[0]});
    settle();
    expect_failure(controller->failure(), Step::running, "another RDMA device");
}

TEST_F(Initiator, AFusedPairWaitsForTwoSlotsAndStaysTogether) {
    options.depth = 2;
    const auto controller = connect();
    target.commands.clear();
    controller->io(0).submit(flush());
    controller->io(0).submit_fused(flush(), flush());
    controller->io(0).submit(flush());
    EXPECT_EQ(controller->io(0).outstanding(), 4U);
    settle();
    std::vector<int> fuses;
    for (const spec::Command& command : target.commands) fuses.push_back(command.flags & spec::fuse_mask);
    EXPECT_EQ(fuses, (std::vector<int>{0, spec::fuse_first, spec::fuse_second, 0}));
    EXPECT_EQ(replies.size(), 4U);
}

TEST_F(Initiator, ACallbackMayDestroyItsController) {
    auto controller = connect();
    int calls = 0;
    for (int count = 0; count < 3; ++count) {
        controller->io(0).submit({.done = [&](const Reply&) {
            ++calls;
            controller.reset();
        }});
    }
    controller->close();
    EXPECT_EQ(calls, 0);
    settle();
    EXPECT_EQ(calls, 1);
}

TEST_F(Initiator, WaitsForNoticesWithoutATimeout) {
    std::vector<uint32_t> notices;
    const auto controller = connect({.notice = [&](uint32_t result) { notices.push_back(result); }});
    const spec::Command request = target.commands.back();
    ASSERT_EQ(request.opcode, nvme_admin_async_event);
    pass(30s);
    target.peers.front().send({.result = 0x040002, .command_id = request.id});
    settle();
    EXPECT_EQ(notices, std::vector<uint32_t>{0x040002});
    EXPECT_EQ(target.commands.back().opcode, nvme_admin_async_event);
}

TEST_F(Initiator, ReadsALongDiscoveryLogAgainWhenItChanges) {
    const auto add = [&] {
        target.list("192.0.2.1", NVME_NQN_NVME, fmt::format("nqn.{}", target.generation), "2001:db8::1");
    };
    while (target.generation < 100) add();
    target.script = [&](auto&, const spec::Command& command) {
        if (command.opcode == nvme_admin_get_log_page && command.cdw12 > 50'000 && target.generation == 100)
            add();
        return false;
    };
    const DiscoveryLog log = discover().at(0);
    ASSERT_EQ(log.entries.size(), 101U);
    EXPECT_EQ(log.entries.back().nqn, "nqn.100");
    EXPECT_EQ(log.entries.back().ip_address.to_string(), "[2001:db8::1]:4420");

    target.script = [&](auto&, const auto&) { return !++target.generation; };
    expect_failure(discover().at(0).failure, Step::discovery, "keeps changing");
}

TEST_F(Initiator, FollowsEachReferralOnce) {
    for (const char* at : {"192.0.2.1", "192.0.2.2"}) {
        for (const char* to : {"192.0.2.1", "192.0.2.2", "192.0.2.3", "nonsense"}) {
            target.list(at, NVME_NQN_DISC, std::string(spec::discovery_nqn), to);
        }
    }
    const std::vector<DiscoveryLog> logs = discover();
    ASSERT_EQ(logs.size(), 3U);
    EXPECT_EQ(logs[1].entries.size(), 4U);
    EXPECT_TRUE(logs[2].failure);
}

}  // namespace
}  // namespace nvmeofd::host
