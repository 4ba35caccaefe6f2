#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <list>
#include <map>

#include "core/storage/nvme/queue.hpp"
#include "core/workers.hpp"

namespace nvmeofd::storage::nvme {

struct Timing {
    Duration check = std::chrono::milliseconds(500);
    Duration health = std::chrono::seconds(10);

    /// Shorter than the 30 s of a Linux host, so that a reset which helps goes unnoticed.
    Duration command = std::chrono::seconds(20);
    Duration shutdown = std::chrono::seconds(60);
};

/// Memory that a poller wants the SSD to reach. It is mapped soon, and unmapped once no poller holds it.
struct Window {
    std::span<std::byte> memory;
    std::atomic<uint64_t> address = 0;  ///< 0 until it is mapped
    bool tried = false;                 ///< for the controller
};

/// One open SSD, shared by its namespaces. A worker supervises it for as long as it exists: it maps memory,
/// reads SMART, and resets the SSD or gives it up (recovery.cpp). Creating and destroying it blocks.
class Controller {
public:
    /// `name` starts messages. Throws Error.
    Controller(std::string name, std::unique_ptr<PciDevice> device, unsigned queues, Workers& workers,
               const Timing& timing);
    ~Controller();

    const std::string& name() const { return name_; }
    const ControllerInfo& info() const { return info_; }

    /// Blocks, and throws Error. Until remove(), `disk` is marked if the SSD loses its write cache.
    NamespaceInfo add(Disk& disk, uint32_t nsid);
    void remove(Disk& disk);

    // None of these blocks.

    /// Throws Error with ENOENT once the SSD has been given up.
    void check_is_usable() const;
    std::optional<Health> health() const;

    size_t queues() const { return queues_.size(); }
    Queue& queue(size_t index) { return queues_[index]; }
    int interrupt_event(const Queue& queue) const { return interrupts_[queue.vector()].get(); }

    std::shared_ptr<Window> open_window(std::span<std::byte> memory);

private:
    template <class Step>
    auto naming_errors(Step step);
    void start();
    void create_queues();
    void shut_down();

    void supervise();
    void update_windows();

    /// Returns false, and keeps the last reading, if the SSD refuses.
    bool update_health();

    // These are in recovery.cpp.
    void check();
    void recover(const std::string& fault);
    void restart();
    void check_power_stayed_on();
    void give_up(const std::string& reason, bool was_shut_down);

    const std::string name_;
    const Timing timing_;
    std::vector<FileDescriptor> interrupts_;
    ControllerInfo info_;
    std::deque<Queue> queues_;

    /// Held while the device is used, which can take minutes. No poller takes it.
    std::mutex device_mutex_;
    std::optional<Admin> admin_;
    std::unique_ptr<PciDevice> device_;  ///< destroyed before the memory above; null once it is given up
    std::map<Disk*, NamespaceInfo> disks_;

    mutable std::mutex mutex_;
    std::condition_variable wakeup_;
    std::list<std::shared_ptr<Window>> windows_;
    bool windows_wanted_ = false;
    bool closing_ = false;
    std::optional<Health> health_;
    std::string failure_;

    std::future<void> supervised_;
};

}  // namespace nvmeofd::storage::nvme
