#include "nvmf/target/io/write_pause.hpp"

namespace nvmeofd::target {

WritePause::WritePause(const Listing& listing, Workers& workers, std::function<void(bool)> flushed)
    : namespace_(listing.shared) {
    const auto flush = [ticket = ticket_, shared = namespace_, disk = listing.settings.disk, &workers,
                        flushed = std::move(flushed)] { shared->sync(workers, disk, flushed); };
    ticket_->cover_everything();
    if (namespace_->gate().wait(*ticket_, flush)) flush();
}

WritePause::~WritePause() {
    WriteGate& gate = namespace_->gate();
    if (!gate.give_up(*ticket_)) gate.leave(*ticket_);
}

}  // namespace nvmeofd::target
