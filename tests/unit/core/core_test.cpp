#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <thread>

#include "core/buffer_pool.hpp"
#include "core/fifo.hpp"
#include "core/log.hpp"
#include "core/mapping.hpp"
#include "core/poller.hpp"
#include "core/text.hpp"
#include "core/uuid.hpp"
#include "tests/support/doubles.hpp"

namespace nvmeofd {
namespace {

using namespace std::chrono_literals;

struct PollerTest : testing::Test {
    test::ManualClock clock;
    Poller poller{clock};
    std::string calls;
};

TEST_F(PollerTest, RunsMessagesInOrderAndTheirMessagesNextTurn) {
    poller.post([&] {
        calls += 'a';
        poller.post([&] { calls += 'c'; });
    });
    poller.post([&, owned = std::make_unique<char>('b')] { calls += *owned; });
    EXPECT_TRUE(poller.turn());
    EXPECT_EQ(calls, "ab");
    EXPECT_TRUE(poller.turn());
    EXPECT_EQ(calls, "abc");
    EXPECT_FALSE(poller.turn());
}

TEST_F(PollerTest, FiresTimersOnceInOrderAndNeverEarly) {
    Timer cancelled(poller, [&] { calls += 'x'; });
    Timer late(poller, [&] { calls += 'b'; });
    Timer early(poller, [&] {
        calls += 'a';
        cancelled.cancel();
    });
    late.start(1ms);
    late.start(30ms);
    cancelled.start(20ms);
    early.start(10ms);
    EXPECT_EQ(poller.next_deadline(), clock.now() + 10ms);
    clock.advance(10ms - 1ns);
    poller.turn();
    EXPECT_EQ(calls, "");
    clock.advance(1s);
    poller.turn();
    EXPECT_EQ(calls, "ab");
    EXPECT_FALSE(poller.next_deadline());
}

TEST_F(PollerTest, ATimerThatRestartsItselfCannotHoldTheTurn) {
    Timer timer(poller, [&] {
        calls += 'a';
        timer.start({});
    });
    timer.start({});
    poller.turn();
    poller.turn();
    EXPECT_EQ(calls, "aa");
}

TEST_F(PollerTest, LooksOnceMoreAfterArming) {
    struct Racing : Source {
        bool poll() override { return std::exchange(ready, false); }
        void arm() override { ready = std::exchange(races, false); }
        bool ready = false;
        bool races = true;
    } source;
    poller.add(source);
    EXPECT_FALSE(poller.arm());
    EXPECT_TRUE(poller.arm());
    EXPECT_FALSE(poller.sleep(0ms));
    poller.post([] {});
    EXPECT_TRUE(poller.sleep(0ms));
    poller.remove(source);
}

TEST_F(PollerTest, AWatchMayDestroyItselfAndOthers) {
    const std::array readable{FileDescriptor(eventfd(1, 0)), FileDescriptor(eventfd(1, 0))};
    std::deque<Watch> watches;
    for (const FileDescriptor& descriptor : readable) {
        watches.emplace_back(poller, descriptor.get(), [&] {
            watches.clear();
            calls += 'a';
        });
    }
    EXPECT_TRUE(poller.sleep(0ms));
    EXPECT_FALSE(poller.sleep(0ms));
    EXPECT_EQ(calls, "a");
}

TEST(PollerLoad, IsTheTimeSpentAwake) {
    test::TickingClock clock;
    Poller poller(clock);
    clock.time += 1s;
    clock.step = 1min;  // read once before the sleep, and once after it
    poller.sleep(0ms);
    clock.step = {};
    EXPECT_EQ(poller.load().busy, 61s);
    EXPECT_EQ(poller.load().sleeps, 1);
}

TEST(ThreadedPoller, LosesNoWakeup) {
    const SystemClock clock;
    Poller ping(clock);
    Poller pong(clock);
    int rounds = 0;
    std::function<void()> serve = [&] {
        if (++rounds < 2000) return pong.post([&] { ping.post([&] { serve(); }); });
        ping.stop();
        pong.stop();
    };
    std::thread other([&] { pong.run(Spin(2us)); });
    serve();
    ping.run();
    other.join();
    EXPECT_EQ(rounds, 2000);
}

struct BufferPoolTest : testing::Test {
    void grow() {
        pool.add_region(regions.emplace_back(pool.next_region_bytes()).bytes(),
                        static_cast<int16_t>(pool.regions()));
    }

    void grow_to_the_cap() {
        while (pool.size() < pool.cap()) grow();
    }

    std::vector<Buffer*> take_all(size_t bytes) {
        std::vector<Buffer*> taken;
        while (Buffer* const buffer = pool.take(bytes)) taken.push_back(buffer);
        return taken;
    }

    void give_back(const std::vector<Buffer*>& buffers) {
        for (Buffer* const buffer : buffers) pool.give_back(*buffer);
    }

