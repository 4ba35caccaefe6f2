#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <map>
#include <optional>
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

    void count(const char* what) {
        const auto known = tally.find(what);
        ++(known == tally.end() ? tally[what] : known->second);
    }

    std::vector<std::string> problems;
    Tally tally;
    Fingerprint fingerprint;

private:
    bool tracing_;
    Tick now_ = 0;
};

/// Something that is true of the target at times, as far as can be known from outside: a change
/// takes effect at some moment between its beginning and its end.
class Condition {
public:
    enum class Truth { no, yes, unknown };

    Tick begin_change(Journal& journal) {
        ++changes_under_way_;
        return touched_ = journal.tick();
    }

    /// Of two changes that overlap, either may have been the later. Without a result, it had no effect.
    void end_change(Journal& journal, Tick begun, std::optional<Truth> result) {
        const bool alone = --changes_under_way_ == 0 && touched_ == begun;
        if (result) truth_ = alone ? *result : Truth::unknown;
        touched_ = journal.tick();
    }

    void set(Journal& journal, bool value) {
        end_change(journal, begin_change(journal), value ? Truth::yes : Truth::no);
    }

    /// It was true for a moment.
    void flash(Journal& journal) { touched_ = journal.tick(); }

    bool certain() const { return truth_ == Truth::yes && changes_under_way_ == 0; }
    bool certain_since(Tick then) const { return certain() && touched_ < then; }
    bool possible_since(Tick then) const {
        return truth_ != Truth::no || changes_under_way_ || touched_ > then;
    }

private:
    Truth truth_ = Truth::no;
    unsigned changes_under_way_ = 0;
    Tick touched_ = 0;
};

}  // namespace nvmeofd::sim
