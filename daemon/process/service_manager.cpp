#include "daemon/process/service_manager.hpp"

#include <systemd/sd-daemon.h>

#include "core/error.hpp"
#include "core/log.hpp"

namespace nvmeofd::process {
namespace {

void notify(const std::string& message) {
    const int result = sd_notify(0, message.c_str());
    if (result < 0) log::debug("cannot notify the service manager: {}", errno_text(-result));
}

}  // namespace

ServiceManager::ServiceManager() : present_(std::getenv("NOTIFY_SOCKET") != nullptr) {
    uint64_t microseconds = 0;
    if (sd_watchdog_enabled(1, &microseconds) > 0) watchdog_ = std::chrono::microseconds(microseconds);

    char** names = nullptr;
    const int count = sd_listen_fds_with_names(1, &names);
    const std::unique_ptr<char*, decltype(&std::free)> list(names, std::free);
    for (int i = 0; i < count; ++i) {
        const std::unique_ptr<char, decltype(&std::free)> name(names[i], std::free);
        inherited_.emplace(name.get(), FileDescriptor(SD_LISTEN_FDS_START + i));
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
    const std::lock_guard lock(inherited_mutex_);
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
}

void ServiceManager::drop(const std::string& name) {
    notify("FDSTOREREMOVE=1\nFDNAME=" + name);
}

}  // namespace nvmeofd::process
