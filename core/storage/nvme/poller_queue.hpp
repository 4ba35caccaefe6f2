#pragma once

#include "core/storage/engine.hpp"
#include "core/storage/nvme/controller.hpp"

namespace nvmeofd::storage::nvme {

/// One poller's use of one of a controller's queues, for all namespaces. It belongs to the poller's thread,
/// and is destroyed with nothing in flight.
class PollerQueue final : private Source {
public:
    PollerQueue(Engine& engine, Controller& controller, Queue& queue);
    ~PollerQueue() override;

    Queue::Client& client() { return client_; }

    [[gnu::always_inline]] void submit(Io& io, const Queue::Origin& origin) {
        ++outstanding_;
        Queue::submit(io, origin, io.operation <= Operation::write ? dma_address_of(io) : 0);
    }

private:
    struct Mapped {
        uint64_t registration = 0;
        std::shared_ptr<Window> window;
    };

    /// 0 for memory that is not registered, or not mapped yet.
    [[gnu::always_inline]] uint64_t dma_address_of(const Io& io) {
        follow_registrations();
        const auto key = static_cast<uint16_t>(io.memory);
        if (key >= mapped_.size()) return 0;
        const Window& window = *mapped_[key].window;
        const uint64_t address = window.address.load(std::memory_order_acquire);
        return address ? address + (io.data - window.memory.data()) : 0;
    }

    void follow_registrations() {
        if (engine_.memory_changes() != memory_changes_) [[unlikely]] {
            update_windows();
        }
    }

    void update_windows();
    bool poll() override;
    void arm() override;
    bool exchange();
    void set_busy(bool busy);

    Engine& engine_;
    Controller& controller_;
    Queue& queue_;
    Queue::Client client_;
    size_t outstanding_ = 0;

    std::vector<Mapped> mapped_;  ///< by key
    uint64_t memory_changes_ = 0;

    size_t finished_since_sleep_ = 0;
    bool busy_ = false;
    Watch interrupts_;
};

}  // namespace nvmeofd::storage::nvme
