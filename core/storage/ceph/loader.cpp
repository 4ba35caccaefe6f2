#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>

#include "core/error.hpp"
#include "core/storage/ceph/client.hpp"

namespace nvmeofd::storage::ceph {
namespace {

using Entry = decltype(&nvmeofd_rbd_connect_2);

Entry load_plugin() {
    const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
    const std::string file = program.parent_path().parent_path() / "lib/nvmeofd/rbd.so";
    void* const plugin = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!plugin) {
        throw Error(fmt::format("cannot load the plug-in for Ceph: {}; install nvmeofd-rbd", dlerror()));
    }
    void* const entry = dlsym(plugin, "nvmeofd_rbd_connect_2");
    if (!entry) {
        throw Error(
            fmt::format("{} is from another release; install the one that matches, and restart", file));
    }
    return reinterpret_cast<Entry>(entry);
}

}  // namespace

std::unique_ptr<Client> connect(const PoolAddress& address) {
    // After a failure this is tried again, so the plug-in can be installed while the daemon runs.
    static const Entry entry = load_plugin();
    return std::unique_ptr<Client>(entry(address));
}

}  // namespace nvmeofd::storage::ceph
