#include <gtest/gtest.h>

#include <algorithm>

#include "rdma/memory_region.hpp"
#include "rdma/providers.hpp"
#include "tests/sim/fabric/fabric.hpp"
#include "tests/support/take_completion.hpp"

namespace nvmeofd::rdma {
namespace {

using sim::Fault;
using sim::Profile;
using Calls = std::vector<std::string>;

constexpr Duration timeout = std::chrono::seconds(1);
constexpr uint32_t piece_bytes = 16;
constexpr std::array greeting{std::byte{'h'}, std::byte{'i'}};

template <class Action>
Error error_of(Action action) {
    try {
        action();
    } catch (const Error& error) {
        return error;
    }
    return Error("nothing was thrown");
}

bool mentions(const Error& error, std::string_view text) {
    return std::string_view(error.what()).find(text) != std::string_view::npos;
}

/// One end of a connection, with a few pieces of memory.
struct End {
    void create(Provider provider, bool remote_access) {
        device = std::make_shared<Device>(id, provider);
        region = MemoryRegion(device, memory, remote_access ? Access::remote : Access::read_sink);
        completions = CompletionQueue::create(device, {32});
        queue_pair = QueuePair::create(device, id,
                                       {.completions = completions.get(),
                                        .thread_domain = ThreadDomain::create(device),
                                        .capacities = {.sends = 8, .receives = 4, .inline_bytes = 1024},
                                        .remote_access = remote_access});
    }

    std::byte* piece(size_t index) { return &memory[index * piece_bytes]; }
    uint64_t address(size_t index) { return reinterpret_cast<uintptr_t>(piece(index)); }
    void fill(size_t index, char letter) { std::fill_n(piece(index), piece_bytes, std::byte(letter)); }
    bool holds(size_t index, char letter) {
        return std::count(piece(index), piece(index) + piece_bytes, std::byte(letter)) == piece_bytes;
    }

    ibv_sge local(size_t index) { return {address(index), piece_bytes, region.local_key()}; }
    RemoteBuffer remote(size_t index) { return {address(index), region.remote_key()}; }

    void receive_into(size_t index) {
        ReceiveRequest request(*device, 100 + index, local(index));
        EXPECT_TRUE(queue_pair->post_receives(request).ok());
    }

    /// `add` gets the batch. Returns an errno value, or 0.
    int post(auto add) {
        return visit(*queue_pair, [&](auto& queue) {
            auto batch = queue.begin_batch();
            add(batch);
            return batch.post();
        });
    }

    std::vector<FinishedWork> reap() {
        std::vector<FinishedWork> found;
        const auto take = [&](const auto& completion) {
            EXPECT_EQ(completion.queue_pair(), queue_pair->number());
            found.push_back(take_completion(completion, *queue_pair));
        };
        visit(*completions, [&](auto& queue) { return queue.poll(take); });
        return found;
    }

    EventChannel channel;
    ConnectionId id;
    std::shared_ptr<Device> device;
    std::array<std::byte, 8 * piece_bytes> memory{};
    MemoryRegion region;
    std::unique_ptr<CompletionQueue> completions;
    std::unique_ptr<QueuePair> queue_pair;
};

class RdmaLayer : public testing::Test {
protected:
    void build(const Profile& profile) {
        fabric.add_device("server", profile, {"192.0.2.1", "2001:db8::1"});
        fabric.add_device("client", profile, {"192.0.2.2"});
        passive = std::make_unique<End>();
        active = std::make_unique<End>();
        listener = ConnectionId(passive->channel, this);
        listener.listen(address);
    }

    void TearDown() override {
        listener = {};
        active.reset();
        passive.reset();
        EXPECT_EQ(fabric.take_violations(), Calls{});
        EXPECT_EQ(fabric.census(), sim::Census{});
    }

    ConnectionEvent next(End& end) {
        fabric.settle();
        return end.channel.next().value_or(ConnectionEvent{.type = RDMA_CM_EVENT_MULTICAST_ERROR});
    }

