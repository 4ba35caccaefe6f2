#pragma once

#include "config/model.hpp"
#include "core/random.hpp"
#include "core/storage/open.hpp"
#include "daemon/disks/loop.hpp"
#include "daemon/disks/stored_record.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::disks {

using state::KnownDisk;
using state::location_of;
using state::NamespaceId;

class Gateway;

/// Keeps descriptors open from one run of the daemon to the next. Any thread may call it.
class DescriptorStore {
public:
    virtual ~DescriptorStore() = default;

    /// Takes the descriptors that the last run stored under names with `prefix`. Several can share a name.
    /// The caller must not drop other names: they belong to another part of the daemon, or another release.
    virtual std::multimap<std::string, FileDescriptor> inherit(std::string_view prefix) = 0;
    virtual void keep(const std::string& name, const FileDescriptor& descriptor) = 0;
    virtual void drop(const std::string& name) = 0;
};

/// One type of namespace. open() and probe() run on workers, and fail as core/storage/open.hpp says.
class Backend {
public:
    struct Request {
        NamespaceId id;
        config::Namespace wanted;
        storage::OpenOptions options;
        std::string expected_fingerprint;  ///< if set, a disk with another must not be labelled or claimed
    };

    struct Opened {
        storage::OpenedDisk disk;
        std::optional<state::Label> label;    ///< the identity, if it is stored with the disk
        std::shared_ptr<StoredRecord> store;  ///< if null, the record is a file in the state directory
        bool standby = false;                 ///< it is not claimed: it can be measured, and has no record
    };

    virtual ~Backend() = default;
    virtual Opened open(const Request& request) = 0;

    /// Opens a disk that the caller will not serve.
    virtual storage::OpenedDisk probe(const Request& request) { return open(request).disk; }

    /// Frees what it keeps for namespaces that are not in `config`. It must not block.
    virtual void keep_only(const config::Config& /*config*/) {}

    virtual std::string_view wrong_disk_remedy() const {
        return "put the right disk back, correct the path, or run `nvmeofctl adopt`";
    }
};

/// The backend of each type. Any thread may call it.
class Backends {
public:
    Backends(Loop& loop, Workers& workers, Random& random, DescriptorStore& store);

    Backend& of(config::NamespaceType type) const { return *by_type_.at(type); }
    Gateway& gateway() const { return *gateway_; }

    /// See Backend::probe().
    storage::OpenedDisk open(const NamespaceId& id, const config::Namespace& wanted,
                             const storage::OpenOptions& options) const {
        return of(wanted.type).probe({id, wanted, options});
    }

    /// Opens a disk read-only to identify it. It retries on EBUSY, because a BackingDisk that has refused the
    /// disk reopens it briefly from time to time.
    storage::OpenedDisk peek(const NamespaceId& id, const config::Namespace& wanted) const;

    void keep_only(const config::Config& config) const {
        for (const auto& [type, backend] : by_type_) backend->keep_only(config);
    }

private:
    const std::shared_ptr<Gateway> gateway_;
    const std::map<config::NamespaceType, std::shared_ptr<Backend>> by_type_;
};

/// The device number, or device and inode, of `location`; empty if it is absent. Unlike a fingerprint it
/// needs no open disk, and is valid only for the moment. This can block.
std::string place_of(const std::string& location);

}  // namespace nvmeofd::disks
