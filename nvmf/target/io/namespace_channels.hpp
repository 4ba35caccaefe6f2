#pragma once

#include "core/poller.hpp"
#include "nvmf/target/io/namespace_channel.hpp"

namespace nvmeofd::target {

/// One poll group's queues and namespace channels for one subsystem NQN, so that a change to a subsystem
/// touches no others. A channel is created when a command first needs it. It is destroyed, releasing the
/// disk, once it is outdated and its commands have ended. Its counts are kept.
class NamespaceChannels {
public:
    NamespaceChannels(PollGroup& poll_group, std::string nqn);

    /// A queue is listed from its Connect command until its destruction.
    void add(Queue& queue);
    void remove(Queue& queue);
    void for_each_request(const std::function<void(Request&)>& visit) const;

    HostChannel& host_channel(const Listing& listing, const std::string& host);

    /// After the settings have changed. It may destroy this object.
    void refresh();

    void report(std::vector<Usage>& usage) const;

    /// The counts of all its hosts together.
    Activity activity_of(const std::shared_ptr<Namespace>& shared) const;

private:
    /// Beyond this many for a namespace, hosts that have left are counted together.
    static constexpr size_t remembered_hosts = 256;

    void prune();
    void retire(const NamespaceChannel& ns, const std::string& host, const HostChannel& channel);

    PollGroup& poll_group_;
    const std::string nqn_;
    std::map<uint64_t, Queue*> queues_;
    std::multimap<const Namespace*, NamespaceChannel> channels_;
    std::map<std::shared_ptr<Namespace>, std::map<std::string, Activity>> past_;
    Timer pruning_;
    Duration prune_delay_{};
};

}  // namespace nvmeofd::target
