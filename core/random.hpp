#pragma once

#include <cstddef>
#include <span>

namespace nvmeofd {

/// Random bytes, good enough for keys and identities. Any thread may call it.
class Random {
public:
    virtual ~Random() = default;
    virtual void fill(std::span<std::byte> bytes) = 0;

    template <class T>
    T make() {
        T value{};
        fill(std::as_writable_bytes(std::span(&value, 1)));
        return value;
    }
};

class SystemRandom final : public Random {
public:
    void fill(std::span<std::byte> bytes) override;
};

}  // namespace nvmeofd
