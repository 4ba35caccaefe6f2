#pragma once

#include <compare>
#include <memory>
#include <optional>
#include <string>

#include "core/clock.hpp"
#include "core/storage/io.hpp"

/// What we need of librados and librbd. A plug-in implements it, so that the daemon does not link them.
///
/// Any thread may call anything. All but Image::start() blocks, destructors too, and for as long as the
/// cluster is unreachable. A failure is an Error, whose code is ENOENT if a later retry may succeed.
namespace nvmeofd::storage::ceph {

struct PoolAddress {
    std::string configuration;  ///< a ceph.conf; empty for Ceph's usual places
    std::string user;           ///< without "client."; empty for Ceph's usual one
    std::string pool;
    std::string rados_namespace;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the generated comparison with 0 for one
    auto operator<=>(const PoolAddress&) const = default;
};

/// An open image or snapshot. Nothing is cached: an operation that has ended is on stable media.
class Image {
public:
    class Listener {
    public:
        virtual ~Listener() = default;

        /// On one of librbd's threads. `result` is the bytes read, 0, or a negative errno value.
        virtual void ended(Io& io, int64_t result) = 0;
    };

    virtual ~Image() = default;

    /// Unique in its pool and namespace, and never used again. A clone, a copy or a snapshot has another.
    virtual std::string id() = 0;
    virtual uint64_t size() = 0;

    /// The address of the client that has librbd's own exclusive lock.
    virtual std::optional<std::string> lock_owner() = 0;
    virtual bool is_watched_by(const std::string& address) = 0;

    /// Whether librbd blocklists a silent client before it takes that lock from it, as it does unless the
    /// image or its pool says otherwise.
    virtual bool blocklists_on_break() = 0;

    /// A read, write, discard or write_zeroes. The last two are alike: both leave exactly their range
    /// reading as zeroes, and take no space for it.
    virtual void start(Io& io, Listener& listener) = 0;
};

/// A lock on a RADOS object.
struct Lock {
    std::string object;
    std::string name;
};

/// Where librbd and the kernel's client keep an image's exclusive lock.
inline Lock exclusive_lock_of(const std::string& image_id) {
    return {"rbd_header." + image_id, "rbd_lock"};
}

struct LockHolder {
    std::string client;
    std::string address;
    std::string cookie;

    bool operator==(const LockHolder&) const = default;
};

/// One client of a cluster, working in one pool. It outlives its images.
class Client {
public:
    virtual ~Client() = default;

    /// As LockHolder::client has it.
    virtual std::string name() = 0;

    /// Identifies this pool and namespace uniquely, across clusters.
    virtual std::string pool_key() = 0;

    virtual std::unique_ptr<Image> open(const std::string& image, const std::string& snapshot) = 0;

    /// Whole objects, each atomically. create() leaves alone one that exists.
    virtual std::optional<std::string> read(const std::string& object) = 0;
    virtual void write(const std::string& object, const std::string& contents) = 0;
    virtual void create(const std::string& object, const std::string& contents) = 0;

    /// Takes or renews it, for ever if `life` is zero. False if another client has it.
    virtual bool lock(const Lock& lock, const std::string& cookie, Duration life) = 0;
    virtual std::optional<LockHolder> holder(const Lock& lock) = 0;

    /// Both succeed if the lock is no longer held.
    virtual void unlock(const Lock& lock, const std::string& cookie) = 0;
    virtual void break_lock(const Lock& lock, const LockHolder& holder) = 0;

    /// Blocklists a client. An OSD enforces that only once it has the new map: see catch_up().
    virtual void blocklist(const std::string& address) = 0;

    /// Fetches the latest OSD map. An OSD serves a request only with a map as new as its sender's, so
    /// from now on, one that serves this client refuses every client that has been blocklisted so far.
    virtual void catch_up() = 0;
};

/// Loads the plug-in, the first time.
std::unique_ptr<Client> connect(const PoolAddress& address);

}  // namespace nvmeofd::storage::ceph

/// The plug-in's entry. Its number goes up with every change to this file or to Io.
extern "C" nvmeofd::storage::ceph::Client* nvmeofd_rbd_connect_2(
    const nvmeofd::storage::ceph::PoolAddress& address);
