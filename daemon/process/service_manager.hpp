#pragma once

#include <set>
#include <span>

#include "core/clock.hpp"
#include "daemon/disks/backends.hpp"

namespace nvmeofd::process {

/// systemd, by way of sd_notify(3). Without it, nothing here has any effect.
class ServiceManager final : public disks::DescriptorStore {
public:
    /// Make it before any thread, as it takes its variables out of the environment.
    ServiceManager();

    void ready(const std::string& status);
    void reloading();
    void stopping();

    /// Sends only what is new.
    void set_status(const std::string& status);

    /// The watchdog's timeout, if there is a watchdog.
    std::optional<Duration> watchdog() const { return watchdog_; }
    void ping_watchdog();

    bool is_present() const { return present_; }

    std::multimap<std::string, FileDescriptor> inherit(std::string_view prefix) override;
    void keep(const std::string& name, const FileDescriptor& descriptor) override;
    void drop(const std::string& name) override;

    /// As keep(), but systemd drops a socket that its peer resets. Throws Error.
    void keep_until_closed(const std::string& name, std::span<const int> descriptors);

    /// How many more descriptors of that name the store can take, and pass to the next process.
    size_t room_for(const std::string& name);

private:
    const bool present_;
    std::optional<Duration> watchdog_;
    size_t capacity_;
    std::mutex mutex_;  ///< for the next two
    std::multimap<std::string, FileDescriptor> inherited_;
    std::multiset<std::string> stored_;
    std::string status_;
};

}  // namespace nvmeofd::process
