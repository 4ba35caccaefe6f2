// client.hpp on librados and librbd. This is a shared object, which uses only the project's headers.
#include <rados/librados.h>
#include <rbd/librbd.h>

#include <array>
#include <map>
#include <system_error>
#include <vector>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/storage/ceph/client.hpp"
#include "core/units.hpp"

namespace nvmeofd::storage::ceph {
namespace {

/// Ten years. Ceph's default is an hour, after which a frozen gateway could wake and land its writes.
constexpr uint32_t blocklist_seconds = 315'360'000;
constexpr uint64_t largest_object = MiB;

struct Setting {
    const char* name;
    const char* value;
};

/// The data guarantees depend on these. A pool or an image can override them, so each image is checked.
constexpr std::array image_settings{
    Setting{"rbd_cache", "false"},
    Setting{"rbd_persistent_cache_mode", "disabled"},
    Setting{"rbd_non_blocking_aio", "true"},          // or the poller would wait inside librbd
    Setting{"rbd_disable_zero_copy_writes", "true"},  // or a buffer could be read after its write has ended
    Setting{"rbd_read_from_replica_policy", "default"},
};

/// librbd takes the exclusive lock from a client whose watch has ended, at any write. Without this, that
/// client could wake and land its writes over ours.
constexpr Setting blocklist_on_break{"rbd_blocklist_on_break_lock", "true"};

constexpr std::array client_settings{
    Setting{"rados_osd_op_timeout", "0"},  // a write that has timed out could still land
    Setting{"rados_mon_op_timeout", "10"},
    Setting{"client_mount_timeout", "10"},
    // The target bounds what is in flight. Here, a limit would make the lease queue behind stuck I/O.
    Setting{"objecter_inflight_ops", "0"},
    Setting{"objecter_inflight_op_bytes", "0"},
};

/// Returns `result`, or throws Error if it is negative.
int64_t check(int64_t result, const std::string& what) {
    if (result >= 0) return result;
    const int code = static_cast<int>(-result);
    if (code == ESHUTDOWN) throw Error(what + ": this client has been blocklisted", ENOENT);
    if (code == ETIMEDOUT) throw Error(what + ": the cluster does not answer", ENOENT);
    const bool refused = code == EPERM || code == EACCES;
    throw Error(
        what + ": " + std::generic_category().message(code) +
            (refused ? "; check the user's key, and that it has \"profile rbd\" for mon and osd" : ""),
        code);
}

const char* or_null(const std::string& text) {
    return text.empty() ? nullptr : text.c_str();
}

class RbdImage final : public Image {
public:
    RbdImage(rados_ioctx_t pool, const std::string& name, const std::string& snapshot) : snapshot_(snapshot) {
        // Not rbd_open_read_only(), even for reading: such an image is not notified of a resize.
        rbd_image_t image = nullptr;
        check(rbd_open(pool, name.c_str(), &image, or_null(snapshot)), "cannot open the image");
        image_.reset(image);
        check_settings();
        uint64_t stripe_unit = 0;
        check(rbd_get_stripe_unit(image, &stripe_unit), "cannot examine the image");
        if (stripe_unit < page_bytes) throw Error("its stripe unit is under 4 KiB, so a block could be torn");
    }

    std::string id() override {
        std::array<char, 128> id{};
        check(rbd_get_id(image_.get(), id.data(), id.size()),
              "cannot get the id, which needs image format 2");
        if (snapshot_.empty()) return id.data();
        uint64_t snapshot = 0;
        check(rbd_snap_get_id(image_.get(), snapshot_.c_str(), &snapshot), "cannot find the snapshot");
        return id.data() + ("@" + std::to_string(snapshot));
    }

    uint64_t size() override {
        uint64_t bytes = 0;
        check(rbd_get_size(image_.get(), &bytes), "cannot measure the image");
        return bytes;
    }

    std::optional<std::string> lock_owner() override {
        uint64_t features = 0;
        check(rbd_get_features(image_.get(), &features), "cannot examine the image");
        if (!(features & RBD_FEATURE_EXCLUSIVE_LOCK)) return {};

        rbd_lock_mode_t mode{};
        char* name = nullptr;
        size_t count = 1;
        const int result = rbd_lock_get_owners(image_.get(), &mode, &name, &count);
        if (result == -ENOENT || result == -EBUSY) return {};  // the second: a lock from `rbd lock add`
        check(result, "cannot see who has the image's exclusive lock");
        if (count == 0) return {};
        std::string owner = name;
        rbd_lock_get_owners_cleanup(&name, count);
        return owner;
    }

