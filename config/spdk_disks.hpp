#pragma once

#include <set>

#include "config/import_builder.hpp"

namespace nvmeofd::config {

/// SPDK's block devices ("bdevs"), from the calls that make and limit them.
class SpdkDisks {
public:
    explicit SpdkDisks(ImportBuilder& builder) : builder_(builder) {}

    /// Returns whether the call was one of those.
    bool take_call(const std::string& method, const Node& parameters);

    /// Fills in the disk of a namespace, and its UUID unless it has one, from the bdev called `name`.
    void back(Namespace& space, const Node& name);

    void list_unused() const;

private:
    struct Bdev {
        std::string method;
        Node parameters;
    };

    void describe(Namespace& space, const Bdev& bdev, bool mapped);
    void limit(Namespace& space, const Node& limits);

    ImportBuilder& builder_;
    std::map<std::string, Bdev> bdevs_;
    std::multimap<std::string, Node> limits_;
    std::set<std::string> used_;
};

}  // namespace nvmeofd::config
