#include "csi/node.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>

#include <thread>

#include "csi/host/filesystem.hpp"
#include "csi/publish_context.hpp"
#include "csi/usage.hpp"

namespace nvmeofd::csi {
namespace {

namespace fs = std::filesystem;

constexpr const char* staged_device = "device";
constexpr std::chrono::seconds growth_timeout(10);

/// As the mount table spells it. The last part is not examined, as it may be a filesystem that hangs.
fs::path path_in(const std::string& text, std::string_view field) {
    fs::path path = fs::path(required(text, field)).lexically_normal();
    if (!path.has_filename()) path = path.parent_path();
    if (!path.is_absolute() || !path.has_filename())
        rpc::bad_request(fmt::format("{} has to be an absolute path", field));
    return fs::weakly_canonical(path.parent_path()) / path.filename();
}

std::optional<Mount> staged_at(const fs::path& staging) {
    std::optional<Mount> mount = mount_at(staging);
    return mount ? mount : mount_at(staging / staged_device);
}

/// Nothing if it is of another volume, or its device has gone.
std::optional<Device> device_in(const Mount& mount, const std::string& nqn_prefix) {
    std::optional<Device> device = Device::numbered(mount.device);
    return device && device->subsystem().starts_with(nqn_prefix) ? device : std::nullopt;
}

/// Not so if its device has gone, as on a node that was fenced.
bool holds_another_volume(const Mount& mount, const std::string& id) {
    const std::optional<Device> device = Device::numbered(mount.device);
    const std::string subsystem = device ? device->subsystem() : "";
    const std::optional<VolumeName> volume = name_in(id, false);
    return !subsystem.empty() && !(volume && subsystem.starts_with(config::nqn_prefix_of(*volume)));
}

/// Whether its device has gone, as on a node that was fenced.
bool is_dead(const Mount& mount) {
    return (mount.type.empty() || mount.type == "ext4" || mount.type == "xfs") &&
           !Device::numbered(mount.device);
}

/// The mounts of a device, but for `staged`. A container may see kubelet's folder twice, and so that one too.
std::vector<Mount> other_mounts(dev_t device, const fs::path& staged = {}) {
    const auto tail = [](const fs::path& path) { return path.parent_path().filename() / path.filename(); };
    std::vector<Mount> mounts = list_mounts();
    std::erase_if(mounts, [&](const Mount& mount) {
        return mount.device != device || !mount.is_whole || tail(mount.path) == tail(staged);
    });
    return mounts;
}

bool fits(const Mount& mount, const Usage& usage) {
    return usage.is_block
               ? mount.type.empty()
               : !mount.type.empty() && (usage.filesystem.empty() || usage.filesystem == mount.type);
}

[[noreturn]] void refuse_occupied(const Mount& mount) {
    throw Refusal(Refusal::Kind::exists,
                  printable(mount.path.native()) + " has another volume, or this one with other settings");
}

void bind_mount(const fs::path& source, const fs::path& path, bool is_block, bool read_only) {
    fs::create_directories(is_block ? path.parent_path() : path);
    if (is_block && !FileDescriptor(open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)))
        throw_errno("cannot create " + printable(path.native()));
    bind(source, path, read_only);
}

void stage(const Device& device, const fs::path& staging, const Usage& usage,
           const v1::VolumeCapability& capability) {
    if (const auto others = other_mounts(device.number); !others.empty())
        throw Refusal(Refusal::Kind::in_use,
                      "the volume is in use at " + printable(others.front().path.native()));
    if (usage.is_block) return bind_mount(device.path, staging / staged_device, true, usage.read_only);
    const std::string type = find_or_make_filesystem(device, usage.filesystem, usage.read_only);
    std::vector<std::string> options(capability.mount().mount_flags().begin(),
                                     capability.mount().mount_flags().end());
    if (type == "xfs") options.emplace_back("nouuid");  // a clone has the UUID of its source
    if (usage.read_only) options.emplace_back("ro");
    fs::create_directories(staging);
    mount(device.path, staging, type, options);
}

/// Through any mount that can be written, as the caller's may be a read-only view.
void grow_if_writable(const Device& device) {
    for (const Mount& mount : other_mounts(device.number)) {
        if (!mount.type.empty() && !mount.read_only) return grow_filesystem(device, mount);
    }
}

/// The volume that is staged or published at a path.
std::pair<Mount, Device> volume_at(const std::string& id, const std::string& path) {
    required(id, "volume_id");
    required(path, "volume_path");
    const std::string nqn_prefix = config::nqn_prefix_of(require_name(id, false));
    const std::optional<Mount> mount =
        path.starts_with('/') ? staged_at(path_in(path, "volume_path")) : std::nullopt;
    const std::optional<Device> device = mount ? device_in(*mount, nqn_prefix) : std::nullopt;
    if (!device) throw Refusal(Refusal::Kind::not_found, "the volume is not at " + printable(path));
    return {*mount, *device};
}

void add_usage(v1::NodeGetVolumeStatsResponse& response, v1::VolumeUsage::Unit unit, uint64_t total,
               uint64_t used = 0, uint64_t available = 0) {
    v1::VolumeUsage& usage = *response.add_usage();
    usage.set_unit(unit);
    usage.set_total(static_cast<int64_t>(total));
    usage.set_used(static_cast<int64_t>(used));
    usage.set_available(static_cast<int64_t>(available));
}

}  // namespace

