// The user-space driver, on a model of an SSD. The lab's suite "userspace" runs it on QEMU's.
#include <fmt/format.h>

#include "core/storage/fingerprint.hpp"
#include "core/storage/nvme/driver.hpp"
#include "tests/unit/storage/model_ssd.hpp"
#include "tests/unit/storage/rig.hpp"

namespace nvmeofd::storage {
namespace {

class NvmeDriver : public testing::Test {
protected:
    using Traits = ModelSsd::Traits;
    using Faults = ModelSsd::Faults;

    static constexpr uint8_t write_opcode = 0x01;
    static constexpr uint8_t zeroes_opcode = 0x08;
    static constexpr uint8_t discard_opcode = 0x09;
    static constexpr uint8_t get_log_page_opcode = 0x02;
    static constexpr uint8_t delete_completion_queue_opcode = 0x04;

    OpenedDisk open(nvme::Driver::Request request = {}) {
        request.address = "0000:5e:00.0";
        return driver.open(request);
    }

    void serve(const nvme::Driver::Request& request = {}) {
        opened = open(request);
        channel = opened.disk->attach(rig.engine);
    }

    void close() {
        channel.reset();
        opened = {};
    }

    template <class Condition>
    void await(Condition reached) {
        for (int round = 0; round < 600 && !reached(); ++round) rig.settle();
        ASSERT_TRUE(reached());
    }

    /// The rig's memory is mapped in the background.
    void await_mapping() {
        await([&] {
            const unsigned before = ssd.counts().copied;
            rig.read(*channel, 0, 4 * KiB);
            return ssd.counts().copied == before;
        });
    }

    Outcome run(Operation operation, uint64_t offset = 0, uint64_t length = 0) {
        return rig.run(*channel, {.operation = operation, .offset = offset, .length = length});
    }

