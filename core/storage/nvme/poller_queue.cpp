#include "core/storage/nvme/poller_queue.hpp"

#include <sys/eventfd.h>

#include "core/storage/blocking_io.hpp"

namespace nvmeofd::storage::nvme {
namespace {

/// A poller counts as busy once it has finished this many operations without sleeping. One that sleeps for
/// each command thus never pays for masking and unmasking.
constexpr size_t busy_after = 16;

}  // namespace

PollerQueue::PollerQueue(Engine& engine, Controller& controller, Queue& queue)
    : engine_(engine),
      controller_(controller),
      queue_(queue),
      interrupts_(engine.poller(), controller.interrupt_event(queue), [this] {
          // Pollers that share a queue share its event, so the one that clears it reaps for all.
          eventfd_t count = 0;
          if (eventfd_read(controller_.interrupt_event(queue_), &count) == 0) exchange();
      }) {
    client_.wake = [&poller = engine.poller()] { poller.post([] {}); };
    queue_.count_pollers(+1, 0);
    engine_.poller().add(*this);
}

PollerQueue::~PollerQueue() {
    engine_.poller().remove(*this);
    set_busy(false);
    queue_.count_pollers(-1, 0);
}

void PollerQueue::update_windows() {
    memory_changes_ = engine_.memory_changes();
    std::vector<Mapped> before = std::exchange(mapped_, {});
    for (const auto& [signed_key, registered] : engine_.registered()) {
        const auto key = static_cast<size_t>(signed_key);
        const bool is_kept = key < before.size() && before[key].registration == registered.number;
        mapped_.resize(key + 1);
        mapped_[key] = {registered.number,
                        is_kept ? before[key].window : controller_.open_window(registered.memory)};
    }
}

bool PollerQueue::poll() {
    return outstanding_ != 0 && exchange();
}

bool PollerQueue::exchange() {
    const bool sends = !client_.submitted.empty();
    size_t finished = 0;
    for (Io* io = queue_.exchange(client_); io; ++finished) {
        Io& done = *std::exchange(io, io->next);
        complete_with(engine_, done, done.error);
    }
    outstanding_ -= finished;
    if ((finished_since_sleep_ += finished) >= busy_after) set_busy(true);
    return sends || finished != 0;
}

void PollerQueue::arm() {
    finished_since_sleep_ = 0;
    set_busy(false);
    follow_registrations();  // or an idle SSD would keep freed memory pinned
}

void PollerQueue::set_busy(bool busy) {
    if (std::exchange(busy_, busy) != busy) queue_.count_pollers(busy ? -1 : +1, busy ? +1 : -1);
}

}  // namespace nvmeofd::storage::nvme