    std::deque<Mapping> regions;
    BufferPool pool{10 * MiB};
};

TEST_F(BufferPoolTest, RoundsUpToAPowerOfTwo) {
    grow_to_the_cap();
    for (const auto& [asked, given] :
         {std::pair<size_t, size_t>{1, 4096}, {4096, 4096}, {4097, 8192}, {MiB / 2 + 1, MiB}, {MiB, MiB}}) {
        EXPECT_EQ(pool.take(asked)->bytes, given) << asked;
    }
}

TEST_F(BufferPoolTest, NeverLendsAByteTwice) {
    grow_to_the_cap();
    std::mt19937 dice(1);
    std::map<std::byte*, Buffer*> lent;
    for (int step = 0; step < 20'000; ++step) {
        if (Buffer* const buffer =
                dice() % 2 ? pool.take(1 + dice() % (page_bytes << dice() % 9)) : nullptr) {
            const std::span<std::byte> region = regions.at(buffer->key).bytes();
            ASSERT_TRUE(buffer->data >= region.data() &&
                        buffer->data + buffer->bytes <= region.data() + region.size());
            ASSERT_EQ(reinterpret_cast<uintptr_t>(buffer->data) % page_bytes, 0);
            const auto next = lent.lower_bound(buffer->data);
            ASSERT_TRUE(next == lent.end() || buffer->data + buffer->bytes <= next->first);
            ASSERT_TRUE(next == lent.begin() ||
                        std::prev(next)->first + std::prev(next)->second->bytes <= buffer->data);
            lent[buffer->data] = buffer;
        } else if (!lent.empty()) {
            pool.give_back(*lent.extract(std::next(lent.begin(), dice() % lent.size())).mapped());
        }
    }
    for (const auto& [data, buffer] : lent) pool.give_back(*buffer);
    EXPECT_TRUE(pool.all_returned());
    EXPECT_EQ(take_all(MiB).size() * MiB, pool.ordinary_cap());
}

TEST_F(BufferPoolTest, AsksToGrowOnlyWhenShortAndBelowItsCap) {
    grow();
    pool.take(MiB);
    pool.take(MiB);
    EXPECT_FALSE(pool.wants_growth());
    EXPECT_EQ(pool.take(MiB), nullptr);
    EXPECT_TRUE(pool.wants_growth());
    grow_to_the_cap();
    EXPECT_EQ(take_all(MiB).size(), 5);
    EXPECT_FALSE(pool.wants_growth());
}

TEST_F(BufferPoolTest, AFewSmallBuffersCannotLockLargeOnesOut) {
    grow_to_the_cap();
    for (Buffer* const buffer : take_all(4096)) {
        const bool stuck = buffer->bytes == 4096 && (buffer->data - regions[buffer->key].data()) % MiB == 0;
        if (!stuck) pool.give_back(*buffer);
    }
    EXPECT_EQ(take_all(MiB).size(), 4);
}

TEST_F(BufferPoolTest, KeepsAReserveOfWhateverSizeItHasReached) {
    grow();
    grow();
    ASSERT_EQ(pool.size(), 8 * MiB);
    EXPECT_EQ(take_all(MiB).size(), 6);
    Buffer* const slab = pool.take_reserved_slab();
    ASSERT_TRUE(slab && slab->bytes == MiB);
    EXPECT_EQ(pool.take_reserved_slab(), nullptr);
    size_t pages = 0;
    while (pool.take_reserved_page()) ++pages;
    EXPECT_EQ(pages, MiB / page_bytes);

    pool.give_back(*slab);
    EXPECT_EQ(pool.take(MiB), nullptr);
    EXPECT_EQ(pool.take(1), nullptr);
    EXPECT_NE(pool.take_reserved_slab(), nullptr);
}

TEST_F(BufferPoolTest, ShrinksOnceMemoryHasBeenIdleForAWhile) {
    grow_to_the_cap();
    std::vector<Buffer*> taken = take_all(MiB);
    Buffer* const last = taken.back();
    taken.pop_back();
    give_back(taken);
    pool.shrink();
    pool.shrink();
    EXPECT_EQ(pool.size(), 8 * MiB);
    pool.give_back(*last);
    pool.shrink();
    EXPECT_EQ(pool.size(), 8 * MiB);
    pool.shrink();
    EXPECT_EQ(pool.regions(), 1);
    EXPECT_EQ(take_all(MiB).size(), 2);
}

TEST(Text, KeepsWhatIsHarmless) {
    for (const char* text :
         {"", "nqn.2026-12.io.example:a b", "gr\xc3\xbc\xc3\x9f", "\xe2\x82\xac", "\xf0\x9f\x92\xbe"}) {
        EXPECT_EQ(printable(text), text);
    }
}

TEST(Text, EscapesWhatSteersADisplayOrIsNotUtf8) {
    EXPECT_EQ(printable(std::string_view("a\0\n\x1b\x7f", 5)), R"(a\x00\x0a\x1b\x7f)");
    EXPECT_EQ(printable("\xc2\x9b"), R"(\xc2\x9b)");  // a control sequence's start
    EXPECT_EQ(printable(std::string{'\xe2', '\x80', '\xae'}), R"(\xe2\x80\xae)");  // right-to-left override
    EXPECT_EQ(printable("\xc0\xaf"), R"(\xc0\xaf)");                               // overlong
    EXPECT_EQ(printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");                       // a surrogate
    EXPECT_EQ(printable("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");               // beyond Unicode
    EXPECT_EQ(printable("\xe2\x82"), R"(\xe2\x82)");                               // cut short
}

TEST(Text, CannotBreakOutOfItsQuotes) {
    EXPECT_EQ(quote("a\" b\\"), R"("a\" b\\")");
    EXPECT_NE(quote("\n"), quote("\\x0a"));
}

TEST(Text, GivesSizesInBinaryUnits) {
    EXPECT_EQ(format_bytes(0), "0 B");
    EXPECT_EQ(format_bytes(1023), "1023 B");
    EXPECT_EQ(format_bytes(4096), "4 KiB");
    EXPECT_EQ(format_bytes(GiB + GiB / 2), "1.5 GiB");
    EXPECT_EQ(format_bytes(UINT64_MAX), "16.0 EiB");
}

TEST(Uuids, Version4ChangesOnlyTheVersionAndTheVariant) {
    Uuid ones{};
    ones.fill(0xff);
    EXPECT_EQ(uuid_text(version_4_uuid(ones)), "ffffffff-ffff-4fff-bfff-ffffffffffff");
    EXPECT_EQ(uuid_nqn(version_4_uuid({1, 2})),
              "nqn.2014-08.org.nvmexpress:uuid:01020000-0000-4000-8000-000000000000");
}

struct LogTest : testing::Test {
    LogTest() {
        log::set_sink([this](log::Level, std::string_view line) { lines.emplace_back(line); });
    }
    ~LogTest() override { log::set_sink({}); }

    using Lines = std::vector<std::string>;
    Lines lines;
};

TEST_F(LogTest, WritesOnePrintableLineAtOrAboveItsLevel) {
    log::debug("hidden");
    log::info("from {}", "a\nb {}");
    EXPECT_EQ(lines, Lines{R"(from a\x0ab {})"});
}

TEST_F(LogTest, ARateLimitAllowsABurstAndCountsTheRest) {
    const Time start(1h);
    log::RateLimit limit(2, 10s);
    std::string allowed;
    for (const auto at : {0s, 1s, 2s, 9s, 9s, 10s, 11s, 25s}) allowed += limit.allows(start + at) ? 'y' : 'n';
    EXPECT_EQ(allowed, "yynnnyyy");
    EXPECT_EQ(lines, Lines{"3 messages like the next were left out"});
}

TEST(BufferPool, DoesNotShrinkToASizeThatItsLoadOutgrowsAtOnce) {
    const Mapping memory(8 * MiB, -1);
    BufferPool pool(64 * MiB);
    pool.add_region(memory.bytes().first(2 * MiB), 0);
    pool.add_region(memory.bytes().subspan(2 * MiB), 1);
    const auto take_and_give_back = [&](size_t count) {
        std::vector<Buffer*> taken(count);
        for (Buffer*& buffer : taken) ASSERT_TRUE(buffer = pool.take(page_bytes));
        for (Buffer* buffer : taken) pool.give_back(*buffer);
    };
    for (int period = 0; period < 3; ++period) {
        ASSERT_NO_FATAL_FAILURE(take_and_give_back(300));
        pool.shrink();
    }
    EXPECT_EQ(pool.regions(), 2U);
    take_and_give_back(200);
    pool.shrink();
    EXPECT_EQ(pool.regions(), 1U);
}

TEST(Fifo, MovesItsFrontToAnother) {
    struct Element {
        char name;
        Element* next = nullptr;
    };
    std::array<Element, 4> elements{{{'a'}, {'b'}, {'c'}, {'d'}}};
    Fifo<Element> from;
    Fifo<Element> to;
    for (Element& element : std::span(elements).first(3)) from.push(element);
    from.move_front(elements[1], to);
    EXPECT_EQ(from.first(), &elements[2]);
    from.move_front(elements[2], to);
    EXPECT_TRUE(from.empty());
    from.push(elements[3]);
    from.move_front(elements[3], to);
    std::string names;
    to.consume([&](const Element& element) { names += element.name; });
    EXPECT_EQ(names, "abcd");
}

}  // namespace
}  // namespace nvmeofd
