#include "csi/host/fabric.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <thread>

#include "config/values.hpp"
#include "config/volume_name.hpp"
#include "core/file_descriptor.hpp"
#include "core/storage/sysfs.hpp"
#include "core/text.hpp"
#include "csi/host/keyring.hpp"
#include "rpc/refusal.hpp"

namespace nvmeofd::csi {
namespace {

namespace sysfs = storage::sysfs;

constexpr const char* fabrics_device = "/dev/nvme-fabrics";
constexpr std::chrono::seconds device_timeout(30);

/// Returns an errno value, or 0.
int write_to(const sysfs::Path& file, const std::string& text) {
    const FileDescriptor output(open(file.c_str(), O_WRONLY | O_CLOEXEC));
    return output && write(output.get(), text.data(), text.size()) >= 0 ? 0 : errno;
}

bool is_live(const sysfs::Path& controller) {
    return sysfs::text(controller / "state") == "live";
}

std::vector<sysfs::Path> controllers_of(const std::string& node, const std::string& nqn_prefix) {
    std::vector<sysfs::Path> found = sysfs::entries("/sys/class/nvme");
    std::erase_if(found, [&](const sysfs::Path& controller) {
        return !sysfs::text(controller / "subsysnqn").starts_with(nqn_prefix) ||
               node_of(sysfs::text(controller / "hostnqn")) != node;
    });
    return found;
}

std::string options_for(const std::string& node, const Route& route, const Endpoint& path, const Keys& keys) {
    const std::string host = host_of(node, route.publication);
    std::string options = fmt::format(
        "transport={},traddr={},trsvcid={},nqn={},hostnqn={},hostid={},ctrl_loss_tmo=-1,reconnect_delay=1",
        name_of(path.transport), path.address, path.port, route.subsystem, host, host_id_of(host));
    if (keys.dhchap) options += ",dhchap_secret=" + keys.dhchap->reveal();
    if (keys.dhchap_controller) options += ",dhchap_ctrl_secret=" + keys.dhchap_controller->reveal();
    if (keys.tls) options += fmt::format(",tls,tls_key={}", add_tls_key(*keys.tls, {host, route.subsystem}));
    return options;
}

std::string explain(int code, const Endpoint& path, const Keys& keys) {
    std::string hint = ".";
    if (code == ENOENT || code == EINVAL)
        hint = fmt::format("; is the module nvme-{} loaded on the node?", name_of(path.transport));
    // A listener that requires TLS resets a plain connection, and a failed handshake is EACCES.
    if (code == EKEYREJECTED || code == ENOKEY || code == EIO || code == EACCES ||
        (code == ECONNRESET && path.transport == Transport::tcp))
        hint = "; is the volume published to this node, with the same keys?";
    if (keys.tls) hint += " TLS needs Linux 6.7 and tlshd on the node.";
    return fmt::format("{}: {}{}", path.text(), errno_text(code), hint);
}

/// A path's own entry in /sys/block has no device node, and a namespace is usable once its generic node
/// exists.
std::optional<Device> usable_device(const sysfs::Path& folder) {
    const std::string name = folder.filename();
    struct stat status {};
    if (!name.starts_with("nvme") || stat(("/dev/" + name).c_str(), &status) != 0 ||
        !S_ISBLK(status.st_mode) || !std::filesystem::exists("/sys/class/nvme-generic/ng" + name.substr(4)))
        return std::nullopt;
    return Device{"/dev/" + name, status.st_rdev};
}

Device await_device(const Route& route) {
    for (const Time deadline = SystemClock().now() + device_timeout; SystemClock().now() < deadline;) {
        for (const sysfs::Path& folder : sysfs::entries("/sys/block")) {
            // Reading the UUID of a disk that has none makes the kernel warn.
            if (sysfs::text(folder / "device/subsysnqn") != route.subsystem ||
                sysfs::text(folder / "uuid") != route.uuid)
                continue;
            if (std::optional<Device> device = usable_device(folder)) return std::move(*device);
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    throw rpc::Refusal(rpc::Refusal::Kind::unreachable,
                       "the node is connected, but has no device with the UUID " + route.uuid);
}

}  // namespace

std::optional<Device> Device::numbered(dev_t number) {
    std::error_code error;
    const sysfs::Path folder = std::filesystem::canonical(sysfs::folder_of(number), error);
    return error ? std::nullopt : std::optional(Device{"/dev" / folder.filename(), number});
}

std::string Device::subsystem() const {
    return sysfs::text(sysfs::folder_of(number) / "device/subsysnqn");
}

uint64_t Device::size() const {
    return sysfs::number(sysfs::folder_of(number) / "size") * 512;
}

Device connect(const std::string& node, const Route& route, const Keys& keys) {
    // Without native multipath, each path would be a disk of its own.
    const bool joins_paths = sysfs::text("/sys/module/nvme_core/parameters/multipath") == "Y";
    std::vector<std::string> failures;
    for (const Endpoint& path : route.paths) {
        if (!joins_paths && !controllers_of(node, route.subsystem).empty()) break;
        const int code = write_to(fabrics_device, options_for(node, route, path, keys));
        if (code && code != EALREADY) failures.push_back(explain(code, path, keys));
    }
    const std::string text = fmt::format("cannot connect to {}", fmt::join(failures, " Nor to "));
    if (failures.size() == route.paths.size()) throw rpc::Refusal(rpc::Refusal::Kind::unreachable, text);
    if (!failures.empty())
        log::warning("{} lacks a path until it is staged again: {}", quote(route.subsystem), text);
    return await_device(route);
}

void drop_earlier_publications(const std::string& node, const Route& route) {
    const std::string nqn_prefix = route.subsystem.substr(0, route.subsystem.rfind(':') + 1);
    for (const Time deadline = SystemClock().now() + device_timeout;;) {
        std::vector<sysfs::Path> earlier = controllers_of(node, nqn_prefix);
        std::erase_if(earlier, [&](const sysfs::Path& controller) {
            return sysfs::text(controller / "hostnqn") == host_of(node, route.publication);
        });
        if (earlier.empty()) return;
        // Either it has yet to notice the fence, or the call is the one that is out of date.
        if (std::ranges::any_of(earlier, is_live) || SystemClock().now() >= deadline)
            throw rpc::Refusal(rpc::Refusal::Kind::unreachable,
                               "the node is still connected for another publication of the volume");
        for (const sysfs::Path& controller : earlier) write_to(controller / "delete_controller", "1");
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
}

std::vector<Device> devices_of(const std::string& nqn_prefix) {
    std::vector<Device> devices;
    for (const sysfs::Path& folder : sysfs::entries("/sys/block")) {
        if (!sysfs::text(folder / "device/subsysnqn").starts_with(nqn_prefix)) continue;
        if (std::optional<Device> device = usable_device(folder)) devices.push_back(std::move(*device));
    }
    return devices;
}

void disconnect(const std::string& node, const std::string& nqn_prefix) {
    for (const sysfs::Path& controller : controllers_of(node, nqn_prefix)) {
        const int code = write_to(controller / "delete_controller", "1");
        if (code && code != ENOENT && code != ENODEV)
            throw_errno("cannot disconnect " + controller.filename().native(), code);
    }
    remove_tls_keys(node, nqn_prefix);
}

bool stop_reconnecting(const std::string& node, const std::string& subsystem, const std::string& controller) {
    const sysfs::Path folder = sysfs::Path("/sys/class/nvme") / controller;
    // A node's id may be the machine's own NQN, whose other controllers are not the driver's.
    return config::is_nqn_of_a_volume(subsystem) &&
           config::contains(controllers_of(node, subsystem), folder) &&
           sysfs::text(folder / "state") == "connecting" && write_to(folder / "delete_controller", "1") == 0;
}

bool rescan(const std::string& node, const std::string& nqn_prefix) {
    bool any_live = false;
    for (const sysfs::Path& controller : controllers_of(node, nqn_prefix))
        any_live |= is_live(controller) && write_to(controller / "rescan_controller", "1") == 0;
    return any_live;
}

}  // namespace nvmeofd::csi
