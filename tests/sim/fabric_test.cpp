// The fabric's own strictness, through the C interfaces alone.

#include "tests/sim/fabric/fabric.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <array>

namespace nvmeofd::sim {
namespace {

constexpr uint32_t queue_size = 4;
constexpr uint32_t first_receive_id = 100;

struct Endpoint {
    rdma_event_channel* channel = nullptr;
    rdma_cm_id* id = nullptr;
    ibv_pd* pd = nullptr;
    ibv_comp_channel* wakeups = nullptr;
    ibv_cq* cq = nullptr;
    ibv_srq* srq = nullptr;
    ibv_mr* mr = nullptr;
    std::array<char, 8192> memory{};
    uint32_t receives_posted = 0;

    uint64_t address() const { return reinterpret_cast<uint64_t>(memory.data()); }

    void equip(bool shared, bool extended) {
        pd = ibv_alloc_pd(id->verbs);
        wakeups = ibv_create_comp_channel(id->verbs);
        cq = ibv_create_cq(id->verbs, 2 * queue_size, nullptr, wakeups, 0);
        mr = ibv_reg_mr(pd, memory.data(), memory.size(),
                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
        ibv_srq_init_attr sizes{.attr = {.max_wr = queue_size, .max_sge = 1}};
        if (shared) srq = ibv_create_srq(pd, &sizes);
        ibv_qp_init_attr_ex attributes{
            .send_cq = cq,
            .recv_cq = cq,
            .srq = srq,
            .cap = {queue_size, queue_size, 1, 1, 0},
            .qp_type = IBV_QPT_RC,
            .comp_mask = IBV_QP_INIT_ATTR_PD | (extended ? uint32_t{IBV_QP_INIT_ATTR_SEND_OPS_FLAGS} : 0),
            .pd = pd,
            .send_ops_flags = IBV_QP_EX_WITH_SEND};
        ASSERT_EQ(rdma_create_qp_ex(id, &attributes), 0);
    }

    void receive() {
        ibv_sge sge{address(), static_cast<uint32_t>(memory.size()), mr->lkey};
        ibv_recv_wr request{.wr_id = first_receive_id + receives_posted++, .sg_list = &sge, .num_sge = 1};
        ibv_recv_wr* bad = nullptr;
        ASSERT_EQ(srq ? ibv_post_srq_recv(srq, &request, &bad) : ibv_post_recv(id->qp, &request, &bad), 0);
    }

    int post(ibv_send_wr request, uint32_t length = 8) const {
        ibv_sge sge{address(), length, mr->lkey};
        request.sg_list = &sge;
        request.num_sge = 1;
        ibv_send_wr* bad = nullptr;
        return ibv_post_send(id->qp, &request, &bad);
    }

    /// An RDMA READ or WRITE of this endpoint's memory.
    ibv_send_wr access(ibv_wr_opcode opcode, uint64_t offset = 0, unsigned flags = IBV_SEND_SIGNALED) const {
        return {.opcode = opcode, .send_flags = flags, .wr = {.rdma = {address() + offset, mr->rkey}}};
    }

    std::vector<ibv_wc> completions() const {
        std::vector<ibv_wc> taken(4 * queue_size);
        taken.resize(ibv_poll_cq(cq, static_cast<int>(taken.size()), taken.data()));
        return taken;
    }

    void fail() const {
        ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
        ASSERT_EQ(ibv_modify_qp(id->qp, &attributes, IBV_QP_STATE), 0);
    }

    std::vector<rdma_cm_event_type> events() const {
        std::vector<rdma_cm_event_type> types;
        for (rdma_cm_event* event = nullptr; rdma_get_cm_event(channel, &event) == 0;
             rdma_ack_cm_event(event)) {
            types.push_back(event->event);
        }
        return types;
    }

    std::vector<ibv_event_type> device_events() const {
        fcntl(id->verbs->async_fd, F_SETFL, O_NONBLOCK);
        std::vector<ibv_event_type> types;
        for (ibv_async_event event{}; ibv_get_async_event(id->verbs, &event) == 0;
             ibv_ack_async_event(&event)) {
            types.push_back(event.event_type);
        }
        return types;
    }
};

constexpr ibv_send_wr signalled_send{.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};

bool is_readable(int descriptor) {
    pollfd asked{.fd = descriptor, .events = POLLIN};
    return poll(&asked, 1, 0) == 1;
}

class FabricTest : public testing::Test {
protected:
    /// Up to the request's arrival, which is left in `request`.
    void begin_handshake(const Profile& profile) {
        fabric.add_device("server", profile, {"10.0.0.1"});
        fabric.add_device("client", profile, {"10.0.0.2"});
        for (Endpoint* end : {&server, &client}) {
            end->channel = rdma_create_event_channel();
            fcntl(end->channel->fd, F_SETFL, O_NONBLOCK);
        }
        sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(4420)};
        rdma_create_id(server.channel, &listener, nullptr, RDMA_PS_TCP);
        rdma_bind_addr(listener, reinterpret_cast<sockaddr*>(&address));
        rdma_listen(listener, 0);

