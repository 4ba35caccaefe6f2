#include "nvmf/target/attachments.hpp"

#include <algorithm>
#include <set>

#include "nvmf/target/data_path.hpp"
#include "nvmf/target/subsystem.hpp"
#include "nvmf/target/target.hpp"

namespace nvmeofd::target {
namespace {

/// How the namespace is configured now; null once it has been removed.
std::shared_ptr<const Listing> current_listing(const Target& target, const Namespace& shared) {
    const auto subsystem = target.find(shared.subsystem);
    auto listing = subsystem ? subsystem->listing(shared.nsid) : nullptr;
    return listing && listing->shared.get() == &shared ? listing : nullptr;
}

}  // namespace

Lane::Lane(Attachment& attachment, std::shared_ptr<Debt> host)
    : attachment(attachment),
      host_debt(std::move(host)),
      account(limits::transfer_bytes, attachment.debt, *host_debt) {}

Attachment::Attachment(Shard& shard, const Listing& listing)
    : shard(shard),
      shared(listing.shared),
      gate(shared->gate),
      disk(listing.settings.disk),
      channel(disk ? disk->attach(shard.engine()) : nullptr),
      disk_places(storage::Channel::max_in_flight, shard.congested(), submit_to_disk),
      scratch(scratch_places, shard.congested()),
      throttle(shard.poller(), shared->timetable) {}

Attachments::Attachments(Shard& shard) : shard_(shard), pruning_(shard.poller(), [this] { prune(); }) {}

Lane& Attachments::lane(const Listing& listing, const std::string& host) {
    const auto [first, last] = attachments_.equal_range(listing.shared.get());
    auto found = std::find_if(first, last, [&](const auto& entry) {
        return !entry.second.outdated && entry.second.disk == listing.settings.disk;
    });
    if (found == last) {
        found = attachments_.emplace(std::piecewise_construct, std::tuple(listing.shared.get()),
                                     std::tie(shard_, listing));
    }
    Attachment& attachment = found->second;
    attachment.throttle.set(listing.settings.limits);

    std::shared_ptr<Debt> debt = host_debts_[host].lock();
    if (!debt) host_debts_[host] = debt = std::make_shared<Debt>();
    return attachment.lanes.try_emplace(host, attachment, std::move(debt)).first->second;
}

void Attachments::refresh() {
    for (auto& [shared, attachment] : attachments_) {
        const auto listing = current_listing(shard_.target(), *shared);
        attachment.outdated |= !listing || listing->settings.disk != attachment.disk;
        if (listing) attachment.throttle.set(listing->settings.limits);
    }
    // What has not reached a departing disk yet never will: the host asks again.
    shard_.for_each_request([](Request& request) {
        if (request.lane && request.lane->attachment.outdated) cancel(request, status::path_error);
    });
    prune_delay_ = std::chrono::milliseconds(1);
    prune();
}

void Attachments::prune_soon() {
    if (!pruning_.running()) pruning_.start(std::chrono::seconds(1));
}

void Attachments::prune() {
    std::set<std::string_view> connected;
    for (const auto& [id, queue] : shard_.queues()) {
        queue->forget_routes();  // they point at lanes
        if (queue->controller()) connected.insert(queue->controller()->host.nqn);
    }

    bool unfinished = false;
    for (auto entry = attachments_.begin(); entry != attachments_.end();) {
        Attachment& attachment = entry->second;
        bool running = false;
        std::erase_if(attachment.lanes, [&](const auto& named) {
            const auto& [host, lane] = named;
            const bool unwanted = attachment.outdated || !connected.contains(host);
            running |= lane.running != 0;
            unfinished |= unwanted && !lane.idle();
            if (unwanted && lane.idle()) retire(attachment, host, lane);
            return unwanted && lane.idle();
        });
        if (attachment.outdated && !running) {
            // A silent host may still hold buffers of this lane, but need not hold the disk.
            attachment.channel.reset();
            attachment.disk.reset();
        }
        entry = attachment.lanes.empty() ? attachments_.erase(entry) : std::next(entry);
    }
    std::erase_if(host_debts_, [](const auto& named) { return named.second.expired(); });
    std::erase_if(past_,
                  [this](const auto& counts) { return !current_listing(shard_.target(), *counts.first); });

    if (!unfinished) return;
    prune_delay_ =
        std::clamp<Duration>(2 * prune_delay_, std::chrono::milliseconds(1), std::chrono::milliseconds(250));
    pruning_.start(prune_delay_);
}

void Attachments::retire(const Attachment& attachment, const std::string& host, const Lane& lane) {
    auto& hosts = past_[attachment.shared];
    hosts[hosts.size() < remembered_hosts || hosts.contains(host) ? host : ""] += lane.activity;
}

Activity Attachments::activity_of(const std::shared_ptr<Namespace>& shared) const {
    Activity sum;
    for (auto [entry, last] = attachments_.equal_range(shared.get()); entry != last; ++entry) {
        for (const auto& [host, lane] : entry->second.lanes) sum += lane.activity;
    }
    if (const auto past = past_.find(shared); past != past_.end()) {
        for (const auto& [host, activity] : past->second) sum += activity;
    }
    return sum;
}

void Attachments::report(std::vector<Usage>& usage) const {
    std::map<const Lane*, Time> oldest;
    shard_.for_each_request([&](const Request& request) {
        if (!request.lane) return;
        Time& time = oldest.try_emplace(request.lane, request.arrived).first->second;
        time = std::min(time, request.arrived);
    });
    for (const auto& [shared, attachment] : attachments_) {
        for (const auto& [host, lane] : attachment.lanes) {
            Activity& activity =
                usage.emplace_back(Usage{shared->subsystem, shared->nsid, host, lane.activity}).activity;
            activity.in_flight = lane.running;
            if (lane.running) activity.oldest_in_flight = shard_.poller().now() - oldest.at(&lane);
        }
    }
    for (const auto& [shared, hosts] : past_) {
        for (const auto& [host, activity] : hosts)
            usage.push_back({shared->subsystem, shared->nsid, host, activity});
    }
}

}  // namespace nvmeofd::target