void Node::disconnect_if_unused(const VolumeName& volume) const {
    const std::string nqn_prefix = config::nqn_prefix_of(volume);
    const auto is_mounted = [](const Device& device) { return !other_mounts(device.number).empty(); };
    if (std::ranges::none_of(devices_of(nqn_prefix), is_mounted)) disconnect(id_, nqn_prefix);
}

grpc::Status Node::NodeGetInfo(Context*, const v1::NodeGetInfoRequest*, v1::NodeGetInfoResponse* response) {
    response->set_node_id(id_);
    return grpc::Status::OK;
}

grpc::Status Node::NodeGetCapabilities(Context*, const v1::NodeGetCapabilitiesRequest*,
                                       v1::NodeGetCapabilitiesResponse* response) {
    using Call = v1::NodeServiceCapability::RPC;
    for (const Call::Type type : {Call::STAGE_UNSTAGE_VOLUME, Call::GET_VOLUME_STATS, Call::EXPAND_VOLUME,
                                  Call::SINGLE_NODE_MULTI_WRITER})
        response->add_capabilities()->mutable_rpc()->set_type(type);
    return grpc::Status::OK;
}

grpc::Status Node::NodeStageVolume(Context*, const v1::NodeStageVolumeRequest* request,
                                   v1::NodeStageVolumeResponse*) {
    return answer(__func__, request->volume_id(), [&] {
        const std::string& id = required(request->volume_id(), "volume_id");
        const fs::path staging = path_in(request->staging_target_path(), "staging_target_path");
        Usage usage = Usage::of(request->volume_capability());
        const VolumeName volume = require_name(id, false);
        const Route route = read_route(request->publish_context(), volume);
        const Keys keys = keys_in(request->secrets());
        const auto& flags = request->volume_capability().mount().mount_flags();
        usage.read_only |= route.read_only || std::find(flags.begin(), flags.end(), "ro") != flags.end();

        // Before the claim, which an unstage may hold while it waits for that connection.
        drop_earlier_publications(id_, route);
        const auto claim = claims_.claim({id, staging});
        if (const auto old = staged_at(staging); old && is_dead(*old)) unmount(old->path);
        const std::optional<Mount> present = staged_at(staging);
        if (present && !(device_in(*present, route.subsystem) && fits(*present, usage) &&
                         present->read_only == usage.read_only))
            refuse_occupied(*present);
        try {
            // A repeat adds the paths that were down, and finishes the growth of a clone.
            const Device device = connect(id_, route, keys);
            if (!present) stage(device, staging, usage, request->volume_capability());
            grow_if_writable(device);
        } catch (const std::exception&) {
            // Kubelet does not unstage after a failure.
            if (!present) {
                unmount(staging);
                disconnect_if_unused(volume);
            }
            throw;
        }
    });
}

grpc::Status Node::NodeUnstageVolume(Context*, const v1::NodeUnstageVolumeRequest* request,
                                     v1::NodeUnstageVolumeResponse*) {
    return answer(__func__, request->volume_id(), [&] {
        const std::string& id = required(request->volume_id(), "volume_id");
        const fs::path staging = path_in(request->staging_target_path(), "staging_target_path");
        const VolumeName volume = require_name(id, false);
        const auto claim = claims_.claim({id, staging});
        const std::optional<Mount> staged = staged_at(staging);
        if (staged && holds_another_volume(*staged, id)) return;
        // A fenced node has lost the device, and its mount is only cleared.
        if (staged && device_in(*staged, config::nqn_prefix_of(volume))) {
            if (const auto others = other_mounts(staged->device, staged->path); !others.empty())
                throw Refusal(Refusal::Kind::in_use,
                              "the volume is still published at " + printable(others.front().path.native()));
            flush(*staged);
        }
        if (staged) unmount(staged->path);
        fs::remove(staging / staged_device);
        disconnect_if_unused(volume);
    });
}

