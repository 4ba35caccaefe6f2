#include "nvmf/target/admin/events.hpp"

#include <algorithm>

#include "nvmf/target/command_task.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

namespace nvmeofd::target {
namespace {

constexpr uint32_t discovery_changes = 1U << 31;
constexpr size_t kept_notifications = 255;

/// The time that a host gets to remove its block device after it has seen that the namespace is gone.
constexpr std::chrono::seconds time_to_remove_device{2};

}  // namespace

Events::Events(Queue& queue)
    : queue_(queue),
      events_{{
          {NVME_LOG_LID_CHANGED_NS, NVME_AER_NOTICE, NVME_AER_NOTICE_NS_CHANGED, NVME_CTRL_OAES_NA},
          {NVME_LOG_LID_ANA, NVME_AER_NOTICE, NVME_AER_NOTICE_ANA, NVME_CTRL_OAES_ANA},
          {NVME_LOG_LID_DISCOVER, NVME_AER_NOTICE, NVME_AER_NOTICE_DISC_CHANGED, discovery_changes},
          {NVME_LOG_LID_RESERVATION, NVME_AER_CSS, 0, 0},
      }},
      tombstone_timer_(queue.poll_group().poller(), [this] {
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
    configuration_ = configuration;
    deliver();
}

void Events::reset() {
    while (!requests_.empty()) {
        Request& request = pop_first(requests_);
        request.unanswered = true;
        finish(request, status::aborted_with_queue);
    }
    for (Event& event : events_) event.pending = event.masked = false;
    configuration_ = 0;
    changed_.clear();
    notifications_.clear();
    reservation_masks.clear();
}

void Events::take_request(Request& request) {
    if (requests_.size() == limits::event_requests) return finish(request, status::event_request_limit);
    requests_.push_back(request);
    deliver();
}

Events::Event* Events::find(uint8_t log_page) {
    auto* const found = std::ranges::find(events_, log_page, &Event::log_page);
    return found == events_.end() ? nullptr : found;
}

void Events::raise(uint8_t log_page) {
    find(log_page)->pending = true;
    deliver();
}

void Events::deliver() {
    for (Event& event : events_) {
        const bool enabled = (configuration_ & event.enabled_by) == event.enabled_by;
        if (!event.pending || event.masked || !enabled || requests_.empty()) continue;
        event.pending = false;
        event.masked = true;
        Request& request = pop_first(requests_);
        request.completion.result = event.type | event.information << 8 | event.log_page << 16;
        finish(request, status::success);
    }
}

void Events::acknowledge(uint8_t log_page, bool read_from_start) {
    Event* const event = find(log_page);
    if (!event) return;
    event->masked = false;

    // An event raised between two partial reads of a long log stays pending.
    if (read_from_start) event->pending = log_page == NVME_LOG_LID_RESERVATION && !notifications_.empty();
    deliver();
}

void Events::look_for_changes() {
    if (queue_.controller()->ended) return;
    queue_.subsystem()->is_discovery() ? look_at_discovery_log() : look_at_namespaces();
}

void Events::look_at_discovery_log() {
    const DiscoveryLog& source = queue_.poll_group().target().discovery_log();
    const QueueOrigin& origin = queue_.origin();
    if (source.refresh(discovery_, queue_.controller()->host.nqn, origin.port, origin.local_address))
        raise(NVME_LOG_LID_DISCOVER);
}

void Events::look_at_namespaces() {
    std::map<uint32_t, Seen> seen;
    std::map<uint32_t, Group> groups;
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
            changed_.insert(nsid);
            any = true;
        }
    };
    note_missing(seen, seen_);
    note_missing(seen_, seen);
    seen_.swap(seen);
    if (any) raise(NVME_LOG_LID_CHANGED_NS);

    if (groups == groups_) return;
    groups_.swap(groups);
    ++ana_changes_;
    raise(NVME_LOG_LID_ANA);
}

void Events::reported_absent(uint32_t first_nsid, uint32_t last_nsid) {
    if (queue_.subsystem()->mark_tombstones_seen(*queue_.controller(), first_nsid, last_nsid)) {
        tombstone_timer_.start(time_to_remove_device);
    }
}

void Events::note_reservation(uint32_t nsid, uint8_t type) {
    const auto mask = reservation_masks.find(nsid);
    if (mask != reservation_masks.end() && (mask->second >> type & 1)) return;
    ++notification_count_;  // a gap in the count tells the host of those that did not fit
    if (notifications_.size() < kept_notifications) notifications_.push_back({.rnlpt = type, .nsid = nsid});
    notifications_.back().lpc = notification_count_;
    raise(NVME_LOG_LID_RESERVATION);
}

std::vector<std::byte> Events::take_reservation_notification() {
    nvme_resv_notification_log page{};
    if (!notifications_.empty()) {
        page = notifications_.front();
        notifications_.pop_front();
        page.nalp = notifications_.size();
    }
    return bytes_of(page);
}

std::vector<std::byte> Events::take_changed_namespaces() {
    nvme_ns_list list{};
    if (changed_.size() > std::size(list.ns)) changed_ = {NVME_NSID_ALL};
    std::ranges::copy(std::exchange(changed_, {}), list.ns);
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

    std::vector<std::byte> log = bytes_of(Header{ana_changes_, groups_.size()});
    for (const auto& [id, group] : groups_) {
        const auto nsids = std::span(group.nsids).first(groups_only ? 0 : group.nsids.size());
        append(log, Descriptor{id, static_cast<uint32_t>(nsids.size()), ana_changes_, group.state, {}});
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
