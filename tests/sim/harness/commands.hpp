#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "nvmf/spec/capsule.hpp"

namespace nvmeofd::sim {

using Bytes = std::vector<std::byte>;

template <class T>
Bytes bytes_of(const T& value) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    return {bytes.begin(), bytes.end()};
}

Bytes filled(size_t length, uint8_t value);

/// A buffer for a command to fill. It holds no zeroes, so what the command leaves out shows.
inline constexpr uint8_t untouched = 0xee;
inline Bytes room_for(size_t length) {
    return filled(length, untouched);
}

enum class Carriage { keyed, keyed_invalidate, in_capsule };

/// A command and its buffer. The SGL is made to fit, unless there is no data.
struct Order {
    spec::Command command;
    Bytes data;
    Carriage carriage = Carriage::keyed;

    /// Changes the command once its SGL is in place.
    std::function<void(spec::Command&)> spoil;
    /// Cuts the capsule short, or pads it with zeroes.
    std::optional<size_t> capsule_bytes;
};

struct Extent {
    uint64_t first = 0;
    uint32_t count = 1;

    uint64_t end() const { return first + count; }
    bool contains(uint64_t block) const { return block >= first && block < end(); }
    bool overlaps(const Extent& other) const { return first < other.end() && other.first < end(); }
};

namespace order {

Order read(uint32_t nsid, Extent blocks, uint32_t block_size = 512);
Order write(uint32_t nsid, uint64_t first, Bytes data, uint32_t block_size = 512);
Order compare(uint32_t nsid, uint64_t first, Bytes data, uint32_t block_size = 512);
Order write_zeroes(uint32_t nsid, Extent blocks);
Order verify(uint32_t nsid, Extent blocks);
Order flush(uint32_t nsid);
Order deallocate(uint32_t nsid, const std::vector<Extent>& ranges);
Order copy(uint32_t nsid, const std::vector<Extent>& sources, uint64_t destination);

/// With Force Unit Access.
Order durable(Order order);

/// Each `action` is an NVME_RESERVATION_RREGA_*, _RACQA_* or _RRELA_*, and `type` an _RTYPE_*.
Order register_key(uint32_t nsid, uint8_t action, uint64_t current_key, uint64_t new_key);
Order acquire(uint32_t nsid, uint8_t action, uint8_t type, uint64_t key, uint64_t victim_key = 0);
Order release(uint32_t nsid, uint8_t action, uint8_t type, uint64_t key);
Order report_reservations(uint32_t nsid, size_t bytes = 4096, bool extended = true);

Order identify(uint8_t structure, uint32_t nsid = 0);
Order get_log(uint8_t page, size_t bytes, uint64_t offset = 0, uint32_t nsid = 0);
Order set_feature(uint8_t feature, uint32_t value, uint32_t nsid = 0);
Order get_feature(uint8_t feature, uint32_t nsid = 0);
Order abort(uint16_t queue_id, uint16_t command_id);

}  // namespace order
}  // namespace nvmeofd::sim
