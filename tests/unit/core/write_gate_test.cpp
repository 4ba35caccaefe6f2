#include "nvmf/target/io/write_gate.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <thread>

#include "core/units.hpp"

namespace nvmeofd::target {
namespace {

using Range = WriteGate::Ticket::Range;

struct WriteGateTest : testing::Test {
    struct Writer {
        WriteGate::Ticket ticket;
        bool inside = false;
    };

    void arrive(Writer& writer) {
        writer.inside =
            gate.try_enter(writer.ticket) || gate.wait(writer.ticket, [&writer] { writer.inside = true; });
    }

    void arrive(Writer& writer, uint64_t offset, uint64_t length) {
        writer.ticket.cover(offset, length);
        arrive(writer);
    }

    void leave(Writer& writer) {
        ASSERT_TRUE(std::exchange(writer.inside, false));
        gate.leave(writer.ticket);
    }

    WriteGate gate;
    Writer a;
    Writer b;
    Writer c;
};

TEST_F(WriteGateTest, LetsNeighboursInTogether) {
    arrive(a, 0, 4096);
    arrive(b, 4096, MiB);
    arrive(c, MiB + 4096, 512);
    EXPECT_TRUE(a.inside && b.inside && c.inside);
}

TEST_F(WriteGateTest, LetsNobodyOvertakeAWaiterThatItOverlaps) {
    arrive(a, 0, 4096);
    arrive(b, 0, MiB);
    arrive(c, MiB - 512, 512);
    EXPECT_FALSE(b.inside || c.inside);
    leave(a);
    EXPECT_FALSE(c.inside);
    leave(b);
    EXPECT_TRUE(c.inside);
}

TEST_F(WriteGateTest, AWaiterThatGivesUpHoldsNobodyBack) {
    arrive(a, 0, 4096);
    arrive(b, 0, MiB);
    arrive(c, 8192, 512);
    EXPECT_TRUE(gate.give_up(b.ticket));
    EXPECT_TRUE(c.inside);
    EXPECT_FALSE(gate.give_up(c.ticket));
}

TEST_F(WriteGateTest, ATicketIsNeverInItsOwnWay) {
    a.ticket.cover_many(std::array{Range{0, 8192}, Range{4096, 8192}, Range{0, 512}});
    arrive(a);
    leave(a);
    for (const uint64_t length : {511 * MiB, 512 * MiB, 1024 * GiB}) {  // around once round the table
        arrive(a, 4096, length);
        arrive(b, length, 512);
        EXPECT_FALSE(b.inside);
        leave(a);
        leave(b);
    }
}

TEST_F(WriteGateTest, DrainingWaitsForEveryWriteButNotForTheRecord) {
    arrive(a, 77 * GiB, 512);
    b.ticket.cover_everything();
    arrive(b);
    c.ticket.cover_record();
    arrive(c);
    EXPECT_TRUE(c.inside && !b.inside);
    leave(a);
    leave(b);
}

TEST_F(WriteGateTest, AWideTicketHoldsUpOnlyWhatItOverlaps) {
    a.ticket.cover_many(std::array{Range{8 * GiB, GiB}, Range{4096, GiB}});
    arrive(a);
    for (const uint64_t offset : {uint64_t{0}, GiB + 4096, 8 * GiB - 4096, 9 * GiB}) {
        arrive(b, offset, 4096);
        leave(b);
    }
    arrive(b, 2 * GiB, GiB);
    leave(b);
    arrive(b, GiB + 3584, 512);
    arrive(c, 7 * GiB + 512, GiB);
    EXPECT_FALSE(b.inside || c.inside);
    leave(a);
    leave(b);
    leave(c);
}

TEST_F(WriteGateTest, WritesElsewhereCannotKeepAWideTicketOutForEver) {
    arrive(b, 2 * GiB, 4096);
    arrive(a, 0, GiB);
    arrive(c, 2 * GiB, 4096);
    leave(b);
    EXPECT_TRUE(c.inside);
    leave(a);
}

TEST_F(WriteGateTest, KeepsOverlappingWritesInOrderOfArrival) {
    struct Queued : Writer {
        Range range{};
    };
    const auto overlap = [](Range one, Range other) {
        return one.offset < other.offset + other.length && other.offset < one.offset + one.length;
    };
    std::mt19937 dice(1);
    std::vector<std::unique_ptr<Queued>> line;  // in order of arrival
    constexpr uint64_t once_round = 4093 * (128 * KiB);
    for (int step = 0; step < 5000 || !line.empty(); ++step) {
        if (step < 5000 && line.size() < 12 && dice() % 3) {
            Queued& writer = *line.emplace_back(std::make_unique<Queued>());
            writer.range = {512 * (dice() % 2048), 512 * (1 + dice() % 600)};
            writer.range.offset += once_round * (dice() % 3);
            if (dice() % 8 == 0) writer.range.length += dice() % 8 ? 3 * MiB : once_round;
            arrive(writer, writer.range.offset, writer.range.length);
        } else if (!line.empty()) {
            const auto chosen = line.begin() + static_cast<ptrdiff_t>(dice() % line.size());
            if (!gate.give_up((*chosen)->ticket)) leave(**chosen);
            line.erase(chosen);
        }
        ASSERT_TRUE(line.empty() ||
                    std::ranges::any_of(line, [](const auto& writer) { return writer->inside; }));
        for (size_t later = 0; later < line.size(); ++later) {
            for (size_t earlier = 0; earlier < later; ++earlier) {
                ASSERT_FALSE(line[later]->inside && overlap(line[earlier]->range, line[later]->range));
            }
        }
    }
    a.ticket.cover_everything();
    arrive(a);
    leave(a);
    for (uint64_t offset = 0; offset < once_round; offset += MiB) {
        a.ticket.cover(offset, MiB);
        ASSERT_TRUE(gate.try_enter(a.ticket));  // so no waiter is still counted
        gate.leave(a.ticket);
    }
}

TEST(ThreadedWriteGate, ExcludesAndLosesNoWakeup) {
    constexpr int rounds = 5000;
    WriteGate gate;
    int counter = 0;  // guarded by nothing but the gate
    const auto write = [&](Range range) {
        WriteGate::Ticket ticket;
        std::atomic<bool> admitted;
        ticket.cover(range.offset, range.length);
        for (int round = 0; round < rounds; ++round) {
            admitted = gate.try_enter(ticket);
            if (!admitted && gate.wait(ticket, [&] { admitted = true; })) admitted = true;
            while (!admitted) std::this_thread::yield();
            ++counter;
            gate.leave(ticket);
        }
    };
    std::thread small(write, Range{MiB, 512});
    std::thread large(write, Range{MiB / 2, MiB});
    std::thread wide(write, Range{0, 4 * MiB});
    write({MiB, MiB});
    wide.join();
    small.join();
    large.join();
    EXPECT_EQ(counter, 4 * rounds);
}

}  // namespace
}  // namespace nvmeofd::target