    bool is_watched_by(const std::string& address) override {
        std::vector<rbd_image_watcher_t> watchers;
        size_t count = 8;
        int result = 0;
        do {
            watchers.resize(count);
            result = rbd_watchers_list(image_.get(), watchers.data(), &count);
        } while (result == -ERANGE);
        check(result, "cannot list the image's watchers");

        bool found = false;
        for (size_t index = 0; index < count; ++index) found |= address == watchers[index].addr;
        rbd_watchers_list_cleanup(watchers.data(), count);
        return found;
    }

    bool blocklists_on_break() override { return !overrides(settings(), blocklist_on_break); }

    void start(Io& io, Listener& listener) override {
        io.scratch[0] = reinterpret_cast<uintptr_t>(&listener);
        rbd_completion_t completion = nullptr;
        if (const int failure = rbd_aio_create_completion(&io, ended, &completion)) {
            return listener.ended(io, failure);
        }
        if (const int failure = submit(io, completion); failure < 0) {
            rbd_aio_release(completion);
            listener.ended(io, failure);
        }
    }

private:
    int submit(const Io& io, rbd_completion_t completion) {
        void* const image = image_.get();
        char* const data = reinterpret_cast<char*>(io.data);
        switch (io.operation) {
        case Operation::read: return rbd_aio_read(image, io.offset, io.length, data, completion);
        case Operation::write: return rbd_aio_write(image, io.offset, io.length, data, completion);
        // rbd_aio_discard() would skip the unaligned ends. And provisioning would reserve nothing, as
        // an OSD puts every write in new space.
        case Operation::discard:
        case Operation::write_zeroes:
            return rbd_aio_write_zeroes(image, io.offset, io.length, completion, 0, 0);
        default: return -EOPNOTSUPP;
        }
    }

    static void ended(rbd_completion_t completion, void* argument) {
        Io& io = *static_cast<Io*>(argument);
        const int64_t result = rbd_aio_get_return_value(completion);
        rbd_aio_release(completion);
        reinterpret_cast<Listener*>(io.scratch[0])->ended(io, result);
    }

    using Settings = std::map<std::string, std::string>;

    Settings settings() {
        std::vector<rbd_config_option_t> options;
        int count = 0;
        int result = 0;
        do {
            options.resize(count);
            result = rbd_config_image_list(image_.get(), options.data(), &count);
        } while (result == -ERANGE);
        check(result, "cannot read the image's settings");

        Settings all;
        for (int index = 0; index < count; ++index) all[options[index].name] = options[index].value;
        rbd_config_image_list_cleanup(options.data(), count);
        return all;
    }

    static bool overrides(const Settings& actual, const Setting& ours) {
        const auto found = actual.find(ours.name);
        return found != actual.end() && found->second != ours.value;
    }

    void check_settings() {
        const Settings actual = settings();
        for (const Setting& setting : image_settings) {
            if (!overrides(actual, setting)) continue;
            throw Error(std::string("the image or its pool overrides ") + setting.name +
                        ", which is not safe here; undo that with `rbd config image remove` or `rbd config "
                        "pool remove`");
        }
    }

    const std::string snapshot_;
    Handle<void, rbd_close> image_;
};

class RadosClient final : public Client {
public:
    explicit RadosClient(const PoolAddress& address) : rados_namespace_(address.rados_namespace) {
        rados_t cluster = nullptr;
        check(rados_create(&cluster, or_null(address.user)), "cannot start a Ceph client");
        cluster_.reset(cluster);
        check(rados_conf_read_file(cluster, or_null(address.configuration)),
              "cannot read " + (address.configuration.empty() ? "ceph.conf" : address.configuration));
        for (const Setting& setting : image_settings) apply(setting);
        for (const Setting& setting : client_settings) apply(setting);
        apply(blocklist_on_break);
        const int result = rados_connect(cluster);
        check(result, result == -ENOENT ? "cannot find the monitors or the user's keyring"
                                        : "cannot connect to the cluster");
        images_ = open_pool(address);
        objects_ = open_pool(address);
        // A full pool blocks writes. Lease renewals must still succeed, or reads would stop too.
        rados_set_pool_full_try(objects_.get());
    }

    std::string name() override { return "client." + std::to_string(rados_get_instance_id(cluster_.get())); }

    std::string pool_key() override {
        std::array<char, 64> fsid{};
        check(rados_cluster_fsid(cluster_.get(), fsid.data(), fsid.size()), "cannot identify the cluster");
        return fsid.data() + ("/" + std::to_string(rados_ioctx_get_id(objects_.get()))) + "/" +
               rados_namespace_;
    }

