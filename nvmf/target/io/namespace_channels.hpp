#pragma once

#include <list>

#include "core/poller.hpp"
#include "nvmf/target/attachment.hpp"

namespace nvmeofd::target {

/// A shard's attachments: made when a command first needs one, and dropped, with their hold on the
/// disk, once they are outdated and their commands have ended. Their counts are kept.
class Attachments {
public:
    explicit Attachments(Shard& shard);

    Lane& lane(const Listing& listing, const std::string& host);

    /// After the settings have changed.
    void refresh();

    /// After a queue has gone, which may have been its host's last.
    void prune_soon();

    void report(std::vector<Usage>& usage) const;

    /// The counts of all its hosts together.
    Activity activity_of(const std::shared_ptr<Namespace>& shared) const;

private:
    /// Beyond this many for a namespace, hosts that have left are counted together.
    static constexpr size_t remembered_hosts = 256;

    void prune();
    void retire(const Attachment& attachment, const std::string& host, const Lane& lane);

    Shard& shard_;
    std::multimap<const Namespace*, Attachment> attachments_;
    std::map<std::string, std::weak_ptr<Debt>> host_debts_;
    std::map<std::shared_ptr<Namespace>, std::map<std::string, Activity>> past_;
    Timer pruning_;
    Duration prune_delay_{};
};

}  // namespace nvmeofd::target