    ModelSsd ssd;
    Rig rig;
    nvme::Driver driver{rig.threads,
                        [this](const std::string&) { return ssd.open(); },
                        {.check = std::chrono::milliseconds(5),
                         .health = std::chrono::milliseconds(5),
                         .command = std::chrono::milliseconds(250)}};
    OpenedDisk opened;
    std::unique_ptr<Channel> channel;
};

TEST_F(NvmeDriver, CutsTransfersAtTheLimitWithAndWithoutCopying) {
    for (const bool copying : {false, true}) {
        ssd.change([&](Traits&, Faults& faults) { faults.cannot_map = copying; });
        serve();
        if (!copying) await_mapping();
        const unsigned copied = ssd.counts().copied;
        for (const uint64_t length :
             {uint64_t{512}, 4 * KiB, 8 * KiB, 8 * KiB + 512, 16 * KiB + 512, MiB - KiB}) {
            ASSERT_EQ(run(Operation::write_zeroes, 0, MiB), Outcome::done);
            ASSERT_EQ(rig.write(*channel, 512, length, 'a'), Outcome::done);
            EXPECT_EQ(rig.read(*channel, 0, MiB), fmt::format("0*512 a*{} 0*{}", length, MiB - length - 512));
        }
        EXPECT_EQ(ssd.counts().copied != copied, copying);
        close();
    }
}

TEST_F(NvmeDriver, KeepsEachPageInItsPlace) {
    ssd.change([](Traits& traits, Faults&) { traits.transfer_exponent = 7, traits.block_shift = 12; });
    serve();
    await_mapping();
    EXPECT_EQ(opened.geometry.smallest_block, 4096);
    const auto fill_of = [](size_t page) { return static_cast<char>(page % 127 + 1); };
    for (size_t page = 0; page < MiB / page_bytes; ++page)
        std::memset(rig.memory.data() + page * page_bytes, fill_of(page), page_bytes);
    Io io = rig.transfer(Operation::write, 0, MiB);
    io.durable = true;
    ASSERT_EQ(rig.run(*channel, io), Outcome::done);
    for (size_t page = 0; page < MiB / page_bytes; ++page)
        ASSERT_EQ(ssd.stable_byte(page * page_bytes), fill_of(page));
}

TEST_F(NvmeDriver, FlushFuaSyncAndClosingReachTheMedia) {
    serve();
    rig.write(*channel, 0, 512, 'a');
    EXPECT_EQ(ssd.stable_byte(0), 0);
    EXPECT_EQ(run(Operation::flush), Outcome::done);
    EXPECT_EQ(ssd.stable_byte(0), 'a');
    rig.write(*channel, 0, 64 * KiB, 'b', /*durable=*/true);
    EXPECT_EQ(ssd.stable_byte(63 * KiB), 'b');
    rig.write(*channel, 0, 512, 'c');
    opened.disk->sync();
    EXPECT_EQ(ssd.stable_byte(0), 'c');
    rig.write(*channel, 0, 512, 'd');
    close();
    EXPECT_EQ(ssd.stable_byte(0), 'd');
    EXPECT_EQ(ssd.counts().shutdowns, 1);
}

TEST_F(NvmeDriver, PassesOnDiscardAndZeroesOrDoesWithout) {
    for (const bool has_them : {false, true}) {
        ssd.change([&](Traits& traits, Faults&) { traits.has_discard_and_zeroes = has_them; });
        serve();
        rig.write(*channel, 0, 256 * KiB, 'a');
        EXPECT_EQ(run(Operation::write_zeroes, 512, 128 * KiB), Outcome::done);
        EXPECT_EQ(rig.read(*channel, 0, 129 * KiB), "a*512 0*131072 a*512");
        EXPECT_EQ(run(Operation::discard, 192 * KiB, 64 * KiB), Outcome::done);
        EXPECT_EQ(rig.read(*channel, 192 * KiB, 64 * KiB), has_them ? "0*65536" : "a*65536");
        EXPECT_EQ(ssd.counts().commands[zeroes_opcode] != 0, has_them);
        EXPECT_EQ(ssd.counts().commands[discard_opcode] != 0, has_them);
        close();
    }
}

TEST_F(NvmeDriver, AvoidsWriteZeroesWhereLinuxDoes) {
    ssd.change([](Traits& traits, Faults&) { traits.id = {0x144d, 0xa809}; });
    serve();
    EXPECT_EQ(run(Operation::write_zeroes, 0, 4 * KiB), Outcome::done);
    EXPECT_EQ(ssd.counts().commands, (std::map<uint8_t, unsigned>{{write_opcode, 1}}));
}

TEST_F(NvmeDriver, RingsOnceATurnAndQueuesWhatDoesNotFit) {
    serve();
    await_mapping();
    std::vector<Io> ios(150, rig.transfer(Operation::read, 0, 4 * KiB));
    const ModelSsd::Counts before = ssd.counts();
    for (Io& io : ios) channel->submit(io);
    for (const Io* io : rig.await(ios.size())) ASSERT_EQ(io->outcome, Outcome::done);
    EXPECT_EQ(ssd.counts().doorbells - before.doorbells, 10) << "the queue takes 15 at a time";
    EXPECT_LT(ssd.counts().interrupts - before.interrupts, ios.size()) << "a busy poller masks its vector";
}

TEST_F(NvmeDriver, SharesQueuesAmongMorePollersThanItHas) {
    ssd.change([](Traits& traits, Faults&) { traits.queues = 2; });
    opened = open({.pollers = 5});
    EXPECT_EQ(ssd.counts().queues, 2);
    std::vector<std::jthread> pollers;
    for (unsigned index = 0; index < 5; ++index) {
        pollers.emplace_back([this, index] {
            Rig own;
            const auto way = opened.disk->attach(own.engine);
            for (unsigned round = 0; round < 200; ++round) {
                const auto fill = static_cast<char>('a' + (index + round) % 26);
                ASSERT_EQ(own.write(*way, index * (64 * KiB), 20 * KiB, fill), Outcome::done);
                ASSERT_EQ(own.read(*way, index * (64 * KiB), 20 * KiB), fmt::format("{}*20480", fill));
            }
        });
    }
}

TEST_F(NvmeDriver, ServesTwoNamespacesOfOneSsd) {
    serve();
    const OpenedDisk second = open({.nsid = 2, .options = {.read_only = true}});
    const auto way = second.disk->attach(rig.engine);
    rig.write(*channel, 0, 512, 'a');
    EXPECT_EQ(rig.read(*way, 0, 512), "0*512");
    EXPECT_EQ(rig.write(*way, 0, 512, 'b'), Outcome::read_only);
    EXPECT_NE(second.fingerprint.key, opened.fingerprint.key);
    EXPECT_EQ(ssd.counts().starts, 1);
}

TEST_F(NvmeDriver, KnowsItByItsSerialAndIdentifier) {
    const Fingerprint found = open().fingerprint;
    EXPECT_EQ(found.key, "nvme:SERIAL1:Model:1@eui.0000000000000101");
    EXPECT_TRUE(is_ssd_key(fingerprint_ssd("Model", "  SERIAL1", 1, "").key, found.key));
    EXPECT_FALSE(is_ssd_key(fingerprint_ssd("Model", "SERIAL2", 1, "eui.0000000000000101").key, found.key));
    EXPECT_FALSE(is_ssd_key(fingerprint_ssd("Model", "SERIAL1", 1, "eui.0000000000000201").key, found.key));
    EXPECT_TRUE(refuses([&] { open({.serial = "OTHER"}); }, ENODEV, R"("SERIAL1", and not "OTHER")"));
}

TEST_F(NvmeDriver, RefusesWhatItCannotServe) {
    EXPECT_TRUE(refuses([&] { open({.nsid = 3}); }, ENODEV, "no namespace 3"));
    ssd.change([](Traits& traits, Faults&) { traits.block_shift = 12; });
    EXPECT_TRUE(refuses([&] { open({.options = {.block_size = 512}}); }, EINVAL, "blocks of 4096 bytes"));
    ssd.change([](Traits& traits, Faults&) { traits.metadata_bytes = 8; });
    EXPECT_TRUE(refuses([&] { open(); }, ENOTSUP, "8 bytes of metadata"));
    EXPECT_FALSE(ssd.counts().is_open);
}

TEST_F(NvmeDriver, ReportsErrorsAndHealth) {
    serve();
    for (const auto& [status, outcome] : std::map<uint16_t, Outcome>{
             {0x281, Outcome::failed}, {0x81, Outcome::no_space}, {0x20, Outcome::read_only}}) {
        ssd.change([status = status](Traits&, Faults& faults) { faults.status = status; });
        EXPECT_EQ(rig.write(*channel, 0, 64 * KiB, 'a'), outcome);
    }
    const Health health = opened.disk->health().value_or(Health{});
    EXPECT_EQ(std::tuple(health.celsius(), +health.percent_spare, +health.percent_used),
              std::tuple(42, 97, 3));
    ssd.change([](Traits& traits, Faults&) { traits.critical_warning = 4; });
    await([&] { return opened.disk->health().value_or(Health{}).critical_warning == 4; });
}

TEST_F(NvmeDriver, RetriesOnlyWhatMayPass) {
    serve();
    for (const auto& [status, tries] :
         std::map<uint16_t, unsigned>{{0x82, 6}, {0x06, 6}, {0x4006, 1}, {0x280, 1}}) {
        const unsigned before = ssd.counts().commands[write_opcode];
        ssd.change([status = status](Traits&, Faults& faults) { faults.status = status; });
        EXPECT_NE(rig.write(*channel, 0, 512, 'a'), Outcome::done);
        EXPECT_EQ(ssd.counts().commands[write_opcode] - before, tries) << status;
    }
    ssd.change([](Traits&, Faults& faults) { faults.status = 0x82, faults.fails_once = true; });
    EXPECT_EQ(run(Operation::flush), Outcome::done);
}

TEST_F(NvmeDriver, ResetsAfterATimeoutOrAFatalStatusAndSendsAgain) {
    serve();
    ssd.change([](Traits&, Faults& faults) { faults.hangs = true; });
    EXPECT_EQ(rig.write(*channel, 0, MiB, 'a'), Outcome::done);
    ssd.change([](Traits&, Faults& faults) { faults.fatal = true; });
    EXPECT_EQ(rig.read(*channel, 0, MiB), "a*1048576");
    EXPECT_EQ(ssd.counts().starts, 3);
    EXPECT_FALSE(opened.disk->flush_failed());
}

TEST_F(NvmeDriver, KeepsBuffersUntilAnSsdThatStaysHungIsClosed) {
    serve();
    const OpenedDisk other = open_null(MiB);
    const auto other_channel = other.disk->attach(rig.engine);
    ssd.change([](Traits&, Faults& faults) { faults.hangs = true, faults.reset_cures = false; });
    Io stuck = rig.transfer(Operation::read, 0, 4 * KiB, 512 * KiB);
    channel->submit(stuck);
    EXPECT_EQ(rig.write(*other_channel, 0, 512, 'a'), Outcome::done);
    EXPECT_EQ(rig.await(1).front()->outcome, Outcome::gone);
    EXPECT_FALSE(ssd.counts().is_open);
    EXPECT_TRUE(refuses([&] { opened.disk->measure(); }, ENOENT, "although it was reset"));
    EXPECT_TRUE(refuses([&] { opened.disk->sync(); }, EIO, "recent writes may be lost"));

    close();
    ssd.change([](Traits&, Faults& faults) { faults = {}; });
    serve();
    EXPECT_EQ(rig.read(*channel, 0, 512), "0*512");
}

TEST_F(NvmeDriver, SendsNothingAgainToAnotherSsd) {
    serve();
    ssd.change([](Traits& traits, Faults& faults) { faults.hangs = true, traits.eui64 = 2; });
    EXPECT_EQ(rig.write(*channel, 0, 512, 'a'), Outcome::gone);
    EXPECT_EQ(ssd.counts().commands[write_opcode], 1);
}

TEST_F(NvmeDriver, FailsFlushesAfterThePowerWasLost) {
    serve();
    rig.write(*channel, 0, 512, 'a');
    ssd.lose_power();
    EXPECT_EQ(rig.read(*channel, 0, 512), "0*512");
    EXPECT_TRUE(opened.disk->flush_failed());
    EXPECT_EQ(run(Operation::flush), Outcome::failed);
}

TEST_F(NvmeDriver, FailsFlushesIfItWillNotSayWhetherThePowerWasLost) {
    serve();
    rig.write(*channel, 0, 512, 'a');
    ssd.change([](Traits&, Faults& faults) { faults.refused_admin_opcode = get_log_page_opcode; });
    ssd.lose_power();
    EXPECT_EQ(rig.read(*channel, 0, 512), "0*512");
    EXPECT_EQ(run(Operation::flush), Outcome::failed);
}

TEST_F(NvmeDriver, ShutsDownEvenIfAQueueCannotBeDeleted) {
    serve();
    rig.write(*channel, 0, 512, 'a');
    ssd.change([](Traits&, Faults& faults) { faults.refused_admin_opcode = delete_completion_queue_opcode; });
    close();
    EXPECT_EQ(ssd.stable_byte(0), 'a');
}

TEST_F(NvmeDriver, ShutsDownForAnOrderlyRemovalOnly) {
    for (const bool orderly : {true, false}) {
        ssd.change([](Traits&, Faults& faults) { faults = {}; });
        serve();
        rig.write(*channel, 0, 512, orderly ? 'a' : 'b');
        ssd.change([&](Traits&, Faults& faults) { (orderly ? faults.being_removed : faults.absent) = true; });
        await([&] { return !ssd.counts().is_open; });
        EXPECT_EQ(rig.write(*channel, 0, 512, 'c'), Outcome::gone);
        EXPECT_EQ(run(Operation::flush) == Outcome::done, orderly);
        EXPECT_EQ(ssd.stable_byte(0), 'a');
        close();
    }
}

TEST_F(NvmeDriver, UnmapsMemoryThatIsNoLongerRegistered) {
    serve();
    await_mapping();
    const size_t before = ssd.counts().mappings;
    rig.engine.unregister_memory(std::exchange(rig.key, unregistered_memory));
    await([&] { return ssd.counts().mappings == before - 1; });
    EXPECT_EQ(rig.read(*channel, 0, 512), "0*512");
}

}  // namespace
}  // namespace nvmeofd::storage
