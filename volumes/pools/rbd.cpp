// Ceph images, through the tools `rbd`, `rados` and `ceph`.

#include "core/log.hpp"
#include "core/tool.hpp"
#include "rpc/arguments.hpp"
#include "volumes/pools/pool.hpp"

namespace nvmeofd::volumes {
namespace {

using rpc::Json;

class RbdPool final : public Pool {
public:
    RbdPool(config::Pool settings, const FileDescriptor& lock)
        : settings_(std::move(settings)), lock_(lock) {}

    Space measure(bool) override {
        const Json usage = cluster_usage();
        for (const Json& pool : usage.at("pools")) {
            if (pool.at("name") != settings_.ceph.pool) continue;
            const Json& figures = pool.at("stats");
            const uint64_t used = figures.at("stored");
            const uint64_t room = used + figures.at("max_avail").get<uint64_t>();
            const uint64_t quota = figures.value("quota_bytes", uint64_t{0});
            return {.size = quota ? std::min(quota, room) : room, .used = used};
        }
        throw Error(
            fmt::format("Ceph has no figures for the pool {}; check that it exists, and that a manager runs",
                        quote(settings_.ceph.pool)));
    }

    std::optional<uint64_t> size_of(const std::string& disk) override {
        if (!config::contains(query({"ls", place()}), disk)) return std::nullopt;
        return query({"info", image(disk)}).at("size").get<uint64_t>();
    }

    void create(const std::string& disk, uint64_t size) override {
        change({"create", fmt::format("--size={}M", size / MiB), image(disk)});
    }

    void copy(const std::string& source, const std::string& disk) override {
        change({"snap", "create", "--no-progress", snapshot(source, disk)});
    }

    /// With clone format 2, Ceph keeps a removed snapshot for as long as a clone needs it.
    void finish_copy(const std::string& source, const std::string& disk) override {
        change({"clone", "--rbd_default_clone_format=2", snapshot(source, disk), image(disk)});
        change({"snap", "rm", "--no-progress", snapshot(source, disk)});
    }

    void grow(const std::string& disk, uint64_t size) override {
        change({"resize", "--no-progress", fmt::format("--size={}M", size / MiB), image(disk)});
    }

    /// An image that has clones goes to the trash, from which Ceph removes it with the last of them.
    void remove(const std::string& disk, const std::string& source) override {
        const Json images = query({"ls", place()});
        if (config::contains(images, disk)) {
            const std::optional<std::string> id = id_of(disk);
            change({"rm", "--no-progress", "--rbd_move_parent_to_trash_on_remove=true", image(disk)});
            if (id) remove_objects(*id);
        }
        if (!config::contains(images, source)) return;
        for (const Json& left : query({"snap", "ls", image(source)})) {
            if (left.at("name") == disk) change({"snap", "rm", "--no-progress", snapshot(source, disk)});
        }
    }

private:
    std::string place() const { return settings_.location(); }
    std::string image(const std::string& disk) const { return place() + '/' + disk; }
    std::string snapshot(const std::string& source, const std::string& disk) const {
        return image(source) + '@' + disk;
    }

    Json cluster_usage() const {
        try {
            return Json::parse(run_tool(command("ceph", {"df", "detail", "--format=json"})));
        } catch (const Error& error) {
            // The log lines before it carry the time, so one problem would look new at each measurement.
            const std::string_view text = error.what();
            const size_t reason = text.rfind("[errno ");
            if (reason == std::string_view::npos) throw;
            throw Error(fmt::format("`ceph` has failed: {}", text.substr(reason)));
        }
    }

    /// Nothing for an image that is half made or half removed, which `rbd rm` accepts all the same.
    std::optional<std::string> id_of(const std::string& disk) const {
        try {
            return query({"info", image(disk)}).at("id").get<std::string>();
        } catch (const Error& error) {
            log::debug("{}", error.what());
            return std::nullopt;
        }
    }

    /// Those that the daemon keeps beside an image. Any that stays is small, and is never read again.
    void remove_objects(const std::string& id) const {
        const config::Image& ceph = settings_.ceph;
        // A full pool would otherwise hold this call, and with it every deletion that could make room.
        std::vector<std::string> words{"--pool=" + ceph.pool, "--rados_osd_op_timeout=10", "rm",
                                       "--force-full"};
        if (!ceph.rados_namespace.empty()) words.insert(words.begin(), "--namespace=" + ceph.rados_namespace);
        for (const char* kind : {"label", "record", "lock"})
            words.push_back(fmt::format("nvmeofd.image.{}.{}", id, kind));
        try {
            run_tool(command("rados", std::move(words)), lock_);
        } catch (const Error& error) {
            log::debug("{}", error.what());  // it fails if one is absent, but removes the others
        }
    }

    std::vector<std::string> command(const char* tool, std::vector<std::string> words) const {
        const config::Image& ceph = settings_.ceph;
        if (!ceph.user.empty()) words.insert(words.begin(), "--id=" + ceph.user);
        if (!ceph.ceph_config.empty()) words.insert(words.begin(), "--conf=" + ceph.ceph_config);
        words.insert(words.begin(), {tool, "--client_mount_timeout=10"});
        return words;
    }

    Json query(std::vector<std::string> words) const {
        words.emplace_back("--format=json");
        return Json::parse(run_tool(command("rbd", std::move(words))));
    }

    void change(std::vector<std::string> words) const { run_tool(command("rbd", std::move(words)), lock_); }

    const config::Pool settings_;
    const FileDescriptor& lock_;
};

}  // namespace

std::unique_ptr<Pool> make_rbd_pool(const config::Pool& settings, const FileDescriptor& lock) {
    return std::make_unique<RbdPool>(settings, lock);
}

}  // namespace nvmeofd::volumes