grpc::Status Node::NodePublishVolume(Context*, const v1::NodePublishVolumeRequest* request,
                                     v1::NodePublishVolumeResponse*) {
    return answer(__func__, request->volume_id(), [&] {
        const std::string& id = required(request->volume_id(), "volume_id");
        const fs::path target = path_in(request->target_path(), "target_path");
        const Usage usage = Usage::of(request->volume_capability());
        const std::string nqn_prefix = config::nqn_prefix_of(require_name(id, false));
        if (request->staging_target_path().empty())
            throw Refusal(Refusal::Kind::in_use, "staging_target_path is required");

        // Kubelet does not stage again if the volume returns before a fenced node has unstaged it.
        if (!request->publish_context().empty())
            drop_earlier_publications(id_, read_route(request->publish_context(), require_name(id, false)));
        const auto claim = claims_.claim({id, target});
        const std::optional<Mount> staged =
            staged_at(path_in(request->staging_target_path(), "staging_target_path"));
        const std::optional<Device> device = staged ? device_in(*staged, nqn_prefix) : std::nullopt;
        if (staged && is_dead(*staged))
            throw Refusal(Refusal::Kind::in_use,
                          "the node has lost the volume since it was staged. Cordon the node, delete the "
                          "pods that use the volume there, and wait for kubelet to unstage it");
        if (const auto old = mount_at(target); old && is_dead(*old)) unmount(target);
        const bool read_only = request->readonly() || usage.read_only || (staged && staged->read_only);
        if (const std::optional<Mount> present = mount_at(target)) {
            if (!device_in(*present, nqn_prefix) || !fits(*present, usage) || present->read_only != read_only)
                refuse_occupied(*present);
            return;
        }
        if (!device || !fits(*staged, usage))
            throw Refusal(Refusal::Kind::in_use, "the volume is not staged there with that capability");
        for (const Mount& other : other_mounts(device->number, staged->path)) {
            // A raw device is read-only for all of its users, or for none.
            if (!usage.many_paths || (usage.is_block && is_read_only(*device) != read_only))
                throw Refusal(Refusal::Kind::in_use,
                              "the volume is published at " + printable(other.path.native()));
        }
        if (usage.is_block) set_read_only(*device, read_only);
        bind_mount(staged->path, target, usage.is_block, read_only);
    });
}

grpc::Status Node::NodeUnpublishVolume(Context*, const v1::NodeUnpublishVolumeRequest* request,
                                       v1::NodeUnpublishVolumeResponse*) {
    return answer(__func__, request->volume_id(), [&] {
        const std::string& id = required(request->volume_id(), "volume_id");
        const fs::path target = path_in(request->target_path(), "target_path");
        const auto claim = claims_.claim({id, target});
        if (const auto present = mount_at(target); present && holds_another_volume(*present, id)) return;
        unmount(target);
        fs::remove(target);
    });
}

grpc::Status Node::NodeGetVolumeStats(Context*, const v1::NodeGetVolumeStatsRequest* request,
                                      v1::NodeGetVolumeStatsResponse* response) {
    return answer(__func__, {}, [&] {
        const auto [mount, device] = volume_at(request->volume_id(), request->volume_path());
        if (mount.type.empty()) return add_usage(*response, v1::VolumeUsage::BYTES, device.size());
        struct statvfs figures {};
        if (statvfs(mount.path.c_str(), &figures) != 0)
            throw_errno("cannot examine " + printable(mount.path.native()));
        add_usage(*response, v1::VolumeUsage::BYTES, figures.f_blocks * figures.f_frsize,
                  (figures.f_blocks - figures.f_bfree) * figures.f_frsize,
                  figures.f_bavail * figures.f_frsize);
        add_usage(*response, v1::VolumeUsage::INODES, figures.f_files, figures.f_files - figures.f_ffree,
                  figures.f_ffree);
    });
}

grpc::Status Node::NodeExpandVolume(Context*, const v1::NodeExpandVolumeRequest* request,
                                    v1::NodeExpandVolumeResponse* response) {
    return answer(__func__, request->volume_id(), [&] {
        const auto claim = claims_.claim({request->volume_id()});
        const Device device = volume_at(request->volume_id(), request->volume_path()).second;
        const bool is_live = rescan(id_, device.subsystem());
        const auto wanted =
            static_cast<uint64_t>(std::max<int64_t>(request->capacity_range().required_bytes(), 0));
        for (const Time deadline = SystemClock().now() + growth_timeout; device.size() < wanted;) {
            if (SystemClock().now() >= deadline) {
                throw Refusal(is_live ? Refusal::Kind::out_of_range : Refusal::Kind::unreachable,
                              fmt::format("the node sees {}, and not {}", format_bytes(device.size()),
                                          format_bytes(wanted)));
            }
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
        }
        grow_if_writable(device);
        response->set_capacity_bytes(static_cast<int64_t>(device.size()));
    });
}

}  // namespace nvmeofd::csi
