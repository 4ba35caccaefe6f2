#include "tests/unit/daemon/system_calls.hpp"

#include <fcntl.h>
#include <sys/types.h>

#include <cerrno>
#include <cstdarg>
#include <memory>
#include <mutex>
#include <utility>

namespace nvmeofd::test {
namespace {

std::mutex observer_mutex;
std::shared_ptr<ObservedCalls::Observer> present_observer;
thread_local bool inside_observer = false;

bool call_fails(std::string_view call) {
    std::unique_lock lock(observer_mutex);
    const auto observer = present_observer;
    lock.unlock();
    if (!observer || std::exchange(inside_observer, true)) return false;
    const int code = (*observer)(call);
    inside_observer = false;
    if (code) errno = code;
    return code != 0;
}

}  // namespace

ObservedCalls::ObservedCalls(Observer observer) {
    const std::lock_guard lock(observer_mutex);
    present_observer = std::make_shared<Observer>(std::move(observer));
}

ObservedCalls::~ObservedCalls() {
    const std::lock_guard lock(observer_mutex);
    present_observer.reset();
}

// The linker sends the calls here: see --wrap in CMakeLists.txt.
extern "C" {

int __real_open(const char* path, int flags, ...);
int __wrap_open(const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return call_fails("open") ? -1 : __real_open(path, flags, mode);
}

ssize_t __real_write(int descriptor, const void* data, size_t length);
ssize_t __wrap_write(int descriptor, const void* data, size_t length) {
    return call_fails("write") ? -1 : __real_write(descriptor, data, length);
}

int __real_fsync(int descriptor);
int __wrap_fsync(int descriptor) {
    return call_fails("fsync") ? -1 : __real_fsync(descriptor);
}

int __real_fdatasync(int descriptor);
int __wrap_fdatasync(int descriptor) {
    return call_fails("fdatasync") ? -1 : __real_fdatasync(descriptor);
}

int __real_rename(const char* from, const char* to);
int __wrap_rename(const char* from, const char* to) {
    return call_fails("rename") ? -1 : __real_rename(from, to);
}

int __real_unlink(const char* path);
int __wrap_unlink(const char* path) {
    return call_fails("unlink") ? -1 : __real_unlink(path);
}

int __real_mkdir(const char* path, mode_t mode);
int __wrap_mkdir(const char* path, mode_t mode) {
    return call_fails("mkdir") ? -1 : __real_mkdir(path, mode);
}
}

}  // namespace nvmeofd::test
