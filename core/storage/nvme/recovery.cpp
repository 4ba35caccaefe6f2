// What a Controller does when its SSD fails. All of it runs on the supervising worker, with the device's
// lock.
//
// A command's memory is released only by its completion, or after the device has been closed. So the SSD
// never writes to a buffer that has gone to another command.
#include <algorithm>

#include "core/error.hpp"
#include "core/storage/nvme/controller.hpp"

namespace nvmeofd::storage::nvme {

void Controller::check() {
    if (device_->is_being_removed()) {
        bool was_shut_down = false;
        try {
            shut_down();
            was_shut_down = true;
        } catch (const Error& error) {
            log::warning("{} {}", name_, error.what());
        }
        return give_up("has been removed", was_shut_down);
    }
    std::string fault = admin_->fault();
    for (Queue& queue : queues_) {
        if (fault.empty()) fault = queue.check(timing_.command / timing_.check);
    }
    if (!fault.empty()) recover(fault);
}

void Controller::recover(const std::string& fault) {
    for (Queue& queue : queues_) queue.suspend();
    if (std::ranges::any_of(queues_, &Queue::has_resent_commands))
        return give_up(fault + ", although it was reset", false);

    log::warning("{} {}, and is being reset", name_, fault);
    try {
        try {
            restart();
        } catch (const Error& error) {
            if (error.code() == ESTALE) throw;
            device_->reset();
            restart();
        }
    } catch (const Error& error) {
        return give_up(fmt::format("{}, and the reset has failed: {}", fault, error.what()), false);
    }
    for (Queue& queue : queues_) queue.resume();
    log::info("{} works again", name_);
}

/// Throws ESTALE if commands that were made for the SSD as it was must not be sent again.
void Controller::restart() {
    admin_->disable();
    admin_->enable();
    const auto is_unchanged = [this](const auto& disk) {
        return identify_namespace(*admin_, info_, disk.second.nsid) == disk.second;
    };
    if (identify_controller(*admin_) != info_ || !std::ranges::all_of(disks_, is_unchanged))
        throw Error("it is not the disk that it was", ESTALE);
    if (admin_->negotiate_queues(queues_.size()) < queues_.size()) throw Error("it has fewer queues", ESTALE);
    check_power_stayed_on();
    create_queues();
}

/// A reset keeps the volatile write cache, but an SSD that has lost power would flush an empty one.
void Controller::check_power_stayed_on() {
    const std::optional<Health> before = health();
    const bool has_answered = update_health();
    if (!info_.has_write_cache || !before || (has_answered && before->power_cycles == health()->power_cycles))
        return;
    log::error("{} {} lost power, and with it any writes in its cache", name_,
               has_answered ? "has" : "refuses to say whether it has");
    for (const auto& [disk, space] : disks_) disk->mark_flush_failed();
}

void Controller::give_up(const std::string& reason, bool was_shut_down) {
    log::error("{} {}; it is closed", name_, reason);
    for (Queue& queue : queues_) queue.suspend();
    device_ = nullptr;
    {
        // Before the commands fail, so that the check which follows a failure finds the disk gone.
        const std::lock_guard lock(mutex_);
        failure_ = reason;
    }
    for (Queue& queue : queues_) queue.abandon(was_shut_down || !info_.has_write_cache);
}

}  // namespace nvmeofd::storage::nvme
