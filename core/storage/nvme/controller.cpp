#include "core/storage/nvme/controller.hpp"

#include <sys/eventfd.h>

#include <algorithm>

#include "core/error.hpp"

namespace nvmeofd::storage::nvme {

/// Admin's errors lack their subject.
template <class Step>
auto Controller::naming_errors(Step step) {
    try {
        return step();
    } catch (const Error& error) {
        throw Error(name_ + " " + error.what(), error.code());
    }
}

Controller::Controller(std::string name, std::unique_ptr<PciDevice> device, unsigned queues, Workers& workers,
                       const Timing& timing)
    : name_(std::move(name)), timing_(timing), device_(std::move(device)) {
    // Before the first admin command, which would otherwise raise a pin interrupt that nothing handles.
    while (interrupts_.size() < std::min(queues, device_->vectors())) {
        if (!interrupts_.emplace_back(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)))
            throw_errno("cannot make an eventfd");
    }
    device_->route_interrupts(interrupts_);
    naming_errors([this] { start(); });

    std::promise<void> ended;
    supervised_ = ended.get_future();
    workers.run([this, ended = std::move(ended)]() mutable {
        supervise();
        ended.set_value();
    });
}

void Controller::start() {
    admin_.emplace(*device_, timing_.command);
    admin_->disable();  // a process that was killed leaves it enabled, where the kernel cannot reset it
    admin_->enable();
    info_ = identify_controller(*admin_);
    const unsigned count = admin_->negotiate_queues(interrupts_.size());
    for (unsigned id = 1; id <= count; ++id) queues_.emplace_back(name_, *device_, *admin_, id, info_.limits);
    create_queues();
    update_health();
    for (Queue& queue : queues_) queue.resume();
}

void Controller::create_queues() {
    for (Queue& queue : queues_) {
        queue.clear_rings();
        admin_->create_queues(queue.rings(), queue.vector());
    }
}

Controller::~Controller() {
    {
        const std::lock_guard lock(mutex_);
        closing_ = true;
    }
    wakeup_.notify_one();
    supervised_.wait();
    try {
        if (device_) shut_down();
    } catch (const Error& error) {
        log::warning("{} {}", name_, error.what());
    }
}

/// Deleting a queue ends its commands, so none can fill the cache after the shutdown has emptied it.
void Controller::shut_down() {
    for (Queue& queue : queues_) queue.suspend();
    try {
        for (const Queue& queue : queues_) admin_->delete_queues(queue.rings());
    } catch (const Error&) {
        admin_->shut_down(timing_.shutdown);  // which still saves what is in the cache by now
        throw;
    }
    admin_->shut_down(timing_.shutdown);
}

NamespaceInfo Controller::add(Disk& disk, uint32_t nsid) {
    const std::lock_guard lock(device_mutex_);
    check_is_usable();
    return disks_[&disk] = naming_errors([&] { return identify_namespace(*admin_, info_, nsid); });
}

void Controller::remove(Disk& disk) {
    const std::lock_guard lock(device_mutex_);
    disks_.erase(&disk);
}

void Controller::check_is_usable() const {
    const std::lock_guard lock(mutex_);
    if (!failure_.empty()) throw Error(name_ + " " + failure_, ENOENT);
}

std::optional<Health> Controller::health() const {
    const std::lock_guard lock(mutex_);
    return health_;
}

std::shared_ptr<Window> Controller::open_window(std::span<std::byte> memory) {
    auto window = std::make_shared<Window>();
    window->memory = memory;
    const std::lock_guard lock(mutex_);
    windows_.push_back(window);
    windows_wanted_ = true;
    wakeup_.notify_one();
    return window;
}

// On the supervising worker

void Controller::supervise() {
    const SystemClock clock;
    Time check_due = clock.now() + timing_.check;
    Time health_due = clock.now() + timing_.health;
    const auto has_work = [this] { return std::exchange(windows_wanted_, false) || closing_; };
    for (std::unique_lock lock(mutex_); failure_.empty(); lock.lock()) {
        wakeup_.wait_until(lock, check_due, has_work);
        if (closing_) return;
        lock.unlock();

        const std::lock_guard device_lock(device_mutex_);
        update_windows();
        if (clock.now() < check_due) continue;
        check();
        check_due = clock.now() + timing_.check;
        // An SSD that hangs would not answer this either, and its reset would come that much later.
        if (!device_ || clock.now() < health_due || std::ranges::any_of(queues_, &Queue::has_slow_commands))
            continue;
        health_due = clock.now() + timing_.health;
        try {
            update_health();
        } catch (const Error& error) {
            recover(error.what());
        }
    }
}

/// A poller drops a window only when no command uses it. If its memory was freed before it was mapped, the
/// mapping fails or pins other pages for a moment, and no command gets its address.
void Controller::update_windows() {
    std::list<std::shared_ptr<Window>> windows;
    std::unique_lock lock(mutex_);
    windows.swap(windows_);
    lock.unlock();
    std::erase_if(windows, [this](const std::shared_ptr<Window>& window) {
        if (window.use_count() > 1) return false;
        if (window->address) device_->unmap(window->address);
        return true;
    });
    for (const std::shared_ptr<Window>& window : windows) {
        try {
            if (!std::exchange(window->tried, true)) window->address = device_->map(window->memory);
        } catch (const Error& error) {
            if (error.code() != EFAULT) log::warning("{}. Their data is copied instead", error.what());
        }
    }
    lock.lock();
    windows_.splice(windows_.begin(), windows);
}

bool Controller::update_health() {
    const std::optional<Health> latest = read_health(*admin_);
    if (!latest) return false;
    const std::lock_guard lock(mutex_);
    health_ = latest;
    return true;
}

}  // namespace nvmeofd::storage::nvme
