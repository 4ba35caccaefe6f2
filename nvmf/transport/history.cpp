#include "nvmf/transport/history.hpp"

#include "core/text.hpp"

namespace nvmeofd::transport {
namespace {

/// A host's coming and going is told once, by its admin queue. Discovery is too frequent to tell.
bool stands_for_host(const ConnectionInfo& connection) {
    return connection.queue_id == 0 && !connection.host.empty() &&
           connection.subsystem != spec::discovery_nqn;
}

bool is_trouble(target::EndReason reason) {
    using enum target::EndReason;
    return reason == keep_alive_expired || reason == connect_timeout || reason == protocol_error ||
           reason == transport_error;
}

std::string who(const ConnectionInfo& connection) {
    if (connection.host.empty()) return fmt::format("a connection from {}", connection.peer);
    return fmt::format("host {} at {}, controller {} of {}", quote(connection.host), connection.peer,
                       connection.controller_id, quote(connection.subsystem));
}

}  // namespace

void History::rejected(Time now, const std::string& peer, std::string_view why) {
    ++rejected_;
    if (troubles_.allows(now)) log::warning("rejected a connection from {}: {}", peer, why);
}

void History::admitted(Time now, const ConnectionInfo& connection) {
    if (stands_for_host(connection) && everyday_.allows(now)) log::info("{}: connected", who(connection));
}

void History::ended(Time now, const ConnectionInfo& connection, const target::Ending& ending) {
    ++ended_by_reason_.at(static_cast<size_t>(ending.reason));
    ended_.push_back({connection, ending, now});
    if (ended_.size() > remembered) ended_.pop_front();

    const std::string why =
        fmt::format("{}{}{}", name_of(ending.reason), ending.detail.empty() ? "" : ": ", ending.detail);
    if (is_trouble(ending.reason)) {
        if (troubles_.allows(now))
            log::warning("{}: queue {} ended ({})", who(connection), connection.queue_id, why);
    } else if (stands_for_host(connection) && everyday_.allows(now)) {
        log::info("{}: ended ({})", who(connection), why);
    }
}

void History::fill(Report& report) const {
    report.recently_ended.assign(ended_.begin(), ended_.end());
    report.ended_by_reason = ended_by_reason_;
    report.accepted = accepted_;
    report.rejected = rejected_;
}

}  // namespace nvmeofd::transport
