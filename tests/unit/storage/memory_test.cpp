#include <fcntl.h>
#include <fmt/format.h>

#include "tests/unit/storage/rig.hpp"

namespace nvmeofd::storage {
namespace {

TEST(RamDisk, ItsDescriptorCarriesTheContentsToTheNextOpen) {
    Rig rig;
    const FileDescriptor memory = create_ram(std::string(300, 'n'));
    {
        const OpenedDisk first = open_ram(memory, MiB);
        EXPECT_TRUE(first.created);
        ASSERT_EQ(rig.write(*first.disk->attach(rig.engine), 512, 512, 'a'), Outcome::done);
    }
    const OpenedDisk second = open_ram(memory, 2 * MiB);
    EXPECT_FALSE(second.created);
    EXPECT_EQ(second.geometry.size, 2 * MiB);
    EXPECT_EQ(rig.read(*second.disk->attach(rig.engine), 0, 2048), "0*512 a*512 0*1024");
    EXPECT_EQ(open_ram(memory, MiB).geometry.size, 2 * MiB);
    EXPECT_NE(ftruncate(memory.get(), MiB), 0);
}

TEST(RamDisk, ReadingTakesNoMemory) {
    Rig rig;
    const FileDescriptor memory = create_ram("test");
    const OpenedDisk opened = open_ram(memory, test_disk_bytes);
    EXPECT_EQ(rig.read(*opened.disk->attach(rig.engine), 0, MiB), "0*1048576");
    EXPECT_EQ(allocated_bytes(fmt::format("/proc/self/fd/{}", memory.get())), 0);
}

TEST(RamDisk, RefusesWhatCannotFitAndDescriptorsThatCouldShrink) {
    EXPECT_TRUE(refuses([] { open_ram(create_ram("test"), uint64_t{1} << 60); }, ENOMEM, "cannot fit"));
    const ScratchFolder folder("/dev/shm");
    const FileDescriptor plain(open((folder / "plain").c_str(), O_CREAT | O_RDWR, 0600));
    EXPECT_TRUE(refuses([&] { open_ram(plain, MiB); }, EINVAL, "not sealed"));
}

TEST(NullDisk, ForgetsWritesAndLeavesAReadersBufferAlone) {
    Rig rig;
    const OpenedDisk opened = open_null(GiB);
    const auto channel = opened.disk->attach(rig.engine);
    EXPECT_EQ(rig.write(*channel, 0, 4 * KiB, 'a', true), Outcome::done);
    EXPECT_EQ(rig.run(*channel, rig.transfer(Operation::read, 0, 4 * KiB)), Outcome::zeroes);
    EXPECT_EQ(rig.memory.data()[0], std::byte{'a'});
    for (const Operation operation :
         {Operation::flush, Operation::discard, Operation::write_zeroes, Operation::copy}) {
        EXPECT_EQ(rig.run(*channel, {.operation = operation, .length = 4 * KiB}), Outcome::done);
    }
    opened.disk->grow(2 * GiB);
    opened.disk->grow(MiB);
    EXPECT_EQ(opened.disk->measure().size, 2 * GiB);
}

}  // namespace
}  // namespace nvmeofd::storage
