#include "ctl/tools/stamp.hpp"

#include <fmt/format.h>

#include <array>
#include <cstring>

namespace nvmeofd::tools {
namespace {

using Sector = std::array<uint64_t, 64>;
enum SectorWord { mark_word, offset_word, tag_word, first_filler_word };

constexpr uint64_t sector_mark = 0x3166'7265'7066'6f6e;  // "nofperf1": the last byte is the version

Sector make_sector(uint64_t offset, uint64_t tag) {
    Sector sector{sector_mark, offset, tag};
    const uint64_t seed = (offset + 1) * 0x9e37'79b9'7f4a'7c15 ^ tag;
    for (size_t word = first_filler_word; word < sector.size(); ++word) {
        const uint64_t mixed = (seed + word) * 0xd6e8'feb8'6659'fd93;
        sector[word] = mixed ^ mixed >> 32;
    }
    return sector;
}

std::optional<std::string> find_fault(const Sector& found, uint64_t offset, uint64_t tag) {
    if (found == make_sector(offset, tag)) return std::nullopt;
    if (found[mark_word] != sector_mark) return "does not hold what was written";
    if (found != make_sector(found[offset_word], found[tag_word])) return "is corrupt";
    if (found[offset_word] != offset)
        return fmt::format("holds what was written to byte {}", found[offset_word]);
    return "holds the data of another write";
}

}  // namespace

void stamp(std::span<std::byte> data, uint64_t offset, uint64_t tag) {
    for (size_t at = 0; at + sizeof(Sector) <= data.size(); at += sizeof(Sector)) {
        std::memcpy(&data[at], make_sector(offset + at, tag).data(), sizeof(Sector));
    }
}

StampCheck check_stamps(std::span<const std::byte> data, uint64_t offset, std::optional<uint64_t> tag) {
    StampCheck check;
    for (size_t at = 0; at + sizeof(Sector) <= data.size(); at += sizeof(Sector)) {
        Sector found;
        std::memcpy(found.data(), &data[at], sizeof found);
        if (!tag && found[mark_word] != sector_mark) continue;
        if (const auto fault = find_fault(found, offset + at, tag.value_or(found[tag_word]))) {
            check.fault = fmt::format("the sector at byte {} {}", offset + at, *fault);
            break;
        }
        check.good_bytes += sizeof(Sector);
    }
    return check;
}

}  // namespace nvmeofd::tools
