// Commands whose data lies in several pieces on the host.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "nvmf/spec/status.hpp"
#include "tests/sim/harness/client.hpp"

namespace nvmeofd::sim {
namespace {

namespace status = spec::status;
using Lengths = std::vector<uint32_t>;

Bytes counting(size_t length, unsigned start) {
    Bytes bytes(length);
    for (size_t index = 0; index < length; ++index) bytes[index] = std::byte((start + index) % 251);
    return bytes;
}

/// Data in pieces that each have a key of their own.
class Scattered {
public:
    Scattered(host::Queue& queue, const Lengths& lengths, const Bytes& data) {
        auto next = data.begin();
        for (const uint32_t length : lengths) {
            Bytes& piece = pieces_.emplace_back(next, next + length);
            next += length;
            const uint32_t key =
                length ? regions_.emplace_back(queue.device(), piece, rdma::Access::remote).remote_key() : 0;
            descriptors.push_back(spec::Sgl::keyed(reinterpret_cast<uint64_t>(piece.data()), length, key));
        }
    }

    /// The command, with the list in place of its data.
    Order list_in(Order order, uint64_t offset = 0) const {
        const auto list = std::as_bytes(std::span(descriptors));
        order.data = room_for(offset);
        order.data.insert(order.data.end(), list.begin(), list.end());
        order.carriage = Carriage::in_capsule;
        order.spoil = [offset, length = list.size()](spec::Command& command) {
            command.sgl = {offset, length | uint64_t{0x31} << 56};
        };
        return order;
    }

    Bytes gathered() const {
        Bytes all;
        for (const Bytes& piece : pieces_) all.insert(all.end(), piece.begin(), piece.end());
        return all;
    }

    std::vector<spec::Sgl> descriptors;

private:
    std::deque<Bytes> pieces_;
    std::deque<rdma::MemoryRegion> regions_;
};

struct Setting {
    const char* name;
    Profile profile;
    const char* provider;
    uint16_t depth;
};

void PrintTo(const Setting& setting, std::ostream* out) {
    *out << setting.name;
}

class Segments : public testing::TestWithParam<Setting> {
protected:
    static WorldOptions world_options() {
        WorldOptions options{.profiles = {GetParam().profile, GetParam().profile}, .io_pollers = 1};
        options.transport.provider = GetParam().provider;
        return options;
    }

    Segments() {
        world.apply();
        connect();
    }

    void connect() {
        host::ControllerOptions options = options_of(0);
        options.depth = GetParam().depth;
        client.emplace(world, options);
    }

    host::Queue& queue() { return client->controller().io(0); }

