#include "core/storage/blocking_io.hpp"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/units.hpp"

namespace nvmeofd::storage {
namespace {

/// Repeats `step(bytes done so far)`, a system call that may stop short, until all is done.
template <class Step>
int until_done(uint64_t length, Step step) {
    for (uint64_t done = 0; done < length;) {
        const ssize_t count = step(done);
        if (count == 0) return past_the_end;
        if (count < 0 && errno != EINTR) return errno;
        if (count > 0) done += count;
    }
    return 0;
}

int change_space(int descriptor, int mode, uint64_t offset, uint64_t length) {
    if (length == 0) return 0;
    const int result = TEMP_FAILURE_RETRY(fallocate(descriptor, mode | FALLOC_FL_KEEP_SIZE, offset, length));
    return result == 0 ? 0 : errno;
}

}  // namespace

int read_fully(int descriptor, std::byte* data, uint64_t length, uint64_t offset) {
    return until_done(
        length, [&](uint64_t done) { return pread(descriptor, data + done, length - done, offset + done); });
}

int write_fully(int descriptor, const std::byte* data, uint64_t length, uint64_t offset, int flags) {
    return until_done(length, [&](uint64_t done) {
        const iovec rest{.iov_base = const_cast<std::byte*>(data + done), .iov_len = length - done};
        if (flags == 0) return pwrite(descriptor, rest.iov_base, rest.iov_len, offset + done);
        return pwritev2(descriptor, &rest, 1, offset + done, flags);
    });
}

int punch_hole(int descriptor, uint64_t offset, uint64_t length) {
    return change_space(descriptor, FALLOC_FL_PUNCH_HOLE, offset, length);
}

int release_memory(int descriptor, uint64_t offset, uint64_t length) {
    constexpr uint64_t step = 2 * MiB;
    for (const uint64_t end = offset + length; offset < end;) {
        // Steps end on page boundaries: a page that is cut in two is zeroed, but not freed.
        const uint64_t piece = std::min(end - offset, step - offset % step);
        if (const int error = punch_hole(descriptor, offset, piece)) return error;
        offset += piece;
    }
    return 0;
}

int zero_range(int descriptor, uint64_t offset, uint64_t length, bool may_discard) {
    // Disks refuse these two with all sorts of errors. A real fault shows again in the plain write.
    if (may_discard && punch_hole(descriptor, offset, length) == 0) return 0;
    if (change_space(descriptor, FALLOC_FL_ZERO_RANGE, offset, length) == 0) return 0;

    // Never written. Without const it takes up neither room in the program nor resident memory.
    alignas(page_bytes) static std::array<std::byte, MiB> zeroes;
    return until_done(length, [&](uint64_t done) {
        return pwrite(descriptor, zeroes.data(), std::min<uint64_t>(zeroes.size(), length - done),
                      offset + done);
    });
}

int copy_range(int descriptor, uint64_t source, uint64_t destination, uint64_t length) {
    if (source < destination + length && destination < source + length) return cannot_copy;
    const int error = until_done(length, [&](uint64_t done) {
        auto from = static_cast<off64_t>(source + done);
        auto to = static_cast<off64_t>(destination + done);
        return copy_file_range(descriptor, &from, descriptor, &to, length - done, 0);
    });
    // The ranges are apart, so the caller can start over even if a part has been copied.
    const bool refused = error == EINVAL || error == EOPNOTSUPP || error == ENOSYS || error == EPERM;
    return refused ? cannot_copy : error;
}

Outcome outcome_of(int error) {
    switch (error) {
    case 0: return Outcome::done;
    case cannot_copy: return Outcome::unsupported;
    case ENOSPC:
    case EDQUOT:
    case EFBIG: return Outcome::no_space;
    case EROFS:
    case EPERM: return Outcome::read_only;  // a write-protected device, or an immutable file
    case past_the_end:
    case ENODEV:
    case ENOMEDIUM:
    case ESTALE: return Outcome::gone;
    default: return Outcome::failed;
    }
}

}  // namespace nvmeofd::storage
