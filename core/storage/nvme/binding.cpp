#include "core/storage/nvme/binding.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <fstream>
#include <thread>

#include "core/error.hpp"
#include "core/storage/holder.hpp"
#include "core/text.hpp"

namespace nvmeofd::storage::nvme {
namespace {

using namespace std::chrono_literals;

/// It has a file for each SSD that is taken, named after its address. Each line is an NSID, a space, and a
/// name that the namespace had. The next boot ends both the bindings and these notes.
const sysfs::Path notes = "/run/nvmeofd-bind";

constexpr auto scan_timeout = 30s;
constexpr auto shutdown_timeout = 70s;

/// The SSD's folder in /sys/class/nvme, or an empty path.
sysfs::Path controller_of(const PciFunction& function) {
    const std::vector<sysfs::Path> controllers = sysfs::entries(function.folder() / "nvme");
    return controllers.empty() ? sysfs::Path() : controllers.front();
}

/// With native multipath, a controller has hidden paths such as nvme0c1n1, which lead to nvme0n1.
std::vector<KernelNamespace> namespaces_of(const PciFunction& function) {
    std::vector<KernelNamespace> found;
    const sysfs::Path controller = controller_of(function);
    for (const sysfs::Path& entry : sysfs::entries(controller)) {
        const std::string name = entry.filename();
        unsigned subsystem = 0;
        unsigned index = 0;
        if (std::sscanf(name.c_str(), "nvme%un%u", &subsystem, &index) != 2 &&
            std::sscanf(name.c_str(), "nvme%uc%*un%u", &subsystem, &index) != 2)
            continue;
        found.push_back({function.address(), static_cast<uint32_t>(sysfs::number(entry / "nsid")),
                         sysfs::text(controller / "serial"),
                         fmt::format("/dev/nvme{}n{}", subsystem, index)});
    }
    return found;
}

void write_attribute(const sysfs::Path& file, const std::string& text) {
    const FileDescriptor attribute(open(file.c_str(), O_WRONLY | O_CLOEXEC));
    if (!attribute || write(attribute.get(), text.data(), text.size()) < 0) {
        const int code = errno;
        throw_errno("cannot write " + file.native(), code);
    }
}

/// With an empty `driver`, the kernel chooses.
void rebind(const PciFunction& function, const std::string& driver) {
    write_attribute(function.folder() / "driver_override", driver + "\n");
    if (!function.driver().empty()) write_attribute(function.folder() / "driver/unbind", function.address());
    write_attribute("/sys/bus/pci/drivers_probe", function.address());
}

/// Waits until the kernel has finished with the controller's start, and with the scan that follows it.
void await_scan(const PciFunction& function) {
    const auto deadline = std::chrono::steady_clock::now() + scan_timeout;
    while (sysfs::text(controller_of(function) / "state") != "live") {
        if (std::chrono::steady_clock::now() > deadline) {
            throw Error(fmt::format("the kernel's driver has not started the SSD at {}; see the kernel's log",
                                    function.address()));
        }
        std::this_thread::sleep_for(20ms);
    }
    // Nothing says when a scan has ended, so this waits until it stops finding namespaces.
    for (size_t seen = SIZE_MAX, now = 0; (now = namespaces_of(function).size()) != seen; seen = now)
        std::this_thread::sleep_for(200ms);
}

void check_has_one_controller(const PciFunction& function) {
    const sysfs::Path own = sysfs::resolve(controller_of(function));
    for (const sysfs::Path& subsystem : sysfs::entries("/sys/class/nvme-subsystem")) {
        if (sysfs::resolve(subsystem / own.filename()) != own) continue;
        for (const sysfs::Path& other : sysfs::entries(subsystem)) {
            if (other.filename() == own.filename() || sysfs::text(other / "cntlid").empty()) continue;
            throw Error(
                fmt::format("the kernel also reaches the SSD at {} through {}, and would go on using it",
                            function.address(), other.filename().native()),
                EBUSY);
        }
    }
}

/// Neither of these users keeps a device node open.
void check_is_not_lent(const PciFunction& function) {
    if (sysfs::number(function.folder() / "sriov_numvfs"))
        throw Error(fmt::format("the SSD at {} has virtual functions, which would stop", function.address()),
                    EBUSY);
    for (const sysfs::Path& subsystem : sysfs::entries("/sys/kernel/config/nvmet/subsystems")) {
        const sysfs::Path node = sysfs::resolve(sysfs::text(subsystem / "passthru/device_path"));
        if (!sysfs::number(subsystem / "passthru/enable") ||
            node.filename() != controller_of(function).filename())
            continue;
        throw Error(
            fmt::format("the kernel's nvmet passes the SSD at {} through as {}; disable it there first",
                        function.address(), quote(subsystem.filename().native())),
            EBUSY);
    }
}

/// Nothing can mount or claim the namespaces while the result is open.
std::vector<FileDescriptor> claim_namespaces(const PciFunction& function) {
    check_has_one_controller(function);
    check_is_not_lent(function);
    check_no_process_has("/dev" / controller_of(function).filename());
    std::vector<FileDescriptor> claims;
    for (const KernelNamespace& space : namespaces_of(function)) {
        if (!claims.emplace_back(open(space.node.c_str(), O_RDONLY | O_EXCL | O_CLOEXEC))) {
            if (errno == EBUSY) throw_device_held(space.node);
            throw_errno("cannot open " + space.node);
        }
        std::vector<std::string> nodes{space.node, "/dev/ng" + space.node.substr(sizeof "/dev/nvme" - 1)};
        for (const sysfs::Path& part : sysfs::entries(sysfs::folder_of(sysfs::device_at(space.node)))) {
            if (sysfs::is_partition(part)) nodes.push_back(sysfs::node_of(part));
        }
        for (const std::string& node : nodes) {
            check_kernel_is_not_using(node);
            check_no_process_has(node);
        }
    }
    return claims;
}

/// udev opens a disk for a moment after it appears, and after each writer has closed it.
std::vector<FileDescriptor> claim_namespaces_patiently(const PciFunction& function) {
    for (int tries_left = 5;; --tries_left) {
        try {
            return claim_namespaces(function);
        } catch (const Error& error) {
            if (error.code() != EBUSY || !tries_left) throw;
        }
        std::this_thread::sleep_for(200ms);
    }
}

/// Unbinding would wait without end for a process that has the SSD. The daemon may be shutting it down.
void await_closing(const PciFunction& function) {
    const auto deadline = std::chrono::steady_clock::now() + shutdown_timeout;
    while (!FileDescriptor(open(function.group_node().c_str(), O_RDWR | O_CLOEXEC))) {
        if (const int code = errno; code != EBUSY || std::chrono::steady_clock::now() > deadline)
            throw_errno(fmt::format("cannot give {} back to the kernel", function.address()), code);
        std::this_thread::sleep_for(50ms);
    }
}

void note_taking(const PciFunction& function) {
    std::ofstream file(notes / function.address());
    for (const KernelNamespace& space : namespaces_of(function)) {
        file << space.nsid << ' ' << space.node << '\n';
        for (const char* links : {"/dev/disk/by-id", "/dev/disk/by-path"}) {
            for (const sysfs::Path& link : sysfs::entries(links)) {
                if (sysfs::resolve(link) == space.node) file << space.nsid << ' ' << link.native() << '\n';
            }
        }
    }
    if (!file.flush()) throw_errno("cannot write in " + notes.native());
}

}  // namespace

KernelNamespace kernel_namespace_at(const std::string& path) {
    const dev_t device = sysfs::device_at(path);
    const sysfs::Path folder = sysfs::folder_of(device);
    for (const sysfs::Path& controller : sysfs::entries("/sys/class/nvme")) {
        if (!device || sysfs::text(controller / "transport") != "pcie") continue;
        for (const KernelNamespace& space : namespaces_of(PciFunction(sysfs::text(controller / "address")))) {
            if (space.node == sysfs::node_of(folder)) return space;
        }
    }
    if (sysfs::resolve(path).empty()) throw Error(quote(path) + " does not exist", ENOENT);
    throw Error(quote(path) +
                " is not a whole namespace of an NVMe SSD on PCI Express, such as /dev/nvme0n1");
}

KernelNamespace await_kernel_namespace(const PciFunction& function, uint32_t nsid) {
    const auto deadline = std::chrono::steady_clock::now() + scan_timeout;
    do {
        await_scan(function);
        for (const KernelNamespace& space : namespaces_of(function)) {
            if (space.nsid == nsid && sysfs::device_at(space.node)) return space;
        }
    } while (std::chrono::steady_clock::now() < deadline);
    throw Error(fmt::format("the kernel finds no namespace {} on the SSD at {}", nsid, function.address()));
}

void check_is_unused(const PciFunction& function) {
    claim_namespaces_patiently(function);
}

void keep_powered(const PciFunction& function) {
    write_attribute(function.folder() / "power/control", "on");
}

void take_from_kernel(const PciFunction& function) {
    function.check_is_isolated_ssd();
    const std::vector<FileDescriptor> claims = claim_namespaces_patiently(function);
    note_taking(function);
    rebind(function, "vfio-pci");
    if (function.driver() == "vfio-pci") return keep_powered(function);
    return_to_kernel(function);
    throw Error(fmt::format("vfio-pci does not take {}; see the kernel's log", function.address()));
}

void return_to_kernel(const PciFunction& function) {
    if (function.driver() == "vfio-pci") await_closing(function);
    const bool is_present = !sysfs::resolve(function.folder()).empty();
    if (is_present && function.driver() != "nvme") rebind(function, "");
    std::filesystem::remove(notes / function.address());
    if (is_present) await_scan(function);
}

std::vector<std::string> taken_addresses() {
    std::vector<std::string> addresses;
    for (const sysfs::Path& file : sysfs::entries(notes)) addresses.push_back(file.filename());
    return addresses;
}

std::optional<KernelNamespace> taken_namespace_named(const std::string& path) {
    std::vector<KernelNamespace> found;
    for (const std::string& address : taken_addresses()) {
        for (const std::string& line : sysfs::lines(notes / address)) {
            if (line.substr(line.find(' ') + 1) != path) continue;
            found.push_back({.address = address, .nsid = static_cast<uint32_t>(std::stoul(line))});
        }
    }
    return found.size() == 1 ? std::optional(found.front()) : std::nullopt;
}

FileDescriptor lock_bindings() {
    mkdir(notes.c_str(), S_IRWXU);
    FileDescriptor folder(open(notes.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder || flock(folder.get(), LOCK_EX) != 0) throw_errno("cannot lock " + notes.native());
    return folder;
}

}  // namespace nvmeofd::storage::nvme
