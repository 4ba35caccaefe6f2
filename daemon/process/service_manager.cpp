#include "daemon/process/service_manager.hpp"

#include <systemd/sd-daemon.h>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/units.hpp"

namespace nvmeofd::process {
namespace {

/// FileDescriptorStoreMax= in our unit. From release 254, systemd tells the value in force.
constexpr size_t usual_capacity = 16384;

/// The kernel's limits on the descriptors in one message, and on one variable of the environment. The next
/// process gets all names in one variable, and would not start with a longer one.
constexpr size_t descriptors_per_message = 253;
constexpr size_t longest_variable = 128 * KiB;

size_t store_capacity() {
    const char* const told = std::getenv("FDSTORE");
    return told ? std::strtoull(told, nullptr, 10) : usual_capacity;
}

void notify(const std::string& message) {
    const int result = sd_notify(0, message.c_str());
    if (result < 0) log::debug("cannot notify the service manager: {}", errno_text(-result));
}

}  // namespace

ServiceManager::ServiceManager()
    : present_(std::getenv("NOTIFY_SOCKET") != nullptr), capacity_(store_capacity()) {
    uint64_t microseconds = 0;
    if (sd_watchdog_enabled(1, &microseconds) > 0) watchdog_ = std::chrono::microseconds(microseconds);

    char** names = nullptr;
    const int count = sd_listen_fds_with_names(1, &names);
    const std::unique_ptr<char*, decltype(&std::free)> list(names, std::free);
    for (int i = 0; i < count; ++i) {
        const std::unique_ptr<char, decltype(&std::free)> name(names[i], std::free);
        inherited_.emplace(name.get(), FileDescriptor(SD_LISTEN_FDS_START + i));
        stored_.emplace(name.get());
    }
}

void ServiceManager::ready(const std::string& status) {
    status_ = status;
    notify("READY=1\nSTATUS=" + status);
}

void ServiceManager::reloading() {
    notify(fmt::format("RELOADING=1\nMONOTONIC_USEC={}",
                       SystemClock().now().time_since_epoch() / std::chrono::microseconds(1)));
}

void ServiceManager::stopping() {
    notify("STOPPING=1\nSTATUS=stopping");
}

void ServiceManager::set_status(const std::string& status) {
    if (std::exchange(status_, status) != status) notify("STATUS=" + status);
}

void ServiceManager::ping_watchdog() {
    if (watchdog_) notify("WATCHDOG=1");
}

std::multimap<std::string, FileDescriptor> ServiceManager::inherit(std::string_view prefix) {
    const std::lock_guard lock(mutex_);
    std::multimap<std::string, FileDescriptor> taken;
    auto next = inherited_.lower_bound(std::string(prefix));
    while (next != inherited_.end() && next->first.starts_with(prefix))
        taken.insert(inherited_.extract(next++));
    return taken;
}

void ServiceManager::keep(const std::string& name, const FileDescriptor& descriptor) {
    const int number = descriptor.get();
    const int result =
        sd_pid_notify_with_fds(0, 0, fmt::format("FDSTORE=1\nFDPOLL=0\nFDNAME={}", name).c_str(), &number, 1);
    if (result < 0)
        log::warning("a RAM disk will not outlast a restart, as systemd did not take it: {}",
                     errno_text(-result));
    const std::lock_guard lock(mutex_);
    stored_.insert(name);
}

void ServiceManager::drop(const std::string& name) {
    notify("FDSTOREREMOVE=1\nFDNAME=" + name);
    const std::lock_guard lock(mutex_);
    stored_.erase(name);
}

void ServiceManager::keep_until_closed(const std::string& name, std::span<const int> descriptors) {
    const std::string message = "FDSTORE=1\nFDNAME=" + name;
    while (!descriptors.empty()) {
        const size_t count = std::min(descriptors.size(), descriptors_per_message);
        const int result = sd_pid_notify_with_fds(0, 0, message.c_str(), descriptors.data(), count);
        if (result < 0) throw_errno("systemd did not take them", -result);
        descriptors = descriptors.subspan(count);
    }
}

size_t ServiceManager::room_for(const std::string& name) {
    const std::lock_guard lock(mutex_);
    size_t used = std::string_view("LISTEN_FDNAMES=").size();
    for (const std::string& each : stored_) used += each.size() + 1;
    return std::min(capacity_ - std::min(capacity_, stored_.size()),
                    (longest_variable - std::min(longest_variable, used)) / (name.size() + 1));
}

}  // namespace nvmeofd::process
