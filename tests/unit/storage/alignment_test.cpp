// What newer kernels say of a file's alignment for direct I/O, from a stand-in for statx().
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cstring>
#include <optional>

#include "tests/unit/storage/rig.hpp"

namespace {

struct ReportedAlignment {
    uint32_t for_writes;
    std::optional<uint32_t> for_reads;  ///< from Linux 6.14
};

thread_local std::optional<ReportedAlignment> reported_alignment;

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" int statx(int folder, const char* path, int flags, unsigned mask, struct statx* status) noexcept {
    constexpr unsigned dio_read_align = 0x20000;
    constexpr size_t dio_read_offset_align = 0xb4;
    const auto result = static_cast<int>(syscall(SYS_statx, folder, path, flags, mask, status));
    if (result != 0 || !reported_alignment || !(mask & STATX_DIOALIGN)) return result;

    status->stx_mask = (status->stx_mask | STATX_DIOALIGN) & ~dio_read_align;
    status->stx_dio_mem_align = 512;
    status->stx_dio_offset_align = reported_alignment->for_writes;
    if (reported_alignment->for_reads && (mask & dio_read_align)) {
        status->stx_mask |= dio_read_align;
        std::memcpy(reinterpret_cast<char*>(status) + dio_read_offset_align, &*reported_alignment->for_reads,
                    sizeof(uint32_t));
    }
    return 0;
}

namespace nvmeofd::storage {
namespace {

class DirectAlignment : public testing::Test {
protected:
    void SetUp() override {
        if (create_test_file(path).access != "direct")
            GTEST_SKIP() << "NOT RUN: no direct I/O in " << folder.path();
    }
    void TearDown() override { reported_alignment.reset(); }

    std::string served(uint32_t block_size) const {
        const OpenedDisk opened = open_file(path, {.block_size = block_size});
        return opened.access + " " + std::to_string(opened.geometry.smallest_block);
    }

    ScratchFolder folder;
    std::string path = folder / "disk";
};

TEST_F(DirectAlignment, AFileWithSharedExtentsKeepsSmallBlocksAndDirectIo) {
    for (const uint32_t filesystem_block : {4096, 65536}) {
        reported_alignment = {.for_writes = filesystem_block, .for_reads = 512};
        EXPECT_EQ(served(512), "direct 512");
        EXPECT_EQ(served(0), "direct 512");
    }
}

TEST_F(DirectAlignment, LargeSectorsStillNeedLargeBlocks) {
    for (const std::optional<uint32_t> for_reads : {std::optional<uint32_t>(), {0U}, {4096U}}) {
        reported_alignment = {.for_writes = 4096, .for_reads = for_reads};
        EXPECT_EQ(served(512), "buffered 512");
        EXPECT_EQ(served(0), "direct 4096");
    }
}

}  // namespace
}  // namespace nvmeofd::storage
