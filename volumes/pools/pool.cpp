#include "volumes/pools/pool.hpp"

#include "config/values.hpp"
#include "daemon/state/durable_file.hpp"

namespace nvmeofd::volumes {

std::unique_ptr<Pool> make_pool(const config::Pool& settings, const FileDescriptor& lock) {
    if (settings.type == config::PoolType::directory) return make_directory_pool(settings);
    return settings.type == config::PoolType::lvm_thin ? make_lvm_thin_pool(settings, lock)
                                                       : make_rbd_pool(settings, lock);
}

std::string lock_name_of(const config::Pool& settings) {
    const std::string place = settings.type == config::PoolType::lvm_thin
                                  ? settings.volume_group
                                  : settings.location() + settings.ceph.ceph_config;
    return fmt::format("{}-{}", config::keyword(settings.type), state::short_digest(place));
}

}  // namespace nvmeofd::volumes
