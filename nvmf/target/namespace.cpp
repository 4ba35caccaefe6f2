#include "nvmf/target/namespace.hpp"

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace nvmeofd::target {

WriteGate& Namespace::gate() {
    const std::lock_guard lock(mutex_);
    if (!gate_) gate_ = std::make_unique<WriteGate>();
    return *gate_;
}

void Namespace::sync(Workers& workers, std::shared_ptr<storage::Disk> disk, std::function<void(bool)> done) {
    {
        const std::lock_guard lock(mutex_);
        syncs_.push_back({std::move(disk), std::move(done)});
        if (std::exchange(syncing_, true)) return;
    }
    workers.run([self = shared_from_this()] { self->run_syncs(); });
}

void Namespace::run_syncs() {
    for (;;) {
        std::vector<Sync> round;
        {
            const std::lock_guard lock(mutex_);
            round.swap(syncs_);
            syncing_ = !round.empty();
            if (!syncing_) return;
        }
        const storage::Disk* synced = nullptr;
        for (const Sync& asked : round) {
            try {
                if (synced != asked.disk.get() && !asked.disk->flush_failed()) asked.disk->sync();
            } catch (const Error& error) {
                log::error("subsystem {} namespace {}: {}", quote(subsystem), nsid, error.what());
                asked.disk->mark_flush_failed();
            }
            synced = asked.disk.get();
            asked.done(!asked.disk->flush_failed());
        }
    }
}

Status NamespaceView::path_status() const {
    if (ana_state == AnaState::inaccessible) return status::ana_inaccessible;
    if (ana_state == AnaState::persistent_loss) return status::ana_persistent_loss;
    return status::success;
}

Status NamespaceView::read_status() const {
    if (const Status path = path_status()) return path;
    return reserved == Access::none ? status::reservation_conflict : status::success;
}

Status NamespaceView::flush_status() const {
    if (const Status path = path_status()) return path;
    return reserved == Access::read_write ? status::success : status::reservation_conflict;
}

Status NamespaceView::write_status() const {
    if (const Status flush = flush_status()) return flush;
    return write_protected ? status::write_protected : status::success;
}

}  // namespace nvmeofd::target
