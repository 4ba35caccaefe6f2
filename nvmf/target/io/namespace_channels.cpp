#include "nvmf/target/io/namespace_channels.hpp"

#include <algorithm>
#include <set>

#include "nvmf/target/io/data_path.hpp"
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

void set_rates(NamespaceChannel& ns, const Listing& listing) {
    ns.throttle.set({listing.settings.limits, {ns.shared, &ns.shared->rate_limiter}});
    const auto subsystem = ns.poll_group.target().find(ns.shared->subsystem);
    for (auto& [host, channel] : ns.host_channels) {
        const Rate rate = subsystem ? subsystem->host_rate(host) : Rate{};
        channel.throttle.set(rate);
        channel.answer_throttle.set(rate);
    }
}

}  // namespace

HostChannel::HostChannel(NamespaceChannel& ns, std::shared_ptr<Borrowed> host)
    : ns(ns),
      host_borrowed(std::move(host)),
      quota(limits::transfer_bytes, ns.borrowed, *host_borrowed),
      throttle(ns.poll_group.poller(), &ns.throttle),
      answer_throttle(ns.poll_group.poller()),
      reserve(0, ns.borrowed, *host_borrowed, Purpose::reserve) {}

NamespaceChannel::NamespaceChannel(PollGroup& poll_group, const Listing& listing)
    : poll_group(poll_group),
      shared(listing.shared),
      gate(shared->gate()),
      disk(listing.settings.disk),
      channel(disk ? disk->attach(poll_group.engine()) : nullptr),
      disk_places(storage::Channel::max_in_flight, poll_group.congested(), submit_to_disk),
      scratch(scratch_places, poll_group.congested()),
      throttle(poll_group.poller()) {}

NamespaceChannels::NamespaceChannels(PollGroup& poll_group, std::string nqn)
    : poll_group_(poll_group), nqn_(std::move(nqn)), pruning_(poll_group.poller(), [this] { prune(); }) {}

void NamespaceChannels::add(Queue& queue) {
    queues_[queue.origin().id] = &queue;
}

void NamespaceChannels::remove(Queue& queue) {
    queues_.erase(queue.origin().id);
    if (!pruning_.running()) pruning_.start(std::chrono::seconds(1));  // it may have been its host's last
}

void NamespaceChannels::for_each_request(const std::function<void(Request&)>& visit) const {
    for (const auto& [id, queue] : queues_) {
        for (Request* request : queue->requests()) visit(*request);
    }
}

HostChannel& NamespaceChannels::host_channel(const Listing& listing, const std::string& host) {
    const auto [first, last] = channels_.equal_range(listing.shared.get());
    auto found = std::find_if(first, last, [&](const auto& entry) {
        return !entry.second.outdated && entry.second.disk == listing.settings.disk;
    });
    if (found == last) {
        found = channels_.emplace(std::piecewise_construct, std::tuple(listing.shared.get()),
                                  std::tie(poll_group_, listing));
    }
    NamespaceChannel& ns = found->second;

    std::weak_ptr<Borrowed>& known = poll_group_.borrowed_by_host()[host];
    std::shared_ptr<Borrowed> borrowed = known.lock();
    if (!borrowed) known = borrowed = std::make_shared<Borrowed>();
    const auto [entry, is_new] = ns.host_channels.try_emplace(host, ns, std::move(borrowed));
    if (is_new) set_rates(ns, listing);
    return entry->second;
}

void NamespaceChannels::refresh() {
    for (auto& [shared, ns] : channels_) {
        const auto listing = current_listing(poll_group_.target(), *shared);
        ns.outdated |= !listing || listing->settings.disk != ns.disk;
        if (listing) set_rates(ns, *listing);
    }
    // Fail the commands that have not reached an outdated disk yet. The host retries them.
    for_each_request([](Request& request) {
        if (request.host_channel && request.host_channel->ns.outdated) cancel(request, status::path_error);
    });
    for (const auto& [id, queue] : queues_) queue->refresh();
    prune_delay_ = std::chrono::milliseconds(1);
    prune();
}

void NamespaceChannels::prune() {
    std::set<std::string_view> connected;
    for (const auto& [id, queue] : queues_) {
        queue->forget_routes();  // they point at host channels
        connected.insert(queue->controller()->host.nqn);
    }

    bool unfinished = false;
    for (auto entry = channels_.begin(); entry != channels_.end();) {
        NamespaceChannel& ns = entry->second;
        bool running = false;
        std::erase_if(ns.host_channels, [&](const auto& named) {
            const auto& [host, channel] = named;
            const bool unwanted = ns.outdated || !connected.contains(host);
            running |= channel.running != 0;
            unfinished |= unwanted && !channel.idle();
            if (unwanted && channel.idle()) retire(ns, host, channel);
            return unwanted && channel.idle();
        });
        if (ns.outdated && !running) {
            // An unresponsive host may still hold buffers of a host channel, but the disk can be released.
            ns.channel.reset();
            ns.disk.reset();
        }
        entry = ns.host_channels.empty() ? channels_.erase(entry) : std::next(entry);
    }
    const Target& target = poll_group_.target();
    std::erase_if(past_, [&](const auto& counts) { return !current_listing(target, *counts.first); });

    if (unfinished) {
        prune_delay_ = std::clamp<Duration>(2 * prune_delay_, std::chrono::milliseconds(1),
                                            std::chrono::milliseconds(250));
        pruning_.start(prune_delay_);
    } else if (queues_.empty() && channels_.empty() && past_.empty()) {
        poll_group_.subsystems().erase(poll_group_.subsystems().find(nqn_));  // destroys this object
    }
}

void NamespaceChannels::retire(const NamespaceChannel& ns, const std::string& host,
                               const HostChannel& channel) {
    auto& hosts = past_[ns.shared];
    hosts[hosts.size() < remembered_hosts || hosts.contains(host) ? host : ""] += channel.activity;
    if (channel.host_borrowed.use_count() == 1) poll_group_.borrowed_by_host().erase(host);
}

Activity NamespaceChannels::activity_of(const std::shared_ptr<Namespace>& shared) const {
    Activity sum;
    for (auto [entry, last] = channels_.equal_range(shared.get()); entry != last; ++entry) {
        for (const auto& [host, channel] : entry->second.host_channels) sum += channel.activity;
    }
    if (const auto past = past_.find(shared); past != past_.end()) {
        for (const auto& [host, activity] : past->second) sum += activity;
    }
    return sum;
}

void NamespaceChannels::report(std::vector<Usage>& usage) const {
    std::map<const HostChannel*, Time> oldest;
    for_each_request([&](const Request& request) {
        if (!request.host_channel) return;
        Time& time = oldest.try_emplace(request.host_channel, request.arrived).first->second;
        time = std::min(time, request.arrived);
    });
    for (const auto& [shared, ns] : channels_) {
        for (const auto& [host, channel] : ns.host_channels) {
            usage.push_back({shared->subsystem, shared->nsid, host, channel.activity});
            Activity& activity = usage.back().activity;
            activity.in_flight = channel.running;
            if (channel.running) activity.oldest_in_flight = poll_group_.poller().now() - oldest.at(&channel);
        }
    }
    for (const auto& [shared, hosts] : past_) {
        for (const auto& [host, activity] : hosts)
            usage.push_back({shared->subsystem, shared->nsid, host, activity});
    }
}

}  // namespace nvmeofd::target