        inet_pton(AF_INET, "10.0.0.1", &address.sin_addr);
        rdma_create_id(client.channel, &client.id, nullptr, RDMA_PS_TCP);
        rdma_resolve_addr(client.id, nullptr, reinterpret_cast<sockaddr*>(&address), 1000);
        rdma_resolve_route(client.id, 1000);
        client.events();
        client.equip(false, profile.has_extended_verbs);
        rdma_conn_param terms{"hello", 5, /*responder_resources=*/2, /*initiator_depth=*/1, 0, 7, 7};
        rdma_connect(client.id, &terms);
        fabric.settle();
        ASSERT_EQ(rdma_get_cm_event(server.channel, &request), 0);
        server.id = request->id;
    }

    int accept(bool shared = false) {
        rdma_ack_cm_event(request);
        server.equip(shared, false);
        return rdma_accept(server.id, &server_terms);
    }

    void connect(const Profile& profile = Profile::mlx5(), bool shared = false) {
        begin_handshake(profile);
        ASSERT_EQ(accept(shared), 0);
        fabric.settle();
        ASSERT_EQ(client.events(), std::vector{RDMA_CM_EVENT_ESTABLISHED});
        fabric.settle();
        ASSERT_EQ(server.events(), std::vector{RDMA_CM_EVENT_ESTABLISHED});
    }

    void expect_violation(const std::string& part) {
        const std::vector<std::string> violations = fabric.take_violations();
        ASSERT_EQ(violations.size(), 1U);
        EXPECT_NE(violations[0].find(part), std::string::npos) << violations[0];
    }

