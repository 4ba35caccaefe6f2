#include "daemon/process/locked_memory.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace nvmeofd::process {
namespace {

bool may_exceed_limit() {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities{};
    return syscall(SYS_capget, &header, capabilities.data()) == 0 &&
           (capabilities[0].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

}  // namespace

std::optional<uint64_t> locked_memory_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY || may_exceed_limit())
        return std::nullopt;
    return limit.rlim_cur;
}

}  // namespace nvmeofd::process
