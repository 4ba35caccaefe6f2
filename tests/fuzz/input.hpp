#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace nvmeofd::fuzz {

/// Takes a fuzzer's input apart from the front. Past its end everything is zero, so any bytes mean
/// something. seeds.py writes what this reads.
class Input {
public:
    Input(const uint8_t* data, size_t size) : rest_(std::as_bytes(std::span(data, size))) {}

    bool empty() const { return rest_.empty(); }

    template <class T = uint8_t>
    T take() {
        T value{};
        const auto room = std::as_writable_bytes(std::span(&value, 1));
        std::ranges::fill(room, std::byte{});
        std::ranges::copy(take_bytes(sizeof value), room.begin());
        return value;
    }

    /// A length of one byte, and as many bytes.
    std::span<const std::byte> take_string() { return take_bytes(take()); }

    /// A count, and as many strings, each after its 16-bit offset in `data`. That is how a short input
    /// reaches the few fields that matter in a page.
    void patch(std::span<std::byte> data) {
        for (unsigned left = take() % 16; left > 0; --left) {
            const std::span<std::byte> room = data.subspan(std::min<size_t>(take<uint16_t>(), data.size()));
            const std::span<const std::byte> bytes = take_string();
            std::copy_n(bytes.begin(), std::min(bytes.size(), room.size()), room.begin());
        }
    }

private:
    std::span<const std::byte> take_bytes(size_t count) {
        const std::span<const std::byte> taken = rest_.first(std::min(count, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return taken;
    }

    std::span<const std::byte> rest_;
};

}  // namespace nvmeofd::fuzz