    Fabric fabric;
    Endpoint server;
    Endpoint client;
    rdma_cm_id* listener = nullptr;
    rdma_cm_event* request = nullptr;
    rdma_conn_param server_terms{.responder_resources = 1, .initiator_depth = 2, .rnr_retry_count = 7};
};

TEST_F(FabricTest, RequestIsPaddedAndItsDepthsSwapped) {
    begin_handshake(Profile::mlx5());
    EXPECT_EQ(request->param.conn.private_data_len, 56);
    EXPECT_STREQ(static_cast<const char*>(request->param.conn.private_data), "hello");
    EXPECT_EQ(request->param.conn.initiator_depth, 2);
    EXPECT_EQ(request->param.conn.responder_resources, 1);

    server_terms.initiator_depth = 3;
    EXPECT_EQ(accept(), -1);
    expect_violation("above what the peer serves");
}

TEST_F(FabricTest, DestroyingWithAnUnacknowledgedEventIsADeadlock) {
    begin_handshake(Profile::rxe());
    rdma_destroy_id(listener);
    expect_violation("unacknowledged");
    rdma_ack_cm_event(request);
}

TEST_F(FabricTest, DataCanOvertakeTheHandshake) {
    begin_handshake(Profile::mlx5());
    fabric.fail(Fault::ready_message);
    accept();
    server.receive();
    fabric.settle();
    client.events();
    client.post(signalled_send);
    fabric.settle();
    EXPECT_EQ(server.completions().size(), 1U);
    EXPECT_TRUE(server.events().empty());
    EXPECT_EQ(server.device_events(), std::vector{IBV_EVENT_COMM_EST});
    rdma_notify(server.id, IBV_EVENT_COMM_EST);
    EXPECT_EQ(server.events(), std::vector{RDMA_CM_EVENT_ESTABLISHED});
}

TEST_F(FabricTest, DataMovesAfterPosting) {
    connect();
    server.memory[0] = 'a';
    server.post(client.access(IBV_WR_RDMA_WRITE));
    server.memory[0] = 'b';
    fabric.settle();
    EXPECT_EQ(client.memory[0], 'b');
}

TEST_F(FabricTest, UnsignalledRequestsKeepTheirSlots) {
    connect();
    for (uint32_t i = 0; i < queue_size; ++i)
        ASSERT_EQ(server.post(client.access(IBV_WR_RDMA_WRITE, 0, 0)), 0);
    fabric.settle();
    EXPECT_TRUE(server.completions().empty());
    EXPECT_NE(server.post(signalled_send), 0);
    expect_violation("overflowed");
}

TEST_F(FabricTest, AccessOutOfBoundsFailsBothSidesAndFlushesUnsignalledRequests) {
    connect();
    server.post(client.access(IBV_WR_RDMA_READ, client.memory.size() - 7, 0));
    server.post({.opcode = IBV_WR_SEND});
    fabric.settle();
    const std::vector<ibv_wc> completions = server.completions();
    ASSERT_EQ(completions.size(), 2U);
    EXPECT_EQ(completions[0].status, IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(completions[1].status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_NE(completions[1].opcode, IBV_WC_SEND);
    EXPECT_EQ(client.device_events(), std::vector{IBV_EVENT_QP_ACCESS_ERR});
}

TEST_F(FabricTest, MemoryMustStayRegisteredAndObjectsAlive) {
    connect();
    server.post(client.access(IBV_WR_RDMA_WRITE));
    ibv_dereg_mr(server.mr);
    fabric.settle();
    expect_violation("deregistered");
    ibv_dereg_mr(server.mr);
    expect_violation("use after destroy");
    EXPECT_EQ(ibv_destroy_cq(server.cq), EBUSY);
    expect_violation("still use it");
}

TEST_F(FabricTest, ReadsBeyondTheDepthAreCounted) {
    connect();
    for (int i = 0; i < 3; ++i) server.post(client.access(IBV_WR_RDMA_READ));
    fabric.settle();
    EXPECT_EQ(server.completions().size(), 3U);
    EXPECT_EQ(fabric.counters("server").reads_beyond_depth, 1U);
}

TEST_F(FabricTest, ASendWaitsForAReceive) {
    connect();
    client.post(signalled_send);
    fabric.settle();
    EXPECT_TRUE(client.completions().empty());
    server.receive();
    fabric.settle();
    EXPECT_EQ(client.completions().at(0).status, IBV_WC_SUCCESS);
}

TEST_F(FabricTest, OnIwarpASendWithoutAReceiveEndsTheConnection) {
    connect(Profile::iwarp());
    client.post(signalled_send);
    fabric.settle();
    EXPECT_NE(client.completions().at(0).status, IBV_WC_SUCCESS);
    EXPECT_EQ(server.events(), std::vector{RDMA_CM_EVENT_DISCONNECTED});
}

TEST_F(FabricTest, OnlyAFastRegistrationCanBeInvalidatedAndOnlyOnce) {
    connect();
    fabric.allow_invalidation(client.mr->rkey);
    for (const ibv_wc_status expected : {IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR}) {
        client.receive();
        server.post({.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = client.mr->rkey});
        fabric.settle();
        EXPECT_EQ(client.completions().at(0).status, expected);
    }
}

TEST_F(FabricTest, AFailedBatchPostsNothing) {
    connect();
    server.receive();
    fabric.fail(Fault::post_send, 2);
    ibv_qp_ex* builder = ibv_qp_to_qp_ex(client.id->qp);
    ibv_wr_start(builder);
    for (int i = 0; i < 2; ++i) {
        ibv_wr_send(builder);
        ibv_wr_set_sge(builder, client.mr->lkey, client.address(), 8);
    }
    EXPECT_EQ(ibv_wr_complete(builder), ENOMEM);
    EXPECT_FALSE(fabric.step());

    ibv_wr_start(builder);
    ibv_wr_rdma_write(builder, server.mr->rkey, server.address());
    expect_violation("send_ops_flags");
}

TEST_F(FabricTest, ArmingWakesForTheNextCompletionOnly) {
    connect();
    for (const bool armed_before : {false, true}) {
        server.post(client.access(IBV_WR_RDMA_WRITE));
        fabric.settle();
        ibv_req_notify_cq(server.cq, 0);
        EXPECT_EQ(is_readable(server.wakeups->fd), armed_before);
    }
}

TEST_F(FabricTest, Mlx5PurgesCompletionsOfADestroyedQueuePair) {
    connect(Profile::mlx5(), true);
    server.receive();
    client.post(signalled_send);
    fabric.settle();
    rdma_destroy_qp(server.id);
    EXPECT_TRUE(server.completions().empty());
    EXPECT_EQ(fabric.counters().purged_receives, 1U);
}

TEST_F(FabricTest, RxeAbandonsAHalfFilledSharedReceive) {
    connect(Profile::rxe(), true);
    server.receive();
    client.post(signalled_send, 4096);
    fabric.step();
    server.fail();
    server.fail();
    fabric.settle();
    EXPECT_TRUE(server.completions().empty());
    EXPECT_EQ(fabric.shared_receives("server"), std::vector<size_t>{0});
    EXPECT_GE(server.device_events().size(), 2U);
}

TEST_F(FabricTest, RxeDoesNotFlushLateReceives) {
    connect(Profile::rxe());
    server.receive();
    server.fail();
    server.receive();
    fabric.settle();
    const std::vector<ibv_wc> completions = server.completions();
    ASSERT_EQ(completions.size(), 1U);
    EXPECT_EQ(completions[0].wr_id, first_receive_id);
}

TEST_F(FabricTest, DisconnectingEndsInTimewait) {
    connect();
    rdma_disconnect(client.id);
    fabric.settle();
    EXPECT_EQ(server.events(), std::vector{RDMA_CM_EVENT_DISCONNECTED});
    rdma_disconnect(server.id);
    fabric.settle();
    EXPECT_EQ(client.events(), (std::vector{RDMA_CM_EVENT_DISCONNECTED, RDMA_CM_EVENT_TIMEWAIT_EXIT}));
}

TEST_F(FabricTest, ABlackHoleShowsOnlyWhenRetriesRunOut) {
    connect();
    fabric.black_hole("client");
    server.post(signalled_send);
    fabric.settle();
    EXPECT_TRUE(server.completions().empty());
    fabric.time_out();
    fabric.settle();
    EXPECT_EQ(server.completions().at(0).status, IBV_WC_RETRY_EXC_ERR);
    EXPECT_TRUE(server.events().empty());
}

TEST_F(FabricTest, ARemovedDeviceFlushesNothing) {
    connect();
    server.receive();
    fabric.remove_device("server");
    rdma_disconnect(server.id);
    fabric.settle();
    EXPECT_EQ(server.events(), std::vector{RDMA_CM_EVENT_DEVICE_REMOVAL});
    EXPECT_EQ(server.device_events(), std::vector{IBV_EVENT_DEVICE_FATAL});
    EXPECT_TRUE(server.completions().empty());
    EXPECT_TRUE(is_readable(server.wakeups->fd));
}

TEST(FabricDeathTest, AViolationThatNobodyTakesEndsTheProcess) {
    const auto misuse = [] {
        Fabric fabric;
        rdma_create_id(nullptr, nullptr, nullptr, RDMA_PS_TCP);
    };
    EXPECT_DEATH(misuse(), "the fabric was misused");
}

}  // namespace
}  // namespace nvmeofd::sim