    World world{world_options()};
    ModelDisk& disk = world.add_namespace(1);
    std::optional<Client> client;
    const Lengths sixteen = Lengths(16, 512);
};

// A depth of 1 leaves four send slots.
INSTANTIATE_TEST_SUITE_P(, Segments,
                         testing::Values(Setting{"mlx5", Profile::mlx5(), "mlx5_dv", 32},
                                         Setting{"direct", Profile::mlx5(), most_direct_provider(), 2},
                                         Setting{"shallow", Profile::rxe(), "verbs", 1},
                                         Setting{"erdma", Profile::of_driver("erdma"), "verbs", 8}),
                         testing::PrintToStringParamName());

TEST_P(Segments, SixteenAreOffered) {
    EXPECT_EQ(client->admin(order::identify(NVME_IDENTIFY_CNS_CTRL)).as<nvme_id_ctrl>().msdbd, 16);
}

TEST_P(Segments, CarryAWriteAndARead) {
    unsigned start = 0;
    for (const Lengths& lengths :
         {Lengths{512}, Lengths{4100, 4100, 28664}, Lengths{0, 1, 0, 1023, 0}, sixteen}) {
        const Bytes data = counting(std::accumulate(lengths.begin(), lengths.end(), 0U), ++start);
        const Scattered source(queue(), lengths, data);
        ASSERT_TRUE(client->io(source.list_in(order::write(1, 0, data))).ok());
        EXPECT_TRUE(std::ranges::equal(disk.contents().first(data.size()), data));

        const Scattered sink(queue(), lengths, room_for(data.size()));
        const Extent blocks{0, static_cast<uint32_t>(data.size() / 512)};
        ASSERT_TRUE(client->io(sink.list_in(order::read(1, blocks), 32)).ok());
        EXPECT_EQ(sink.gathered(), data);
    }
}

TEST_P(Segments, TakeTurnsWithPlainCommands) {
    std::deque<Scattered> memory;
    for (const bool writing : {true, false}) {
        std::vector<Pending> commands;
        for (unsigned index = 0; index < 60; ++index) {
            Order order = writing ? order::write(1, index * 16UL, counting(8192, index))
                                  : order::read(1, {index * 16UL, 16});
            if (index % 3) order = memory.emplace_back(queue(), sixteen, order.data).list_in(order);
            commands.push_back(client->start_io(std::move(order)));
        }
        for (Pending& command : commands) ASSERT_TRUE(command.wait().ok());
        for (unsigned index = 0; index < 60 && !writing; ++index) {
            EXPECT_EQ(index % 3 ? memory[40 + index - index / 3 - 1].gathered() : commands[index].wait().data,
                      counting(8192, index));
        }
    }
    EXPECT_EQ(world.fabric().counters().reads_beyond_depth, 0U);
}

TEST_P(Segments, ABadListIsRefusedAndTheQueueGoesOn) {
    Scattered memory(queue(), Lengths(17, 512), room_for(17UL * 512));
    const auto read = [&](uint32_t blocks) { return memory.list_in(order::read(1, {0, blocks})); };
    const auto read_with = [&](uint64_t offset, uint64_t length) {
        Order order = read(16);
        order.spoil = [=](spec::Command& command) { command.sgl = {offset, length | uint64_t{0x31} << 56}; };
        return client->io(order).status();
    };
    EXPECT_EQ(client->io(read(17)).status(), status::sgl_count_invalid);
    memory.descriptors.pop_back();
    EXPECT_EQ(client->io(read(15)).status(), status::sgl_length_invalid);
    EXPECT_EQ(client->io(read(17)).status(), status::sgl_length_invalid);
    EXPECT_EQ(read_with(0, 0), status::sgl_segment_invalid);
    EXPECT_EQ(read_with(0, 24), status::sgl_segment_invalid);
    EXPECT_EQ(read_with(16, 256), status::sgl_length_invalid);
    EXPECT_EQ(read_with(UINT64_MAX, 16), status::sgl_offset_invalid);
    const spec::Sgl good = std::exchange(memory.descriptors[15], spec::Sgl::in_capsule(0, 512));
    EXPECT_EQ(client->io(read(16)).status(), status::sgl_type_invalid);
    EXPECT_EQ(memory.gathered(), room_for(17UL * 512));

    memory.descriptors[15] = good;
    EXPECT_TRUE(client->io(read(16)).ok());
}

/// The end of the world checks that every buffer has come back.
TEST_P(Segments, AConnectionMayBreakAtAnyStep) {
    const Bytes data = counting(8192, 1);
    ASSERT_TRUE(client->io(order::write(1, 0, data)).ok());
    for (size_t steps = 1; steps < 200; steps += 7) {
        const Scattered source(queue(), sixteen, data);
        const Scattered sink(queue(), sixteen, room_for(data.size()));
        Pending write = client->start_io(source.list_in(order::write(1, 0, data)));
        Pending read = client->start_io(sink.list_in(order::read(1, {0, 16})));
        world.step(steps);
        for (const uint32_t connection : connections_of(world, 0)) world.fabric().drop(connection);
        write.wait();
        EXPECT_TRUE(!read.wait().ok() || sink.gathered() == data);
        world.advance(std::chrono::seconds(3));
        ASSERT_TRUE(std::ranges::equal(disk.contents().first(data.size()), data));
        connect();
    }
}

}  // namespace
}  // namespace nvmeofd::sim
