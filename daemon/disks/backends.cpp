#include "daemon/disks/backends.hpp"

#include <sys/stat.h>

#include <mutex>
#include <thread>

#include "core/error.hpp"
#include "core/storage/nvme/driver.hpp"
#include "daemon/disks/gateway.hpp"
#include "daemon/state/durable_file.hpp"

namespace nvmeofd::disks {
namespace {

struct BlockBackend final : Backend {
    Opened open(const Request& request) override {
        return {storage::open_block_device(request.wanted.path, request.options)};
    }
};

struct FileBackend final : Backend {
    Opened open(const Request& request) override {
        return {storage::open_file(request.wanted.path, request.options)};
    }
};

struct NullBackend final : Backend {
    Opened open(const Request& request) override {
        return {storage::open_null(request.wanted.size.value_or(0))};
    }
};

class NvmeBackend final : public Backend {
public:
    explicit NvmeBackend(Workers& workers) : driver_(workers) {}

    Opened open(const Request& request) override {
        const config::Ssd& ssd = request.wanted.ssd;
        // The admin poller flushes for some commands. If it shared a queue, that would keep its interrupts
        // on.
        const unsigned pollers = std::max(pollers_.load(), 1U) + 1;
        return {driver_.open({ssd.pci_address, ssd.nsid, ssd.serial, request.options, pollers})};
    }

    /// The number of pollers is that of the first configuration, as a change needs a restart.
    void keep_only(const config::Config& config) override {
        if (!pollers_) pollers_ = std::max<size_t>(config.pollers.cpus.size(), 1);
    }

    std::string_view wrong_disk_remedy() const override {
        return R"(put the right SSD back, correct "pci_address", or run `nvmeofctl adopt`)";
    }

private:
    storage::nvme::Driver driver_;
    std::atomic<unsigned> pollers_ = 0;
};

/// Keeps the contents of RAM disks while they are closed, and over a restart.
class RamBackend final : public Backend {
public:
    RamBackend(DescriptorStore& store, Random& random) : store_(store), random_(random) {
        for (auto& [name, descriptor] : store.inherit(name_format))
            memory_.emplace(name, std::make_shared<FileDescriptor>(std::move(descriptor)));
    }

    Opened open(const Request& request) override {
        const std::string prefix = prefix_of(request.id);
        const auto [name, memory] = memory_for(prefix);
        Opened opened{storage::open_ram(*memory, request.wanted.size.value_or(0))};
        opened.disk.fingerprint.key = "memory:" + name.substr(prefix.size());
        return opened;
    }

    void keep_only(const config::Config& config) override {
        std::set<std::string> prefixes;
        for (const config::Subsystem& subsystem : config.subsystems) {
            for (const config::Namespace& wanted : subsystem.namespaces) {
                if (wanted.type != config::NamespaceType::ram) continue;
                prefixes.insert(prefix_of({subsystem.nqn, wanted.nsid}));
            }
        }
        Memories unwanted;
        std::unique_lock lock(mutex_);
        for (auto next = memory_.begin(); next != memory_.end();) {
            const auto memory = next++;
            const std::string& name = memory->first;
            if (!prefixes.contains(name.substr(0, name.rfind('-') + 1)))
                unwanted.insert(memory_.extract(memory));
        }
        lock.unlock();
        for (const auto& [name, memory] : unwanted) store_.drop(name);
    }

private:
    /// By name. A name is the namespace's prefix and a random suffix, which serves as the fingerprint.
    using Memories = std::multimap<std::string, std::shared_ptr<const FileDescriptor>>;

    /// The next release looks for its RAM disks under these names.
    static constexpr std::string_view name_format = "ram1-";

    static std::string prefix_of(const NamespaceId& id) {
        return fmt::format("{}{}-{}-", name_format, state::short_digest(id.subsystem), id.nsid);
    }

    /// Only one BackingDisk uses a prefix, so no other thread adds it while the lock is released.
    Memories::value_type memory_for(const std::string& prefix) {
        std::unique_lock lock(mutex_);
        const auto kept = memory_.lower_bound(prefix);
        if (kept != memory_.end() && kept->first.starts_with(prefix)) return *kept;
        lock.unlock();

        const std::string name = prefix + state::random_serial(random_);
        const auto memory = std::make_shared<const FileDescriptor>(storage::create_ram(name));
        store_.keep(name, *memory);
        lock.lock();
        return *memory_.emplace(name, memory);
    }

    DescriptorStore& store_;
    Random& random_;
    std::mutex mutex_;  ///< the control thread takes it, so nothing slow happens under it
    Memories memory_;
};

}  // namespace

Backends::Backends(Loop& loop, Workers& workers, Random& random, DescriptorStore& store)
    : gateway_(std::make_shared<Gateway>(loop, workers, random)),
      by_type_{{config::NamespaceType::block, std::make_shared<BlockBackend>()},
               {config::NamespaceType::file, std::make_shared<FileBackend>()},
               {config::NamespaceType::null, std::make_shared<NullBackend>()},
               {config::NamespaceType::nvme, std::make_shared<NvmeBackend>(workers)},
               {config::NamespaceType::ram, std::make_shared<RamBackend>(store, random)},
               {config::NamespaceType::rbd, gateway_}} {}

storage::OpenedDisk Backends::peek(const NamespaceId& id, const config::Namespace& wanted) const {
    for (int tries_left = 3;; --tries_left) {
        try {
            return open(id, wanted, {.read_only = true});
        } catch (const Error& error) {
            if (error.code() != EBUSY || !tries_left) throw;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(40));
    }
}

std::string place_of(const std::string& location) {
    struct stat status {};
    if (!location.starts_with('/')) return location;
    if (stat(location.c_str(), &status) != 0) return {};
    if (S_ISBLK(status.st_mode)) return fmt::format("device {}", status.st_rdev);
    return fmt::format("file {} {}", status.st_dev, status.st_ino);
}

}  // namespace nvmeofd::disks
