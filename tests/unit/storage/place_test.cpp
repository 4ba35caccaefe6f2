#include "core/storage/place.hpp"

#include "tests/unit/storage/rig.hpp"

namespace nvmeofd::storage {
namespace {

// These name a folder that does not exist, so that nothing is made in this machine's /dev if they fail.
TEST(Place, NoFileIsCreatedUnderDevByAnyName) {
    const ScratchFolder folder;
    std::filesystem::create_symlink("/dev", folder / "link");
    for (const std::string& path : {std::string("/dev/absent-group/new"), folder / "link/absent-group/new",
                                    std::string("/dev/shm/../absent-group/new")}) {
        EXPECT_TRUE(refuses([&] { create_test_file(path); }, EINVAL, "no file is created under /dev"))
            << path;
        EXPECT_TRUE(refuses([&] { open_file(path); }, ENOENT, "is not there")) << path;
    }
    EXPECT_TRUE(is_under_dev("/dev/new"));
    EXPECT_FALSE(is_under_dev("/devices/new"));
    EXPECT_FALSE(is_under_dev(folder / "new"));
}

TEST(Place, AFileInSharedMemoryIsAllowedAndKnownForWhatItIs) {
    const ScratchFolder folder("/dev/shm");
    EXPECT_TRUE(is_in_memory(folder / "absent/disk"));
    EXPECT_TRUE(create_test_file(folder / "disk").created);
    EXPECT_TRUE(is_in_memory(folder / "disk"));

    std::filesystem::create_symlink("/proc/self/exe", folder / "link");
    EXPECT_EQ(is_in_memory(folder / "link"), is_in_memory("/proc/self/exe"));
    EXPECT_FALSE(is_in_memory("/proc/absent"));
}

}  // namespace
}  // namespace nvmeofd::storage
