#pragma once

#include <set>

#include "config/import_builder.hpp"

namespace nvmeofd::config {

/// SPDK's block devices ("bdevs"), from the calls that make and limit them.
class SpdkDisks {
public:
    explicit SpdkDisks(ImportBuilder& builder) : builder_(builder) {}

    /// Returns whether the call was one of those.
    bool record_call(const std::string& method, const Node& params);

    /// Fills in the disk of a namespace, and its UUID unless it has one, from the bdev called `name`.
    /// `depth` counts the bdevs above it.
    void fill_disk(Namespace& space, const Node& name, size_t depth = 0);

    void list_unused() const;

private:
    struct Bdev {
        std::string method;
        Node params;
    };

    void read_bdev(Namespace& space, const Bdev& bdev, bool mapped);
    void read_rbd_bdev(Namespace& space, const Node& params);
    void read_qos_limits(Namespace& space, const Node& limits);

    ImportBuilder& builder_;
    std::map<std::string, Bdev> bdevs_;
    std::map<std::string, Node> clusters_;
    std::multimap<std::string, Node> limits_;
    std::set<std::string> used_;
};

}  // namespace nvmeofd::config
