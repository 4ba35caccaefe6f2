#pragma once

#include <mutex>

#include "config/model.hpp"
#include "core/random.hpp"
#include "core/storage/open.hpp"
#include "daemon/state/state.hpp"

namespace nvmeofd::disks {

/// Keeps descriptors open from one run of the daemon to the next. Any thread may call it.
class DescriptorStore {
public:
    virtual ~DescriptorStore() = default;

    /// What the last run left, by name. Only the first call has any.
    virtual std::map<std::string, FileDescriptor> inherit() = 0;
    virtual void keep(const std::string& name, const FileDescriptor& descriptor) = 0;
    virtual void drop(const std::string& name) = 0;
};

/// All that depends on a namespace's type. Any thread may call it.
class Backends {
public:
    Backends(DescriptorStore& store, Random& random);

    /// Blocks, and fails as core/storage/open.hpp says. For RBD images, see Gateway.
    storage::OpenedDisk open(const state::NamespaceId& id, const config::Namespace& wanted,
                             const storage::OpenOptions& options);

    /// Opens a disk only to look at it. A volume that refuses the disk takes hold of it now and then, for
    /// a moment, so this tries a few times.
    storage::OpenedDisk peek(const state::NamespaceId& id, const config::Namespace& wanted);

    /// Lets go of the contents of every RAM disk that is not in `config`.
    void keep_only(const config::Config& config);

private:
    storage::OpenedDisk open_memory(const state::NamespaceId& id, uint64_t size);

    DescriptorStore& store_;
    Random& random_;
    std::mutex mutex_;

    /// By name: a prefix for the namespace, and a random rest that is the contents' fingerprint.
    std::map<std::string, FileDescriptor> memory_;
};

/// A key that is equal for two locations exactly while they lead to one disk; empty if there is none.
/// Unlike a fingerprint it needs no open disk, and means nothing later on. This can block.
std::string place_of(const std::string& location);

}  // namespace nvmeofd::disks
