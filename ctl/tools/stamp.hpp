#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

/// Data that can be checked without a copy of it. Each 512-byte sector holds a mark, its own byte
/// offset and the tag of the write, then words that follow from those.
namespace nvmeofd::tools {

void stamp(std::span<std::byte> data, uint64_t offset, uint64_t tag);

struct StampCheck {
    uint64_t good_bytes = 0;
    std::optional<std::string> fault;  ///< the first
};

/// Without a `tag`, any tag will do, and sectors that lack the mark are passed over.
StampCheck check_stamps(std::span<const std::byte> data, uint64_t offset, std::optional<uint64_t> tag);

}  // namespace nvmeofd::tools
