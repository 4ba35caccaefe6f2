#include "nvmf/target/admin/events.hpp"

#include <algorithm>

#include "nvmf/target/command_task.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

namespace nvmeofd::target {
namespace {

constexpr uint32_t discovery_changes = 1U << 31;
constexpr size_t kept_notifications = 255;

struct EventKind {
    uint8_t log_page;
    uint8_t type;
    uint8_t information;
    uint32_t enabled_by;  ///< bits of the configuration; 0 if always
};

constexpr std::array event_kinds{
    EventKind{NVME_LOG_LID_CHANGED_NS, NVME_AER_NOTICE, NVME_AER_NOTICE_NS_CHANGED, NVME_CTRL_OAES_NA},
    EventKind{NVME_LOG_LID_ANA, NVME_AER_NOTICE, NVME_AER_NOTICE_ANA, NVME_CTRL_OAES_ANA},
    EventKind{NVME_LOG_LID_DISCOVER, NVME_AER_NOTICE, NVME_AER_NOTICE_DISC_CHANGED, discovery_changes},
    EventKind{NVME_LOG_LID_RESERVATION, NVME_AER_CSS, 0, 0},
};

/// The time that a host gets to remove its block device after it has seen that the namespace is gone.
constexpr std::chrono::seconds time_to_remove_device{2};

}  // namespace

Events::Events(Queue& queue)
    : queue_(queue), tombstone_timer_(queue.poll_group().poller(), [this] {
          queue_.subsystem()->drop_seen_tombstones(*queue_.controller());
          look_for_changes();
      }) {
    look_for_changes();
    reset();  // the initial state raises no event
}

uint32_t Events::supported() const {
    return queue_.subsystem()->is_discovery() ? discovery_changes : NVME_CTRL_OAES_NA | NVME_CTRL_OAES_ANA;
}

void Events::configure(uint32_t configuration) {
    state_.configuration = configuration;
    deliver();
}

void Events::reset() {
    while (!requests_.empty()) {
        Request& request = pop_first(requests_);
        request.unanswered = true;
        finish(request, status::aborted_with_queue);
    }
    state_.pending.clear();
    state_.masked.clear();
    state_.configuration = 0;
    state_.changed.clear();
    state_.notifications.clear();
    state_.reservation_masks.clear();
}

void Events::resume(const EventState& state) {
    state_ = state;
    // The discovery log is not saved, so its host reads it again.
    if (queue_.subsystem()->is_discovery()) return raise(NVME_LOG_LID_DISCOVER);
    look_for_changes();
    if (queue_.subsystem()->has_seen_tombstones(*queue_.controller()))
        tombstone_timer_.start(time_to_remove_device);
}

void Events::take_request(Request& request) {
    if (requests_.size() == limits::event_requests) return finish(request, status::event_request_limit);
    requests_.push_back(request);
    deliver();
}

void Events::raise(uint8_t log_page) {
    state_.pending.insert(log_page);
    deliver();
}

void Events::deliver() {
    for (const EventKind& event : event_kinds) {
        const bool enabled = (state_.configuration & event.enabled_by) == event.enabled_by;
        if (!enabled || requests_.empty() || state_.masked.contains(event.log_page)) continue;
        if (!state_.pending.erase(event.log_page)) continue;
        state_.masked.insert(event.log_page);
        Request& request = pop_first(requests_);
        request.completion.result = event.type | event.information << 8 | event.log_page << 16;
        finish(request, status::success);
    }
}

void Events::acknowledge(uint8_t log_page, bool read_from_start) {
    state_.masked.erase(log_page);

    // An event raised between two partial reads of a long log stays pending.
    if (read_from_start) state_.pending.erase(log_page);
    if (read_from_start && log_page == NVME_LOG_LID_RESERVATION && !state_.notifications.empty())
        state_.pending.insert(log_page);
    deliver();
}

void Events::look_for_changes() {
    if (queue_.controller()->ended) return;
    queue_.subsystem()->is_discovery() ? look_at_discovery_log() : look_at_namespaces();
}

void Events::look_at_discovery_log() {
    const DiscoveryLog& source = queue_.poll_group().target().discovery_log();
    const QueueOrigin& origin = queue_.origin();
    if (source.refresh(discovery_, {queue_.controller()->host.nqn, origin.port, origin.local_address,
                                    origin.tls.has_value()}))
        raise(NVME_LOG_LID_DISCOVER);
}

void Events::look_at_namespaces() {
    std::map<uint32_t, EventState::Seen> seen;
    std::map<uint32_t, EventState::Group> groups;
    for (const NamespaceView& view : queue_.views()) {
        const NamespaceSettings& settings = view.settings();
        seen[settings.nsid] = {settings.identity, settings.block_size, settings.geometry,
                               view.write_protected, settings.reservations};
        groups[view.ana_group].state = view.ana_state;
        groups[view.ana_group].nsids.push_back(settings.nsid);
    }

    bool any = false;
    const auto note_missing = [&](const auto& these, const auto& from) {
        for (const auto& [nsid, attributes] : these) {
            const auto other = from.find(nsid);
            if (other != from.end() && other->second == attributes) continue;
            state_.changed.insert(nsid);
            any = true;
        }
    };
    note_missing(seen, state_.seen);
    note_missing(state_.seen, seen);
    state_.seen.swap(seen);
    if (any) raise(NVME_LOG_LID_CHANGED_NS);

    if (groups == state_.groups) return;
    state_.groups.swap(groups);
    ++state_.ana_changes;
    raise(NVME_LOG_LID_ANA);
}

void Events::reported_absent(uint32_t first_nsid, uint32_t last_nsid) {
    if (queue_.subsystem()->mark_tombstones_seen(*queue_.controller(), first_nsid, last_nsid)) {
        tombstone_timer_.start(time_to_remove_device);
    }
}

void Events::note_reservation(uint32_t nsid, uint8_t type) {
    const auto mask = state_.reservation_masks.find(nsid);
    if (mask != state_.reservation_masks.end() && (mask->second >> type & 1)) return;
    if (state_.notifications.size() < kept_notifications)
        state_.notifications.push_back({.nsid = nsid, .type = type});
    // A gap in the numbers tells the host of those that did not fit.
    state_.notifications.back().number = ++state_.notification_count;
    raise(NVME_LOG_LID_RESERVATION);
}

std::vector<std::byte> Events::take_reservation_notification() {
    nvme_resv_notification_log page{};
    if (!state_.notifications.empty()) {
        const EventState::Notification first = state_.notifications.front();
        state_.notifications.erase(state_.notifications.begin());
        page = {.lpc = first.number,
                .rnlpt = first.type,
                .nalp = static_cast<uint8_t>(state_.notifications.size()),
                .nsid = first.nsid};
    }
    return bytes_of(page);
}

std::vector<std::byte> Events::take_changed_namespaces() {
    nvme_ns_list list{};
    if (state_.changed.size() > std::size(list.ns)) state_.changed = {NVME_NSID_ALL};
    std::ranges::copy(std::exchange(state_.changed, {}), list.ns);
    return bytes_of(list);
}

std::vector<std::byte> Events::ana_log(bool groups_only) const {
    // libnvme's structures end in flexible arrays, which C++ cannot hold by value.
    struct Header {
        uint64_t changes;
        uint64_t groups;
    };
    struct Descriptor {
        uint32_t group;
        uint32_t nsids;
        uint64_t changes;
        AnaState state;
        std::array<uint8_t, 15> reserved;
    };
    static_assert(sizeof(Header) == sizeof(nvme_ana_log) &&
                  sizeof(Descriptor) == sizeof(nvme_ana_group_desc));

    std::vector<std::byte> log = bytes_of(Header{state_.ana_changes, state_.groups.size()});
    for (const auto& [id, group] : state_.groups) {
        const auto nsids = std::span(group.nsids).first(groups_only ? 0 : group.nsids.size());
        append(log, Descriptor{id, static_cast<uint32_t>(nsids.size()), state_.ana_changes, group.state, {}});
        for (const uint32_t nsid : nsids) append(log, nsid);
    }
    log.resize(sizeof(Header) + sizeof(Descriptor) * limits::offline_ana_group + 4 * spec::max_nsid);
    return log;
}

std::vector<std::byte> Events::discovery_log(size_t first, size_t most_records) const {
    static_assert(sizeof(nvmf_discovery_log) == sizeof(nvmf_disc_log_entry));
    std::vector<std::byte> log;
    if (first == 0) {
        log = bytes_of(std::array<uint64_t, 2>{discovery_.generation, discovery_.entries.size()});
        log.resize(sizeof(nvmf_discovery_log));
    }
    const size_t end = std::min(first + most_records, discovery_records());
    for (size_t record = std::max<size_t>(first, 1); record < end; ++record) {
        append(log, discovery_.entries[record - 1].record());
    }
    return log;
}

}  // namespace nvmeofd::target
