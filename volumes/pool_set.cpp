#include "volumes/pool_set.hpp"

#include "config/load.hpp"

namespace nvmeofd::volumes {

std::filesystem::path locks_folder(const state::Directory& directory) {
    return directory.path() / "pool-locks";
}

void refuse_pool(const std::string& name) {
    throw Refusal(Refusal::Kind::not_found, "there is no pool " + quote(name));
}

std::string PoolSet::refresh() {
    std::unique_lock lock(refresh_mutex_);
    const uint64_t number = ++asked_;
    lock.unlock();
    const Json settings = daemon_.ask("volume_settings");
    const Json& theirs = settings.at("state_directory");
    std::error_code ignored;
    if (theirs.is_null() ||
        !std::filesystem::equivalent(theirs.get<std::string>(), directory_.path(), ignored)) {
        throw Error(fmt::format("nvmeofd does not use the state directory {}; give both the same --state-dir",
                                printable(directory_.path().native())));
    }
    lock.lock();
    // A later question may have been answered first.
    if (number < applied_) return epoch_;
    applied_ = number;
    if (settings.at("epoch") != epoch_) catalog_.load();
    epoch_ = settings.at("epoch");
    if (settings.at("text") == text_) return epoch_;
    const config::Loaded loaded = config::parse({"the daemon's configuration", settings.at("text")});
    if (!loaded.ok())
        throw Error(loaded.errors.front().text() + "; restart nvmeofd-volumes after an upgrade");
    apply(loaded.config);
    text_ = settings.at("text");
    return epoch_;
}

void PoolSet::apply(const config::Config& config) {
    log::set_level(config.log_level);
    const Pools former = all();
    Pools pools;
    for (const config::Pool& settings : config.pools) {
        const auto same =
            std::ranges::find_if(former, [&](const auto& pool) { return pool->settings() == settings; });
        const std::string name = lock_name_of(settings);
        PoolLock& lock = locks_.try_emplace(name, locks_folder(directory_) / name).first->second;
        pools.push_back(same != former.end() ? *same
                                             : std::make_shared<ManagedPool>(settings, lock, catalog_));
    }
    const std::lock_guard lock(mutex_);
    pools_ = std::move(pools);
    remote_management_ = pools_.empty() ? std::nullopt : config.remote_management;
}

PoolSet::Pools PoolSet::all() const {
    const std::lock_guard lock(mutex_);
    return pools_;
}

std::shared_ptr<ManagedPool> PoolSet::require(const std::string& name) const {
    for (const auto& pool : all()) {
        if (pool->settings().name == name) return pool;
    }
    refuse_pool(name);
}

std::optional<config::RemoteManagement> PoolSet::remote_management() const {
    const std::lock_guard lock(mutex_);
    return remote_management_;
}

}  // namespace nvmeofd::volumes
