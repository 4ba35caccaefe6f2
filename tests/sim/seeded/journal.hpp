#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tests/sim/fabric/dice.hpp"

namespace nvmeofd::sim {

/// Orders all that hosts and disks see. No two events share one.
using Tick = uint64_t;

/// How often each kind of thing happened.
using Tally = std::map<std::string, uint64_t, std::less<>>;

/// What happened in one run.
class Journal {
public:
    explicit Journal(bool tracing) : tracing_(tracing) {}

    Tick tick() { return ++now_; }

    template <class... Args>
    void note(fmt::format_string<Args...> format, Args&&... args) {
        if (tracing_)
            fmt::print(stderr, "{:6} {}\n", now_, fmt::vformat(format, fmt::make_format_args(args...)));
    }

    template <class... Args>
    void problem(fmt::format_string<Args...> format, Args&&... args) {
        problems.push_back(fmt::vformat(format, fmt::make_format_args(args...)));
        note("PROBLEM: {}", problems.back());
    }

    void count(std::string_view what) {
        const auto known = tally.find(what);
        ++(known == tally.end() ? tally[std::string(what)] : known->second);
    }

    std::vector<std::string> problems;
    Tally tally;
    Fingerprint fingerprint;

private:
    bool tracing_;
    Tick now_ = 0;
};

}  // namespace nvmeofd::sim
