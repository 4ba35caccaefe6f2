#include "daemon/disks/backends.hpp"

#include <sys/stat.h>

#include <thread>

#include "core/error.hpp"
#include "daemon/state/durable_file.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::disks {
namespace {

/// The next release looks for its RAM disks under these names.
std::string memory_prefix(const state::NamespaceId& id) {
    return fmt::format("ram1-{}-{}-", state::short_digest(id.subsystem), id.nsid);
}

}  // namespace

Backends::Backends(DescriptorStore& store, Random& random)
    : store_(store), random_(random), memory_(store.inherit()) {}

storage::OpenedDisk Backends::open(const state::NamespaceId& id, const config::Namespace& wanted,
                                   const storage::OpenOptions& options) {
    switch (wanted.type) {
    case config::NamespaceType::block: return storage::open_block_device(wanted.path, options);
    case config::NamespaceType::file: return storage::open_file(wanted.path, options);
    case config::NamespaceType::ram: return open_memory(id, wanted.size.value_or(0));
    case config::NamespaceType::null: return storage::open_null(wanted.size.value_or(0));
    case config::NamespaceType::rbd: break;
    }
    throw Error("an RBD image is opened only to be served");
}

storage::OpenedDisk Backends::peek(const state::NamespaceId& id, const config::Namespace& wanted) {
    for (int tries_left = 3;; --tries_left) {
        try {
            return open(id, wanted, {.read_only = true});
        } catch (const Error& error) {
            if (error.code() != EBUSY || !tries_left) throw;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(40));
    }
}

storage::OpenedDisk Backends::open_memory(const state::NamespaceId& id, uint64_t size) {
    const std::string prefix = memory_prefix(id);
    const std::lock_guard lock(mutex_);
    auto memory = memory_.lower_bound(prefix);
    if (memory == memory_.end() || !memory->first.starts_with(prefix)) {
        const std::string name = prefix + state::random_serial(random_);
        memory = memory_.emplace(name, storage::create_ram(name)).first;
        store_.keep(name, memory->second);
    }
    storage::OpenedDisk opened = storage::open_ram(memory->second, size);
    opened.fingerprint = {.key = "memory:" + memory->first.substr(prefix.size()),
                          .description = "a RAM disk"};
    return opened;
}

void Backends::keep_only(const config::Config& config) {
    std::set<std::string> prefixes;
    for (const config::Subsystem& subsystem : config.subsystems) {
        for (const config::Namespace& wanted : subsystem.namespaces) {
            if (wanted.type != config::NamespaceType::ram) continue;
            prefixes.insert(memory_prefix({subsystem.nqn, wanted.nsid}));
        }
    }
    const std::lock_guard lock(mutex_);
    std::erase_if(memory_, [&](const auto& memory) {
        const std::string& name = memory.first;
        if (prefixes.contains(name.substr(0, name.rfind('-') + 1))) return false;
        store_.drop(name);
        return true;
    });
}

std::string place_of(const std::string& location) {
    struct stat status {};
    if (!location.starts_with('/')) return location;
    if (stat(location.c_str(), &status) != 0) return {};
    if (S_ISBLK(status.st_mode)) return fmt::format("device {}", status.st_rdev);
    return fmt::format("file {} {}", status.st_dev, status.st_ino);
}

}  // namespace nvmeofd::disks
