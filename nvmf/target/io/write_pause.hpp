#pragma once

#include "nvmf/target/namespace.hpp"

namespace nvmeofd::target {

/// Holds a namespace's whole write gate for as long as it exists. Commands that modify the disk wait, and
/// reads go on.
class WritePause {
public:
    /// `flushed` runs on a worker, once every earlier write has left the gate and the disk has been flushed.
    /// It may run after the pause has been destroyed, or never. The listing must have a disk.
    WritePause(const Listing& listing, Workers& workers, std::function<void(bool succeeded)> flushed);
    WritePause(const WritePause&) = delete;
    WritePause& operator=(const WritePause&) = delete;
    ~WritePause();

private:
    std::shared_ptr<Namespace> namespace_;

    /// Shared with the gate's callback, because another thread may be about to call that.
    std::shared_ptr<WriteGate::Ticket> ticket_ = std::make_shared<WriteGate::Ticket>();
};

}  // namespace nvmeofd::target
