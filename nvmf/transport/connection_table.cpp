#include "nvmf/transport/connection_table.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace nvmeofd::transport {
namespace {

/// A host's connect and disconnect are logged once, for its admin queue. Discovery is too frequent to log.
bool is_logged(const ConnectionInfo& connection) {
    return connection.queue_id == 0 && !connection.host.empty() &&
           connection.subsystem != spec::discovery_nqn;
}

bool is_failure(target::CloseCode reason) {
    using enum target::CloseCode;
    return reason == keep_alive_expired || reason == connect_timeout || reason == protocol_error ||
           reason == transport_error;
}

std::string who(const ConnectionInfo& connection) {
    if (connection.host.empty()) return fmt::format("a connection from {}", connection.peer);
    return fmt::format("host {} at {}, controller {} of {}", quote(connection.host), connection.peer,
                       connection.controller_id, quote(connection.subsystem));
}

}  // namespace

ConnectionTable::Entry::Entry(ConnectionTable& table, const Address& peer, ConnectionInfo info)
    : table_(table), info_(std::move(info)), pending_from_(peer.ip()) {
    info_.id = ++table_.last_id_;
    info_.peer = peer.to_string();
    info_.since = table_.listener_.now();
    table_.entries_[info_.id] = this;
    ++table_.pending_[*pending_from_];
    if (info_.poller) ++table_.io_pollers_[*info_.poller].connections;
}

ConnectionTable::Entry::~Entry() {
    table_.entries_.erase(info_.id);
    stop_counting_as_pending();
    if (info_.poller) --table_.io_pollers_[*info_.poller].connections;
}

void ConnectionTable::Entry::identified(const Identification& who) {
    info_.host = who.host;
    info_.subsystem = who.subsystem;
    info_.controller_id = who.controller_id;
}

void ConnectionTable::Entry::set_queue(uint16_t queue_id, uint16_t entries) {
    info_.queue_id = queue_id;
    info_.entries = entries;
    info_.poller = table_.choose_poller(queue_id, -1);
    if (info_.poller) ++table_.io_pollers_[*info_.poller].connections;
}

void ConnectionTable::Entry::set_protection(bool tls, bool header_digest, bool data_digest) {
    info_.tls = tls;
    info_.header_digest = header_digest;
    info_.data_digest = data_digest;
}

void ConnectionTable::Entry::admitted(std::string_view verb) {
    if (info_.subsystem != spec::discovery_nqn) stop_counting_as_pending();
    if (is_logged(info_) && table_.info_limit_.allows(table_.listener_.now()))
        log::info("{}: {}", who(info_), verb);
}

void ConnectionTable::Entry::stop_counting_as_pending() {
    const std::optional<std::string> address = std::exchange(pending_from_, std::nullopt);
    if (address && --table_.pending_[*address] == 0) table_.pending_.erase(*address);
}

void ConnectionTable::Entry::ended(const target::CloseReason& reason) {
    const Time now = table_.listener_.now();
    closing = true;
    ++table_.ended_by_reason_.at(static_cast<size_t>(reason.code));
    table_.ended_.push_back({info_, reason, now});
    if (table_.ended_.size() > ended_kept) table_.ended_.pop_front();

    const std::string why =
        fmt::format("{}{}{}", name_of(reason.code), reason.detail.empty() ? "" : ": ", reason.detail);
    if (is_failure(reason.code)) {
        if (table_.warning_limit_.allows(now))
            log::warning("{}: queue {} ended ({})", who(info_), info_.queue_id, why);
    } else if (is_logged(info_) && table_.info_limit_.allows(now)) {
        log::info("{}: ended ({})", who(info_), why);
    }
}

/// Anyone can open connections and send nothing, so one address may hold only half of them in that state.
std::optional<std::string> ConnectionTable::refusal_for(const Address& peer) const {
    if (is_full())
        return fmt::format("there are {} already; raise \"rdma\".\"max_connections\"", max_connections_);
    const auto pending = pending_.find(peer.ip());
    if (pending == pending_.end() || pending->second < max_connections_ / 2) return std::nullopt;
    return fmt::format("it has {} that are not connected to any subsystem", pending->second);
}

void ConnectionTable::rejected(const Address& peer, std::string_view why) {
    ++rejected_;
    if (warning_limit_.allows(listener_.now()))
        log::warning("rejected a connection from {}: {}", peer.to_string(), why);
}

std::optional<size_t> ConnectionTable::choose_poller(uint16_t queue_id, int numa_node) const {
    if (queue_id == 0) return std::nullopt;
    const auto cost = [&](const IoPoller& poller) {
        return std::pair(numa_node >= 0 && poller.memory->options().numa_node != numa_node,
                         poller.connections);
    };
    return std::ranges::min_element(io_pollers_, {}, cost) - io_pollers_.begin();
}

Report ConnectionTable::report() const {
    Report report{.recently_ended = {ended_.begin(), ended_.end()},
                  .ended_by_reason = ended_by_reason_,
                  .accepted = accepted_,
                  .rejected = rejected_};
    for (const auto& [id, entry] : entries_) {
        if (!entry->closing) report.connections.push_back(entry->info());
    }
    for (const IoPoller& poller : io_pollers_)
        report.buffers.push_back({poller.memory->allocated(), poller.memory->options().cap_bytes});
    return report;
}

}  // namespace nvmeofd::transport
