#include "config/diff.hpp"
#include "config/serialize.hpp"
#include "config/volume_name.hpp"
#include "tests/unit/config/support.hpp"

namespace nvmeofd::config {
namespace {

std::string changed_pools(std::string_view part, std::string_view replacement) {
    return replaced(sample("pools.json").text, part, replacement);
}

TEST(Pools, EachTypeIsReadWrittenAndDiffed) {
    const Config before = valid(sample("pools.json").text);
    EXPECT_EQ(valid(serialize(before, Secrets::reveal)), before);
    EXPECT_EQ(before.pools[0].namespace_of("a").path, "/dev/vg0/a");
    EXPECT_EQ(before.pools[1].namespace_of("a").path, "/srv/volumes/a.img");
    EXPECT_EQ(before.pools[2].namespace_of("a").image.text(), "rbd/a");

    const Config after =
        valid(changed_pools(R"("rbd", "pool": "rbd", "user": "nvmeofd")", R"("directory", "path": "/a")"));
    EXPECT_EQ(diff(before, after).at(0).description, "change pools");
    EXPECT_EQ(valid(changed_pools(R"("/srv/volumes")", R"("/srv/volumes/")")), before);
    EXPECT_EQ(valid(changed_pools("lvm_thin", "LVM-thin")), before);
}

TEST(Pools, MistakesAreNamed) {
    const std::vector<std::array<const char*, 3>> cases{
        {R"(, "thin_pool": "pool")", "", R"("thin_pool" is missing)"},
        {R"("thin_pool": "pool")", R"("thin_pool": "pool", "path": "/a")", R"(takes no "path")"},
        {R"("vg0")", R"("/dev/vg0")", "without a path"},
        {R"("vg0")", R"("--force")", "as `lvs` shows it"},
        {R"("/srv/volumes")", R"("volumes")", "absolute path"},
        {R"("name": "ceph")", R"("name": "files")", "already used"},
        {R"("name": "ceph")", R"("name": "a/b")", "a pool's name"},
        {R"("rbd", "pool": "rbd", "user": "nvmeofd")", R"("directory", "path": "/srv//volumes")",
         "already used"},
        {R"(["fast"])", R"(["fats"])", R"(did you mean "fast"?)"},
        {R"("nsid": 1)", R"("nsid": 2)", "has only its namespace 1"},
        {R"("volume": "files/db")", R"("volume": "files/db", "allow_any_host": true)", "open to any host"},
        {R"("listeners")", R"("gateway": {"id": 1}, "listeners")", "a gateway takes no pools"},
    };
    for (const auto& [part, replacement, message] : cases)
        EXPECT_TRUE(mentions(parse({"main.json", changed_pools(part, replacement)}).errors, message))
            << replacement;
}

TEST(Pools, AVolumeNeedsNoHostButItsPool) {
    EXPECT_TRUE(parse(sample("pools.json")).warnings.empty());
    EXPECT_TRUE(
        mentions(parse({"main.json", changed_pools("files/db", "gone/db")}).warnings, "cannot be managed"));
}

TEST(VolumeNames, ArePlain) {
    EXPECT_EQ(VolumeName::parse("a/b.c_d-1@e"), (VolumeName{"a", "b.c_d-1", "e"}));
    EXPECT_NO_THROW(VolumeName::parse(std::string(32, 'p') + '/' + std::string(63, 'v')));
    for (const std::string& text :
         std::vector<std::string>{"", "a", "a/", "/b", "a/..", "a/../b", "a/-b", "a/b c", "a/b;c", "a/$b",
                                  "a/b@", "a/b@c@d", "a/b:c", "a/\xc3\xa4", "a/DHHC-1", "a/my-nvmetlskey-1",
                                  std::string(33, 'p') + "/b", "a/" + std::string(64, 'v')})
        EXPECT_THROW(VolumeName::parse(text), Error) << text;
}

}  // namespace
}  // namespace nvmeofd::config
