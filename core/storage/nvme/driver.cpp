#include "core/storage/nvme/driver.hpp"

#include <algorithm>
#include <thread>

#include "core/error.hpp"
#include "core/storage/blocking_io.hpp"
#include "core/storage/fingerprint.hpp"
#include "core/storage/nvme/poller_queue.hpp"
#include "core/text.hpp"

namespace nvmeofd::storage::nvme {

/// A controller, and which poller uses which of its queues.
class Driver::Ssd : public Controller {
public:
    using Controller::Controller;

    /// A poller keeps its queue, and shares it only if there are too few.
    std::shared_ptr<PollerQueue> queue_for(Engine& engine) {
        const std::lock_guard lock(pollers_mutex_);
        Use& use = pollers_.try_emplace(&engine, Use{pollers_.size() % queues(), {}}).first->second;
        std::shared_ptr<PollerQueue> shared = use.shared.lock();
        if (!shared) use.shared = shared = std::make_shared<PollerQueue>(engine, *this, queue(use.index));
        return shared;
    }

private:
    struct Use {
        size_t index;
        std::weak_ptr<PollerQueue> shared;
    };

    std::mutex pollers_mutex_;
    std::map<const Engine*, Use> pollers_;
};

class Driver::SsdChannel final : public Channel {
public:
    SsdChannel(Engine& engine, Ssd& ssd, const Disk& disk, const NamespaceInfo& space, bool read_only)
        : engine_(engine),
          disk_(disk),
          queue_(ssd.queue_for(engine)),
          origin_(queue_->client(), space),
          read_only_(read_only),
          can_discard_(ssd.info().limits.discard_blocks != 0) {}

    void submit(Io& io) override {
        const bool is_plain = io.operation == Operation::read ||
                              (io.operation == Operation::write && !io.durable && !read_only_);
        if (!is_plain) [[unlikely]] {
            if (const std::optional<int> error = result_without_ssd(io))
                return complete_with(engine_, io, *error);
        }
        queue_->submit(io, origin_);
    }

private:
    std::optional<int> result_without_ssd(const Io& io) const {
        const bool is_flush = io.operation == Operation::flush;
        if (read_only_ && !is_flush) return EROFS;
        if ((is_flush || io.durable) && disk_.flush_failed()) return EIO;
        if (is_flush) return read_only_ ? std::optional(0) : std::nullopt;
        if (io.operation == Operation::copy) return cannot_copy;
        if (io.length == 0 || (io.operation == Operation::discard && !can_discard_)) return 0;
        return std::nullopt;
    }

    Engine& engine_;
    const Disk& disk_;
    const std::shared_ptr<PollerQueue> queue_;
    const Queue::Origin origin_;
    const bool read_only_;
    const bool can_discard_;
};

class Driver::SsdNamespace final : public Disk {
public:
    SsdNamespace(std::shared_ptr<Ssd> ssd, uint32_t nsid, bool read_only)
        : ssd_(std::move(ssd)),
          space_(ssd_->add(*this, nsid)),
          read_only_(read_only || space_.geometry.read_only) {}
    ~SsdNamespace() override { ssd_->remove(*this); }

    const NamespaceInfo& info() const { return space_; }

    std::unique_ptr<Channel> attach(Engine& engine) override {
        return std::make_unique<SsdChannel>(engine, *ssd_, *this, space_, read_only_);
    }

    Geometry measure() override {
        ssd_->check_is_usable();
        Geometry geometry = space_.geometry;
        geometry.read_only = read_only_;
        return geometry;
    }

    std::optional<Health> health() const override { return ssd_->health(); }

    /// The controller's time limit bounds the wait.
    void sync() override {
        if (read_only_) return;
        Queue::Client client;
        const Queue::Origin origin(client, space_);
        Io flush{.operation = Operation::flush};
        Queue::submit(flush, origin, 0);
        for (Duration pause = std::chrono::microseconds(50); !ssd_->queue(0).exchange(client);
             pause = std::min<Duration>(2 * pause, std::chrono::milliseconds(10))) {
            std::this_thread::sleep_for(pause);
        }
        if (flush.error) mark_flush_failed();
        if (!flush_failed()) return;
        throw Error(
            fmt::format("cannot flush {}; recent writes may be lost, so check the disk and the data on it "
                        "before it is opened again",
                        ssd_->name()),
            EIO);
    }

private:
    const std::shared_ptr<Ssd> ssd_;
    const NamespaceInfo space_;
    const bool read_only_;
};

std::shared_ptr<Driver::Ssd> Driver::open_ssd(const Request& request) {
    std::unique_lock lock(mutex_);
    Slot& slot = slots_[request.address];
    lock = std::unique_lock(slot.mutex, std::defer_lock);
    lock.lock();
    std::shared_ptr<Ssd> ssd = slot.ssd.lock();
    if (!ssd) {
        slot.ssd = ssd = std::make_shared<Ssd>("the SSD at " + request.address, open_device_(request.address),
                                               request.pollers, workers_, timing_);
    }
    return ssd;
}

OpenedDisk Driver::open(const Request& request) {
    const std::shared_ptr<Ssd> ssd = open_ssd(request);
    if (!request.serial.empty() && !is_same_serial(request.serial, ssd->info().serial)) {
        throw Error(fmt::format("{} has the serial number {}, and not {}; put the right one back, or correct "
                                "\"pci_address\" or \"device_serial\"",
                                ssd->name(), quote(ssd->info().serial), quote(request.serial)),
                    ENODEV);
    }
    auto disk = std::make_unique<SsdNamespace>(ssd, request.nsid, request.options.read_only);
    const Geometry geometry = disk->measure();
    check_block_size(ssd->name(), geometry.smallest_block, request.options.block_size);
    Fingerprint fingerprint =
        fingerprint_ssd(ssd->info().model, ssd->info().serial, request.nsid, disk->info().identifier);
    return {.disk = std::move(disk),
            .geometry = geometry,
            .fingerprint = std::move(fingerprint),
            .access = "vfio"};
}

}  // namespace nvmeofd::storage::nvme
