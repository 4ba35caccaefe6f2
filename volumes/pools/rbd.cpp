// Ceph images, through the tools `rbd` and `ceph`.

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
        const Json usage = Json::parse(run_tool(command("ceph", {"df", "detail", "--format=json"})));
        for (const Json& pool : usage.at("pools")) {
            if (pool.at("name") != settings_.ceph.pool) continue;
            const Json& figures = pool.at("stats");
            const uint64_t used = figures.at("stored");
            const uint64_t room = used + figures.at("max_avail").get<uint64_t>();
            const uint64_t quota = figures.value("quota_bytes", uint64_t{0});
            return {.size = quota ? std::min(quota, room) : room, .used = used};
        }
        throw Error("Ceph has no pool " + quote(settings_.ceph.pool));
    }

    std::optional<uint64_t> size_of(const std::string& disk) override {
        if (!config::contains(query({"ls", place()}), disk)) return std::nullopt;
        return query({"info", image(disk)}).at("size").get<uint64_t>();
    }

    void create(const std::string& disk, uint64_t size) override {
        change({"create", fmt::format("--size={}M", size / MiB), image(disk)});
    }

    /// With clone format 2, Ceph keeps a removed snapshot for as long as a clone needs it.
    void copy(const std::string& source, const std::string& disk) override {
        change({"snap", "create", snapshot(source, disk)});
        change({"clone", "--rbd_default_clone_format=2", snapshot(source, disk), image(disk)});
        change({"snap", "rm", snapshot(source, disk)});
    }

    void grow(const std::string& disk, uint64_t size) override {
        change({"resize", fmt::format("--size={}M", size / MiB), image(disk)});
    }

    /// An image that has clones goes to the trash, from which Ceph removes it with the last of them.
    void remove(const std::string& disk, const std::string& source) override {
        const Json images = query({"ls", place()});
        if (config::contains(images, disk))
            change({"rm", "--rbd_move_parent_to_trash_on_remove=true", image(disk)});
        if (!config::contains(images, source)) return;
        for (const Json& left : query({"snap", "ls", image(source)})) {
            if (left.at("name") == disk) change({"snap", "rm", snapshot(source, disk)});
        }
    }

private:
    std::string place() const { return settings_.location(); }
    std::string image(const std::string& disk) const { return place() + '/' + disk; }
    std::string snapshot(const std::string& source, const std::string& disk) const {
        return image(source) + '@' + disk;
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
