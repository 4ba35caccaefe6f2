// A library to preload into the volume service. It gives any filesystem reflinks, by copying, and obeys these
// files in the folder $VOLUME_FAULTS:
//
//   no-reflinks   FICLONE is refused
//   hold-copies   FICLONE waits until the file is gone, and creates `copy-is-held`
//   space         "SIZE USED", in bytes, for fstatvfs() to report
//   kill-at       a number N: SIGKILL just before the Nth step from now; each step is added to `steps`
//
// A step is a call that changes a file, a request that changes the daemon, or the reply to one.

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr const char* changing_requests[] = {"\"serve_volume\"",  "\"unserve_volume\"", "\"attach_volume\"",
                                             "\"detach_volume\"", "\"pause_writes\"",   "\"resume_writes\""};

pthread_mutex_t step_mutex = PTHREAD_MUTEX_INITIALIZER;
thread_local bool awaits_reply = false;

FILE* open_order(const char* name, const char* mode) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("VOLUME_FAULTS"), name);
    return fopen(path, mode);
}

bool is_ordered(const char* name) {
    FILE* const file = open_order(name, "re");
    return file && fclose(file) == 0;
}

void add_line(const char* name, const char* line) {
    FILE* const file = open_order(name, "ae");
    fprintf(file, "%s\n", line);
    fclose(file);
}

/// Keeps errno, as the service calls unlink() between a failure and its message.
void step(const char* name) {
    const int code = errno;
    pthread_mutex_lock(&step_mutex);
    if (FILE* const file = open_order("kill-at", "r+e")) {
        char text[32] = {};
        const long left = fgets(text, sizeof text, file) ? strtol(text, nullptr, 10) : 0;
        add_line("steps", name);
        if (left == 1) raise(SIGKILL);
        rewind(file);
        fprintf(file, "%ld\n", left - 1);
        fclose(file);
    }
    pthread_mutex_unlock(&step_mutex);
    errno = code;
}

/// Holes stay holes.
int copy_data(int source, int target, off_t size) {
    char buffer[64 * 1024];
    for (off_t at = 0; (at = lseek(source, at, SEEK_DATA)) >= 0;) {
        const off_t length = lseek(source, at, SEEK_HOLE) - at;
        const ssize_t count =
            pread(source, buffer, length < off_t{sizeof buffer} ? length : sizeof buffer, at);
        if (count <= 0 || pwrite(target, buffer, count, at) != count) return -1;
        at += count;
    }
    return static_cast<int>(syscall(SYS_ftruncate, target, size));
}

int clone_file(int source, int target) {
    struct stat status {};
    if (fstat(source, &status) != 0) return -1;
    if (is_ordered("no-reflinks")) {
        errno = EOPNOTSUPP;
        return -1;
    }
    if (status.st_size == 0) return 0;  // the service's test for reflinks
    step("FICLONE");
    if (is_ordered("hold-copies")) add_line("copy-is-held", "");
    while (is_ordered("hold-copies")) usleep(2000);
    return copy_data(source, target, status.st_size);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int fsync(int file) {
    step("fsync");
    return static_cast<int>(syscall(SYS_fsync, file));
}

int ftruncate(int file, off_t size) noexcept {
    step("ftruncate");
    return static_cast<int>(syscall(SYS_ftruncate, file, size));
}

int rename(const char* from, const char* to) noexcept {
    step("rename");
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int unlink(const char* path) noexcept {
    step("unlink");
    return unlinkat(AT_FDCWD, path, 0);
}

int ioctl(int file, unsigned long request, ...) noexcept {
    va_list arguments;
    va_start(arguments, request);
    const long argument = va_arg(arguments, long);
    va_end(arguments);
    if (request == FICLONE) return clone_file(static_cast<int>(argument), file);
    return static_cast<int>(syscall(SYS_ioctl, file, request, argument));
}

ssize_t send(int socket, const void* data, size_t size, int flags) {
    for (const char* const request : changing_requests) {
        if (!memmem(data, size, request, strlen(request))) continue;
        step(request);
        awaits_reply = true;
    }
    return syscall(SYS_sendto, socket, data, size, flags, nullptr, 0);
}

ssize_t recv(int socket, void* data, size_t size, int flags) {
    const ssize_t count = syscall(SYS_recvfrom, socket, data, size, flags, nullptr, nullptr);
    if (awaits_reply) step("reply");
    awaits_reply = false;
    return count;
}

int fstatvfs(int file, struct statvfs* filesystem) noexcept {
    const auto real = reinterpret_cast<decltype(&fstatvfs)>(dlsym(RTLD_NEXT, "fstatvfs"));
    if (real(file, filesystem) != 0) return -1;
    if (FILE* const order = open_order("space", "re")) {
        char text[64] = {};
        char* rest = text;
        if (fgets(text, sizeof text, order)) {
            filesystem->f_frsize = 1;
            filesystem->f_blocks = strtoul(text, &rest, 10);
            filesystem->f_bfree = filesystem->f_bavail = filesystem->f_blocks - strtoul(rest, nullptr, 10);
        }
        fclose(order);
    }
    return 0;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
