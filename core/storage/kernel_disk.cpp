#include "core/storage/kernel_disk.hpp"

#include <fcntl.h>
#include <sys/uio.h>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/storage/blocking_io.hpp"
#include "core/storage/kernel_channel.hpp"
#include "core/text.hpp"

namespace nvmeofd::storage {
namespace {

std::string_view remedy_for_open(int code) {
    switch (code) {
    case EACCES:
    case EPERM:
        return "give the daemon access to it and to the folders above it (permissions, the service's "
               "sandbox, SELinux or AppArmor), or set \"read_only\" if it may only be read";
    case EROFS:
        return "make it writable (under systemd, ReadWritePaths= may have to name it), or set \"read_only\"";
    case EMFILE:
    case ENFILE: return "raise the limit on open files (LimitNOFILE= or ulimit -n)";
    case ENOSPC:
    case EDQUOT: return "free some space on its filesystem";
    case EFBIG: return "choose a size that its filesystem can hold in one file";
    default: return "check the path, and the kernel's log";
    }
}

}  // namespace

void throw_cannot_open(const std::string& path, int code) {
    if (code == ENOENT || code == ENXIO || code == ENODEV || code == ENOMEDIUM) {
        throw Error(
            fmt::format("{} is not there ({}); attach the disk, mount its filesystem or correct the path",
                        quote(path), errno_text(code)),
            ENOENT);
    }
    throw Error(fmt::format("cannot open {}: {}; {}", quote(path), errno_text(code), remedy_for_open(code)),
                code);
}

KernelDisk::KernelDisk(Traits traits, std::string path, FileDescriptor descriptor)
    : traits_(traits),
      path_(std::move(path)),
      descriptor_(std::move(descriptor)),
      read_only_((fcntl(descriptor_.get(), F_GETFL) & O_ACCMODE) == O_RDONLY),
      direct_((fcntl(descriptor_.get(), F_GETFL) & O_DIRECT) != 0) {}

std::unique_ptr<Channel> KernelDisk::attach(Engine& engine) {
    return std::make_unique<KernelChannel>(*this, engine);
}

void KernelDisk::throw_gone(std::string_view how) const {
    throw Error(fmt::format("{} {}; put the disk back, or correct the path", quote(path_), how), ENOENT);
}

int KernelDisk::perform(const Io& io) {
    const bool was_direct = direct();
    const int error = attempt(io);
    if (error != EINVAL) return error;
    // A read that continues from a file's unaligned end also gives EINVAL, though direct I/O works.
    if (io.offset + io.length > present_size()) return past_the_end;
    return was_direct && give_up_direct() ? attempt(io) : error;
}

int KernelDisk::attempt(const Io& io) {
    if (io.operation == Operation::read) return read_fully(descriptor(), io.data, io.length, io.offset);

    // Past its end a file would grow again, with zeroes for what was lost, and a device says ENOSPC.
    if (io.offset + io.length > present_size()) return past_the_end;
    switch (io.operation) {
    case Operation::write:
        return write_fully(descriptor(), io.data, io.length, io.offset,
                           io.durable && writes_through() ? RWF_DSYNC : 0);
    case Operation::discard: return release(io);
    case Operation::write_zeroes:
        return io.may_discard ? release(io) : zero_range(descriptor(), io.offset, io.length, false);
    default: return copy_range(descriptor(), io.source_offset, io.offset, io.length);
    }
}

/// A discard, or a write_zeroes that may discard.
int KernelDisk::release(const Io& io) {
    if (io.length == 0) return 0;
    if (discard_zeroes()) {
        // Hosts were told that the range reads as zeroes. A real fault shows again in the fallback.
        return discard(io.offset, io.length) == 0 ? 0 : zero_range(descriptor(), io.offset, io.length, false);
    }
    if (io.operation == Operation::write_zeroes) return zero_range(descriptor(), io.offset, io.length, true);
    const int error = discard(io.offset, io.length);
    return error == EOPNOTSUPP ? 0 : error;
}

/// Some filesystems take O_DIRECT at open, and only then turn out to need more alignment than ours.
bool KernelDisk::give_up_direct() {
    if (kind() != Kind::file) return false;
    if (fcntl(descriptor(), F_SETFL, fcntl(descriptor(), F_GETFL) & ~O_DIRECT) != 0) return false;
    if (direct_.exchange(false)) {
        log::warning(
            "the filesystem refused direct I/O on {}; it is served through the page cache from now on",
            quote(path_));
    }
    return true;
}

int KernelDisk::flush(uint64_t ticket) {
    // One at a time: Linux reports a lost write to only one of the fsyncs on an open file, so another
    // running beside it could succeed before the mark is set.
    const std::lock_guard lock(flush_mutex_);
    if (flush_failed()) return EIO;
    if (read_only_ || flushes_begun_.load() >= ticket) return 0;
    ++flushes_begun_;
    if (TEMP_FAILURE_RETRY(fdatasync(descriptor())) == 0) return 0;
    const int error = errno;
    mark_flush_failed();
    return error;
}

void KernelDisk::sync() {
    if (const int error = flush(flush_ticket())) {
        throw Error(fmt::format("cannot flush {}: {}; recent writes may be lost, so check the disk and the "
                                "data on it before it is opened again",
                                quote(path_), errno_text(error)),
                    error);
    }
}

}  // namespace nvmeofd::storage
