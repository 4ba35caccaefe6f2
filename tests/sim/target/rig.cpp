#include "tests/sim/target/rig.hpp"

#include <algorithm>
#include <cstdlib>

namespace nvmeofd::sim {
namespace {

testing::AssertionResult consists_of(std::span<const std::byte> bytes, uint8_t value) {
    const auto other = std::ranges::find_if(bytes, [=](std::byte byte) { return byte != std::byte{value}; });
    if (other == bytes.end() && !bytes.empty()) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "byte " << other - bytes.begin() << " is not " << int{value};
}

WorldOptions as_environment_says(WorldOptions options) {
    if (const char* const seed = std::getenv("NVMEOFD_FIRST_SEED"))
        options.seed = std::strtoull(seed, nullptr, 10);
    if (const char* const transport = std::getenv("NVMEOFD_TRANSPORT");
        transport && transport == name_of(Transport::tcp))
        options.transports.fill(Transport::tcp);
    return options;
}

}  // namespace

testing::AssertionResult is(const Answer& answer, Status expected) {
    if (!answer.answered) return testing::AssertionFailure() << "it was not answered";
    if (answer.status() == expected) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it got " << status::describe(answer.status())
                                       << (answer.status() & status::do_not_retry ? ", Do Not Retry" : "");
}

testing::AssertionResult ok(const Answer& answer) {
    return is(answer, status::success);
}

testing::AssertionResult brought(const Answer& answer, uint8_t value) {
    return answer.ok() ? consists_of(answer.data, value) : ok(answer);
}

testing::AssertionResult holds(ModelDisk& disk, Extent blocks, uint8_t value) {
    return consists_of(disk.contents().subspan(blocks.first * 512, blocks.count * 512), value);
}

Order write_of(uint8_t value, Extent blocks, uint32_t nsid) {
    return order::write(nsid, blocks.first, filled(blocks.count * 512, value));
}

Order read_of(Extent blocks, uint32_t nsid) {
    return order::read(nsid, blocks);
}

Order in_capsule(Order order) {
    order.carriage = Carriage::in_capsule;
    return order;
}

Order spoilt(Order order, std::function<void(spec::Command&)> spoil) {
    order.spoil = std::move(spoil);
    return order;
}

host::ControllerOptions with_queues(unsigned host, uint16_t queues, uint16_t depth) {
    host::ControllerOptions options = options_of(host);
    options.io_queues = queues;
    options.depth = depth;
    return options;
}

host::ControllerOptions for_discovery(unsigned host, target::PortId port) {
    host::ControllerOptions options = options_of(host, port);
    options.subsystem_nqn = spec::discovery_nqn;
    options.io_queues = 0;
    return options;
}

auth::Credentials some_credentials() {
    return {.host_key = auth::Key::parse("DHHC-1:00:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:"),
            .group = auth::Group::null};
}

Stream::Stream(World& world, host::Queue& queue, Order order, unsigned depth, uint64_t total)
    : state_(std::make_shared<State>(State{world, queue, std::move(order), total})) {
    while (depth--) send(state_);
}

void Stream::send(const std::shared_ptr<State>& state) {
    if (state->unsent == 0) return;
    --state->unsent;
    submit(state->world, state->queue, state->order, [weak = std::weak_ptr(state)](const Answer& answer) {
        const std::shared_ptr<State> alive = weak.lock();
        if (!alive) return;
        ++(answer.ok() ? alive->succeeded : alive->failed);
        if (answer.ok()) send(alive);
    });
}

Served::Served(const WorldOptions& options)
    : world(as_environment_says(options)), disk(world.add_namespace(1)) {
    world.apply();
}

uint64_t Served::ended(CloseCode reason) {
    world.settle();
    return world.report().ended_by_reason.at(static_cast<size_t>(reason));
}

size_t Served::logged(std::string_view text) const {
    return std::ranges::count_if(
        world.log(), [&](const std::string& line) { return line.find(text) != std::string::npos; });
}

std::vector<size_t> Served::pollers_of(unsigned host) {
    std::vector<size_t> pollers;
    for (const transport::ConnectionInfo& connection : world.report().connections) {
        if (connection.host == host_nqn(host) && connection.poller) pollers.push_back(*connection.poller);
    }
    return pollers;
}

Numbers Served::namespaces_seen_by(Client& client) {
    const Answer list = client.admin(order::identify(NVME_IDENTIFY_CNS_NS_ACTIVE_LIST));
    EXPECT_TRUE(ok(list));
    Numbers nsids;
    for (const uint32_t nsid : list.as<std::array<uint32_t, 1024>>()) {
        if (nsid) nsids.push_back(nsid);
    }
    return nsids;
}

void Served::restart() {
    world.stop_target();
    world.start_target();
    world.apply();
}

}  // namespace nvmeofd::sim
