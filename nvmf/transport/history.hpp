#pragma once

#include <deque>

#include "core/log.hpp"
#include "nvmf/transport/reports.hpp"

namespace nvmeofd::transport {

/// What has become of connections: counted, logged and, for the latest, remembered.
class History {
public:
    void accepted() { ++accepted_; }
    void rejected(Time now, const std::string& peer, std::string_view why);
    void admitted(Time now, const ConnectionInfo& connection);
    void ended(Time now, const ConnectionInfo& connection, const target::Ending& ending);

    void fill(Report& report) const;

private:
    static constexpr size_t remembered = 256;

    uint64_t accepted_ = 0;
    uint64_t rejected_ = 0;
    std::array<uint64_t, target::end_reason_count> ended_by_reason_{};
    std::deque<EndedConnection> ended_;
    log::RateLimit everyday_{100};
    log::RateLimit troubles_;
};

}  // namespace nvmeofd::transport