    std::unique_ptr<Image> open(const std::string& image, const std::string& snapshot) override {
        return std::make_unique<RbdImage>(images_.get(), image, snapshot);
    }

    std::optional<std::string> read(const std::string& object) override {
        std::string contents(largest_object + 1, '\0');
        const int result = rados_read(objects_.get(), object.c_str(), contents.data(), contents.size(), 0);
        if (result == -ENOENT) return std::nullopt;
        check(result > static_cast<int>(largest_object) ? -EFBIG : result, "cannot read " + object);
        return contents.substr(0, result);
    }

    void write(const std::string& object, const std::string& contents) override {
        check(rados_write_full(objects_.get(), object.c_str(), contents.data(), contents.size()),
              "cannot write " + object);
    }

    void create(const std::string& object, const std::string& contents) override {
        const Handle<void, rados_release_write_op> steps(rados_create_write_op());
        rados_write_op_create(steps.get(), LIBRADOS_CREATE_EXCLUSIVE, nullptr);
        rados_write_op_write_full(steps.get(), contents.data(), contents.size());
        const int result = rados_write_op_operate(steps.get(), objects_.get(), object.c_str(), nullptr, 0);
        if (result != -EEXIST) check(result, "cannot create " + object);
    }

    bool lock(const Lock& lock, const std::string& cookie, Duration life) override {
        using namespace std::chrono_literals;
        timeval time{.tv_sec = life / 1s, .tv_usec = life % 1s / 1us};
        const int result =
            rados_lock_exclusive(objects_.get(), lock.object.c_str(), lock.name.c_str(), cookie.c_str(),
                                 "nvmeofd", life == 0s ? nullptr : &time, LIBRADOS_LOCK_FLAG_MAY_RENEW);
        return result != -EBUSY && check(result, "cannot lock " + lock.object) == 0;
    }

    std::optional<LockHolder> holder(const Lock& lock) override {
        struct Field {
            std::array<char, 512> text{};
            size_t size = text.size();
        } tag, client, cookie, address;
        int exclusive = 0;
        const ssize_t count =
            rados_list_lockers(objects_.get(), lock.object.c_str(), lock.name.c_str(), &exclusive,
                               tag.text.data(), &tag.size, client.text.data(), &client.size,
                               cookie.text.data(), &cookie.size, address.text.data(), &address.size);
        if (count == -ENOENT || check(count, "cannot see who has locked " + lock.object) == 0) return {};
        std::string bare = address.text.data();
        if (bare.starts_with("v1:")) bare.erase(0, 3);  // as librbd and the blocklist spell it
        return LockHolder{client.text.data(), bare, cookie.text.data()};
    }

    void unlock(const Lock& lock, const std::string& cookie) override {
        const int result =
            rados_unlock(objects_.get(), lock.object.c_str(), lock.name.c_str(), cookie.c_str());
        if (result != -ENOENT) check(result, "cannot unlock " + lock.object);
    }

    void break_lock(const Lock& lock, const LockHolder& holder) override {
        const int result = rados_break_lock(objects_.get(), lock.object.c_str(), lock.name.c_str(),
                                            holder.client.c_str(), holder.cookie.c_str());
        if (result != -ENOENT) check(result, "cannot break the lock on " + lock.object);
    }

    void blocklist(const std::string& address) override {
        check(rados_blocklist_add(cluster_.get(), std::string(address).data(), blocklist_seconds),
              "cannot blocklist " + address);
    }

    void catch_up() override {
        check(rados_wait_for_latest_osdmap(cluster_.get()), "cannot get the OSD map");
    }

private:
    void apply(const Setting& setting) {
        check(rados_conf_set(cluster_.get(), setting.name, setting.value),
              std::string("cannot set ") + setting.name);
    }

    Handle<void, rados_ioctx_destroy> open_pool(const PoolAddress& address) {
        rados_ioctx_t pool = nullptr;
        check(rados_ioctx_create(cluster_.get(), address.pool.c_str(), &pool), "cannot open the pool");
        rados_ioctx_set_namespace(pool, rados_namespace_.c_str());
        return Handle<void, rados_ioctx_destroy>(pool);
    }

    const std::string rados_namespace_;
    Handle<void, rados_shutdown> cluster_;
    Handle<void, rados_ioctx_destroy> images_;
    Handle<void, rados_ioctx_destroy> objects_;
};

}  // namespace
}  // namespace nvmeofd::storage::ceph

nvmeofd::storage::ceph::Client* nvmeofd_rbd_connect_2(const nvmeofd::storage::ceph::PoolAddress& address) {
    return new nvmeofd::storage::ceph::RadosClient(address);
}
