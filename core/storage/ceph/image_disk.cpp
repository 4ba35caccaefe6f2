#include "core/storage/ceph/image_disk.hpp"

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/storage/engine.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace nvmeofd::storage::ceph {
namespace {

/// librbd's own default: smaller pieces may free nothing on an OSD.
constexpr uint32_t discard_granularity = 64 * KiB;

Outcome outcome_of_error(int error) {
    switch (error) {
    case 0: return Outcome::done;
    case ENOSPC:
    case EDQUOT: return Outcome::no_space;
    case EROFS: return Outcome::read_only;
    case ESHUTDOWN:  // blocklisted
    case ENOENT:     // the snapshot or the pool was removed
    case EINVAL:     // the image has shrunk
        return Outcome::gone;
    default: return Outcome::failed;
    }
}

class ImageChannel final : public Channel, private Image::Listener {
public:
    ImageChannel(Engine& engine, const Session& session, Image& image, bool read_only)
        : engine_(engine), session_(session), image_(image), read_only_(read_only) {}

    void submit(Io& io) override {
        io.error = 0;
        // Without a cache, what has been written is stable already.
        if (io.operation == Operation::flush) return engine_.complete(io, Outcome::done);
        if (io.operation == Operation::copy) return engine_.complete(io, Outcome::unsupported);
        if (io.operation != Operation::read && read_only_) return engine_.complete(io, Outcome::read_only);
        if (!session_.has_lease()) return engine_.complete(io, Outcome::gone);
        image_.start(io, *this);
    }

private:
    void ended(Io& io, int64_t result) override {
        const bool cut_short = io.operation == Operation::read && static_cast<uint64_t>(result) != io.length;
        io.error = static_cast<int16_t>(result < 0 ? -result : cut_short ? EINVAL : 0);

        // Posted under the lock, while `io` is still in flight and so this channel still exists.
        const std::lock_guard lock(mutex_);
        if (ended_.empty()) engine_.poller().post([this] { deliver(); });
        ended_.push(io);
    }

    void deliver() {
        const std::lock_guard lock(mutex_);
        ended_.consume([this](Io& io) { engine_.complete(io, outcome_of_error(io.error)); });
    }

    Engine& engine_;
    const Session& session_;
    Image& image_;
    const bool read_only_;

    std::mutex mutex_;
    Fifo<Io> ended_;
};

}  // namespace

ImageDisk::ImageDisk(std::shared_ptr<Session> session, const std::string& image, const std::string& snapshot,
                     bool read_only)
    : session_(std::move(session)),
      image_(session_->client().open(image, snapshot)),
      id_(image_->id()),
      is_snapshot_(!snapshot.empty()),
      read_only_(read_only || is_snapshot_) {
    if (read_only_ || image_->blocklists_on_break()) return;
    log::warning(
        "the RBD image {} or its pool turns rbd_blocklist_on_break_lock off, so another client that has "
        "frozen can wake and overwrite newer data; undo that with `rbd config image remove` or `rbd config "
        "pool remove`",
        quote(image));
}

void ImageDisk::claim() {
    claim_.emplace(*session_, id_);
    if (is_snapshot_) return;

    // A dead client may also hold librbd's exclusive lock. librbd would wait for its watch to time out and
    // then blocklist it for one hour, replacing our ten-year entry. rbd_lock_break() would do the same. A
    // client that still watches the image is left to librbd, which delays our writes until that client has
    // released the lock or been blocklisted.
    const std::optional<std::string> owner = image_->lock_owner();
    if (!owner) return;
    if (!session_->has_blocklisted(*owner)) {
        // Asked twice, as a client that closes the image meanwhile stops watching it too.
        if (image_->is_watched_by(*owner) || image_->lock_owner() != owner) return;
        session_->blocklist(*owner);
    }
    const Lock lock = exclusive_lock_of(id_);
    const std::optional<LockHolder> holder = session_->client().holder(lock);
    if (holder && holder->address == *owner) session_->client().break_lock(lock, *holder);
}

std::unique_ptr<Channel> ImageDisk::attach(Engine& engine) {
    NVMEOFD_ASSERT(claim_.has_value());
    return std::make_unique<ImageChannel>(engine, *session_, *image_, read_only_);
}

Geometry ImageDisk::measure() {
    if (claim_ && !session_->has_lease()) throw Error("the lease on its ANA group has run out", ENOENT);
    return {.size = image_->size(),
            .physical_block = page_bytes,
            .discard_granularity = discard_granularity,
            .read_only = read_only_,
            .discard_zeroes = true};
}

}  // namespace nvmeofd::storage::ceph
