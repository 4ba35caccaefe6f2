#pragma once

#include <cstdint>
#include <iterator>

namespace nvmeofd::sim {

/// Seeded choices that come out the same with every compiler and library, which those of <random>
/// do not. It is SplitMix64.
class Dice {
public:
    explicit Dice(uint64_t seed) : state_(seed) {}

    static uint64_t scramble(uint64_t value) {
        value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
        value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
        return value ^ (value >> 31);
    }

    uint64_t next() { return scramble(state_ += 0x9e3779b97f4a7c15); }
    uint64_t below(uint64_t bound) { return next() % bound; }
    uint64_t between(uint64_t least, uint64_t most) { return least + below(most - least + 1); }
    bool one_in(uint64_t count) { return below(count) == 0; }

    template <class Range>
    auto& pick(Range& range) {
        return *std::next(std::begin(range), below(std::size(range)));
    }

    template <class T>
    T any_of(std::initializer_list<T> choices) {
        return pick(choices);
    }

private:
    uint64_t state_;
};

/// A running hash of what happened, and in which order.
class Fingerprint {
public:
    void add(uint64_t value) { hash_ = Dice::scramble(hash_ + value + 1); }
    uint64_t value() const { return hash_; }

private:
    uint64_t hash_ = 0;
};

}  // namespace nvmeofd::sim
