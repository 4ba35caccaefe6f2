// Makes /dev/infiniband/uverbs0 exist for this process. Mapping it needs no help: it is the card's file
// of doorbell pages.
#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstdarg>

#include "tests/bench/soft_connectx/card.hpp"
#include "tests/bench/soft_connectx/uverbs.hpp"

namespace bench::soft_connectx {
namespace {

enum class Opened : uint8_t { other, device, completion_channel };
constinit std::array<std::atomic<Opened>, 65536> opened{};

bool is_device(int descriptor) {
    return size_t(descriptor) < opened.size() && opened[descriptor] == Opened::device;
}

bool is_device(const char* path) {
    return std::strcmp(path, "/dev/infiniband/uverbs0") == 0;
}

int describe_device(struct stat* out) {
    *out = {};
    out->st_mode = S_IFCHR | 0666;
    out->st_rdev = makedev(231, 192);  // as in sysfs/
    return 0;
}

template <class T>
T result_or_errno(int code, T result) {
    return code ? (errno = code, -1) : result;
}

/// libibverbs finds the card in the sysfs that lies beside this file.
[[gnu::constructor]] void choose_sysfs() {
    setenv("SYSFS_PATH", SOFT_CONNECTX_SYSFS, 1);
}

}  // namespace

void note_completion_channel(int descriptor) {
    opened.at(descriptor) = Opened::completion_channel;
    ++card().open_channels;
}

}  // namespace bench::soft_connectx

using namespace bench;
using namespace bench::soft_connectx;

extern "C" {

int open(const char* path, int flags, ...) {
    if (is_device(path)) {
        const int descriptor = fcntl(card().registers_file, F_DUPFD_CLOEXEC, 0);
        if (descriptor >= 0) opened.at(descriptor) = Opened::device;
        return descriptor;
    }
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return REAL(open)(path, flags, mode);
}

int close(int descriptor) {
    if (size_t(descriptor) < opened.size() &&
        opened[descriptor].exchange(Opened::other) == Opened::completion_channel) {
        --card().open_channels;
    }
    return REAL(close)(descriptor);
}

int stat(const char* path, struct stat* out) noexcept {
    return is_device(path) ? describe_device(out) : REAL(stat)(path, out);
}

int fstat(int descriptor, struct stat* out) noexcept {
    return is_device(descriptor) ? describe_device(out) : REAL(fstat)(descriptor, out);
}

/// ThreadSanitizer's fstat() calls this older form.
int __fxstat(int /*version*/, int descriptor, struct stat* out) noexcept {
    return is_device(descriptor) ? describe_device(out) : fstatat(descriptor, "", out, AT_EMPTY_PATH);
}

ssize_t write(int descriptor, const void* data, size_t bytes) {
    if (!is_device(descriptor)) return REAL(write)(descriptor, data, bytes);
    return result_or_errno<ssize_t>(write_command(descriptor, {static_cast<const std::byte*>(data), bytes}),
                                    bytes);
}

int ioctl(int descriptor, unsigned long request, ...) noexcept {
    va_list rest;
    va_start(rest, request);
    void* const argument = va_arg(rest, void*);
    va_end(rest);
    if (!is_device(descriptor)) return REAL(ioctl)(descriptor, request, argument);
    if (request != RDMA_VERBS_IOCTL) return result_or_errno(ENOTTY, 0);
    return result_or_errno(ioctl_command(*static_cast<ib_uverbs_ioctl_hdr*>(argument)), 0);
}

/// Where the kernel lists RDMA devices over netlink, libibverbs would not look at SYSFS_PATH.
int socket(int family, int type, int protocol) noexcept {
    if (family == AF_NETLINK && protocol == NETLINK_RDMA) return result_or_errno(EPROTONOSUPPORT, 0);
    return REAL(socket)(family, type, protocol);
}
}