    void resolve() {
        active->id = ConnectionId(active->channel);
        active->id.resolve_address(Address::parse("192.0.2.2"), address, timeout);
        ASSERT_EQ(next(*active).type, RDMA_CM_EVENT_ADDR_RESOLVED);
        active->id.resolve_route(timeout);
        ASSERT_EQ(next(*active).type, RDMA_CM_EVENT_ROUTE_RESOLVED);
    }

    void request(Provider provider) {
        resolve();
        active->create(provider, true);
        active->queue_pair->connect(greeting, {.responder = 4});
        ConnectionEvent event = next(*passive);
        ASSERT_EQ(event.type, RDMA_CM_EVENT_CONNECT_REQUEST);
        EXPECT_EQ(event.context, this);
        EXPECT_EQ(event.read_depths.initiator, 4);
        EXPECT_EQ(event.private_data.at(1), greeting[1]);
        passive->id = std::move(event.request);
        passive->create(provider, false);
    }

    void connect(Provider provider) {
        ASSERT_NO_FATAL_FAILURE(request(provider));
        passive->queue_pair->accept(greeting, {.initiator = 2});
        active->queue_pair->complete_connect(next(*active));
        ASSERT_EQ(next(*passive).type, RDMA_CM_EVENT_ESTABLISHED);
    }

    sim::Fabric fabric;
    const Address address = Address::parse("192.0.2.1:4420");
    std::unique_ptr<End> passive;
    std::unique_ptr<End> active;
    ConnectionId listener;
};

struct Pairing {
    const char* name;
    Profile profile;
    Provider provider;
};

void PrintTo(const Pairing& pairing, std::ostream* out) {
    *out << pairing.name;
}

Profile extended_iwarp() {
    Profile profile = Profile::iwarp();
    profile.has_extended_verbs = true;
    return profile;
}

class EveryProvider : public RdmaLayer, public testing::WithParamInterface<Pairing> {
protected:
    void SetUp() override {
        const auto obstacle = mlx5_direct_obstacle();
        if (obstacle && GetParam().provider == Provider::mlx5_direct) GTEST_SKIP() << *obstacle;
        build(GetParam().profile);
    }
};

INSTANTIATE_TEST_SUITE_P(, EveryProvider,
                         testing::Values(Pairing{"mlx5_verbs", Profile::mlx5(), Provider::verbs},
                                         Pairing{"mlx5_verbs_ex", Profile::mlx5(), Provider::verbs_ex},
                                         Pairing{"mlx5_mlx5_dv", Profile::mlx5(), Provider::mlx5_dv},
                                         Pairing{"mlx5_mlx5_direct", Profile::mlx5(), Provider::mlx5_direct},
                                         Pairing{"rxe_verbs", Profile::rxe(), Provider::verbs},
                                         Pairing{"rxe_verbs_ex", Profile::rxe(), Provider::verbs_ex},
                                         Pairing{"iwarp_verbs", Profile::iwarp(), Provider::verbs},
                                         Pairing{"iwarp_verbs_ex", extended_iwarp(), Provider::verbs_ex}),
                         testing::PrintToStringParamName());

TEST_P(EveryProvider, PostsEveryKindOfRequestWithOneDoorbell) {
    ASSERT_NO_FATAL_FAILURE(connect(GetParam().provider));
    active->receive_into(2);
    active->receive_into(3);
    active->fill(1, 'r');
    passive->fill(0, 'w');
    passive->fill(2, 's');
    passive->fill(3, 'i');
    const MemoryRegion single_use(active->device, active->memory, Access::remote);
    fabric.allow_invalidation(single_use.remote_key());

    const auto every_kind = [&](auto& batch) {
        batch.write(unsignalled, passive->local(0), active->remote(0));
        batch.read(1, passive->local(1), active->remote(1));
        if (passive->queue_pair->capacities().inline_bytes) {
            batch.send_inline(unsignalled, {passive->piece(2), piece_bytes}, {});
        } else {
            batch.send(unsignalled, passive->local(2), {});
        }
        batch.send(3, passive->local(3), single_use.remote_key());
    };
    ASSERT_EQ(passive->post(every_kind), 0);
    fabric.settle();

    EXPECT_TRUE(active->holds(0, 'w'));
    EXPECT_TRUE(passive->holds(1, 'r'));
    EXPECT_TRUE(active->holds(2, 's'));
    EXPECT_TRUE(active->holds(3, 'i'));
    const std::vector<FinishedWork> done = passive->reap();
    ASSERT_EQ(done.size(), 2U);
    EXPECT_EQ(done[0].id, 1U);
    EXPECT_EQ(done[1].id, 3U);
    EXPECT_EQ(fabric.counters("server").doorbells, 1U);
    EXPECT_EQ(fabric.counters("server").invalidations, 1U);
}

TEST_P(EveryProvider, NegotiatesTheInlineSizeDownwards) {
    ASSERT_NO_FATAL_FAILURE(request(GetParam().provider));
    const uint32_t given = passive->queue_pair->capacities().inline_bytes;
    EXPECT_LE(given, GetParam().profile.max_inline);
    if (GetParam().provider == Provider::mlx5_direct) {
        EXPECT_EQ(given, mlx5::SendRing::most_inline_bytes);
    } else {
        EXPECT_GE(given, GetParam().profile.max_inline / 2);
    }
}

TEST_P(EveryProvider, PostsAgainAfterARefusedRequest) {
    ASSERT_NO_FATAL_FAILURE(connect(GetParam().provider));
    for (size_t index = 0; index < 4; ++index) active->receive_into(index);
    fabric.fail(Fault::post_send, 2);
    const int error = passive->post([&](auto& batch) {
        for (size_t index = 0; index < 3; ++index) batch.send(index + 1, passive->local(index), {});
    });
    const bool refuses = GetParam().provider != Provider::mlx5_direct;
    const size_t before_the_refusal = GetParam().provider == Provider::verbs ? 1 : 0;
    EXPECT_EQ(error, refuses ? ENOMEM : 0);
    fabric.settle();
    EXPECT_EQ(passive->reap().size(), refuses ? before_the_refusal : 3);

    EXPECT_EQ(passive->post([&](auto& batch) { batch.send(5, passive->local(4), {}); }), 0);
    fabric.settle();
    EXPECT_EQ(passive->reap().size(), 1U);
}

TEST_P(EveryProvider, DisconnectFlushesAndTellsThePeer) {
    ASSERT_NO_FATAL_FAILURE(connect(GetParam().provider));
    passive->receive_into(0);
    passive->queue_pair->disconnect();
    passive->queue_pair->disconnect();
    EXPECT_EQ(next(*active).type, RDMA_CM_EVENT_DISCONNECTED);
    const std::vector<FinishedWork> flushed = passive->reap();
    ASSERT_EQ(flushed.size(), 1U);
    EXPECT_EQ(flushed[0].status, IBV_WC_WR_FLUSH_ERR);
}

TEST_P(EveryProvider, AFailedAcceptFlushesTheReceives) {
    ASSERT_NO_FATAL_FAILURE(request(GetParam().provider));
    passive->receive_into(0);
    fabric.fail(Fault::accept);
    EXPECT_THROW(passive->queue_pair->accept(greeting, {.initiator = 1}), Error);
    fabric.settle();
    EXPECT_EQ(passive->reap().size(), 1U);
}

TEST_P(EveryProvider, SetsTheAgreedReadDepth) {
    ASSERT_NO_FATAL_FAILURE(connect(GetParam().provider));
    for (size_t index = 0; index < 3; ++index) {
        ASSERT_EQ(
            passive->post([&](auto& batch) { batch.read(1, passive->local(index), active->remote(0)); }), 0);
        EXPECT_EQ(fabric.counters("server").reads_beyond_depth, index < 2 ? 0U : 1U);
        if (index == 1 && GetParam().profile.is_iwarp) break;  // there, one more is fatal
    }
    fabric.settle();
    EXPECT_GE(passive->reap().size(), 2U);
}

TEST_F(RdmaLayer, Mlx5DvKeepsItsOrderOfCalls) {
    build(Profile::mlx5());
    ASSERT_NO_FATAL_FAILURE(resolve());
    const auto expect_calls = [&](const Calls& expected) {
        Calls calls = fabric.take_calls();
        std::erase_if(calls, [](const std::string& call) {
            return call == "rdma_init_qp_attr" || call == "ibv_qp_to_qp_ex" || call == "rdma_ack_cm_event";
        });
        EXPECT_EQ(calls, expected);
    };
    const auto create = [&](End& end) {
        end.device = std::make_shared<Device>(end.id, Provider::automatic);
        end.completions = CompletionQueue::create(end.device, {8});
        fabric.record_calls();
        fabric.take_calls();
        end.queue_pair = QueuePair::create(
            end.device, end.id,
            {.completions = end.completions.get(), .capacities = {.sends = 1, .receives = 1}});
        expect_calls({"mlx5dv_create_qp", "ibv_modify_qp INIT"});
    };

    create(*active);
    active->queue_pair->connect(greeting, {.responder = 1});
    expect_calls({"ibv_query_ece", "rdma_set_local_ece", "rdma_connect"});

    passive->id = next(*passive).request;
    create(*passive);
    passive->queue_pair->accept(greeting, {.initiator = 1});
    expect_calls({"rdma_get_remote_ece", "ibv_set_ece", "ibv_modify_qp INIT", "ibv_modify_qp RTR",
                  "ibv_modify_qp RTS", "ibv_query_ece", "rdma_set_local_ece", "rdma_accept"});

    const ConnectionEvent response = next(*active);
    EXPECT_EQ(response.type, RDMA_CM_EVENT_CONNECT_RESPONSE);
    active->queue_pair->complete_connect(response);
    expect_calls({"rdma_get_remote_ece", "ibv_set_ece", "ibv_modify_qp INIT", "ibv_modify_qp RTR",
                  "ibv_modify_qp RTS", "rdma_establish"});
    EXPECT_EQ(next(*passive).type, RDMA_CM_EVENT_ESTABLISHED);

    passive->queue_pair->disconnect();
    passive->queue_pair.reset();
    passive->id = {};
    expect_calls({"ibv_modify_qp ERR", "rdma_disconnect", "ibv_destroy_qp", "rdma_destroy_id"});
}

TEST_F(RdmaLayer, OtherDevicesGetVerbsAndRefuseWhatTheyLack) {
    build(Profile::iwarp());
    ASSERT_NO_FATAL_FAILURE(resolve());
    EXPECT_EQ(Device(active->id, Provider::automatic).provider(), Provider::verbs);
    EXPECT_TRUE(mentions(error_of([&] { active->create(Provider::mlx5_dv, true); }), "needs an mlx5 device"));
    EXPECT_TRUE(
        mentions(error_of([&] { active->create(Provider::mlx5_direct, true); }), "needs an mlx5 device"));
    EXPECT_TRUE(
        mentions(error_of([&] { active->create(Provider::verbs_ex, true); }), "the provider verbs_ex"));
}

TEST_F(RdmaLayer, AutoNeverTakesTheDirectPath) {
    build(Profile::mlx5());
    ASSERT_NO_FATAL_FAILURE(resolve());
    EXPECT_EQ(Device(active->id, Provider::automatic).provider(), Provider::mlx5_dv);
}

TEST_F(RdmaLayer, TheDirectPathRefusesEntriesWithSignatures) {
    if (const auto obstacle = mlx5_direct_obstacle()) GTEST_SKIP() << *obstacle;
    build(Profile::mlx5());
    ASSERT_NO_FATAL_FAILURE(resolve());
    for (const char* name : {"MLX5_QP_SIGNATURE", "MLX5_SRQ_SIGNATURE"}) {
        setenv(name, "1", 1);  // NOLINT(concurrency-mt-unsafe): there is one thread
        EXPECT_TRUE(mentions(error_of([&] { active->create(Provider::mlx5_direct, true); }), name));
        unsetenv(name);  // NOLINT(concurrency-mt-unsafe): the same
    }
}

TEST_F(RdmaLayer, OnlyTheDirectPathNeedsAThreadDomain) {
    if (const auto obstacle = mlx5_direct_obstacle()) GTEST_SKIP() << *obstacle;
    build(Profile::mlx5());
    ASSERT_NO_FATAL_FAILURE(resolve());
    const auto library = std::make_shared<Device>(active->id, Provider::mlx5_dv);
    const auto direct = std::make_shared<Device>(active->id, Provider::mlx5_direct);
    fabric.fail(Fault::create_pd);
    EXPECT_EQ(ThreadDomain::create(library), nullptr);
    fabric.fail(Fault::create_pd);
    EXPECT_TRUE(mentions(error_of([&] { ThreadDomain::create(direct); }), "that mlx5_direct needs"));
    fabric.fail(Fault::create_pd);
    EXPECT_TRUE(mentions(error_of([&] { active->create(Provider::mlx5_direct, true); }), "gives none"));
}

TEST_F(RdmaLayer, ARequestShowsWhoAsksAndARejectionSaysWhy) {
    build(Profile::rxe());
    ASSERT_NO_FATAL_FAILURE(request(Provider::verbs));
    EXPECT_EQ(passive->id.local_address(), address);
    EXPECT_EQ(passive->id.peer_address().ip(), "192.0.2.2");
    passive->id.reject(greeting);
    const ConnectionEvent event = next(*active);
    EXPECT_EQ(event.type, RDMA_CM_EVENT_REJECTED);
    EXPECT_TRUE(event.ends_connection());
    EXPECT_EQ(event.private_data.at(0), greeting[0]);
}

TEST_F(RdmaLayer, ListeningExplainsItsFailures) {
    build(Profile::rxe());
    const auto listen = [&](const char* text) {
        ConnectionId id(passive->channel);
        id.listen(Address::parse(text, 4420));
        return id;
    };
    EXPECT_EQ(error_of([&] { listen("192.0.2.1"); }).code(), EADDRINUSE);
    EXPECT_TRUE(mentions(error_of([&] { listen("192.0.2.99"); }), "cannot listen on 192.0.2.99:4420"));
    EXPECT_TRUE(mentions(error_of([&] { listen("fe80::1"); }), "name its interface"));
    const ConnectionId both[] = {listen("[::]:1234"), listen("0.0.0.0:1234")};
    EXPECT_TRUE(both[0] && both[1]);
}

TEST_F(RdmaLayer, ARemovedDeviceReportsItAndCanStillBeFreed) {
    build(Profile::mlx5());
    ASSERT_NO_FATAL_FAILURE(connect(Provider::mlx5_dv));
    fabric.remove_device("server");
    EXPECT_EQ(next(*passive).type, RDMA_CM_EVENT_DEVICE_REMOVAL);
    EXPECT_EQ(passive->device->next_event().value_or(DeviceEvent{}).type, IBV_EVENT_DEVICE_FATAL);
}

TEST(Address, ReadsAndPrintsEveryForm) {
    EXPECT_EQ(Address::parse("192.0.2.1", 4420).to_string(), "192.0.2.1:4420");
    EXPECT_EQ(Address::parse("192.0.2.1:1", 4420).port(), 1);
    EXPECT_EQ(Address::parse("2001:DB8:0::1", 4420).to_string(), "[2001:db8::1]:4420");
    EXPECT_EQ(Address::parse("[2001:db8::1]:65535").port(), 65535);
    EXPECT_EQ(Address::parse("[fe80::1%lo]:5").to_string(), "[fe80::1%lo]:5");
    EXPECT_EQ(Address::parse("fe80::1%lo").ip(), "fe80::1");
    EXPECT_TRUE(Address::parse("::").is_wildcard() && Address::parse("0.0.0.0").is_wildcard());
    EXPECT_FALSE(Address::parse("::1").is_wildcard() || Address().is_wildcard());
    EXPECT_NE(Address::parse("::"), Address::parse("0.0.0.0"));
    EXPECT_LT(Address::parse("192.0.2.1:1"), Address::parse("192.0.2.1:2"));
}

TEST(Address, RefusesWhatIsNotOne) {
    for (const char* text : {"", "name", "192.0.2", "192.0.2.1:", "192.0.2.1:65536", "192.0.2.1:-1", "[::1",
                             "[::1]4420", "[]", "fe80::1%no-such-link"}) {
        EXPECT_THROW(Address::parse(text), Error) << text;
    }
}

}  // namespace
}  // namespace nvmeofd::rdma
