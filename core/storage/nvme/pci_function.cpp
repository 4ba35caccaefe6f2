#include "core/storage/nvme/pci_function.hpp"

#include <fmt/format.h>

#include "core/error.hpp"

namespace nvmeofd::storage::nvme {
namespace {

constexpr uint32_t nvme_class = 0x01'08'02;
constexpr uint32_t bridge_class = 0x06'04;  // without the programming interface

uint32_t hexadecimal(const sysfs::Path& file) {
    return std::strtoul(sysfs::text(file).c_str(), nullptr, 16);
}

}  // namespace

PciFunction::PciFunction(std::string address)
    : address_(std::move(address)), folder_("/sys/bus/pci/devices/" + address_) {}

PciId PciFunction::id() const {
    return {static_cast<uint16_t>(hexadecimal(folder_ / "vendor")),
            static_cast<uint16_t>(hexadecimal(folder_ / "device"))};
}

std::string PciFunction::driver() const {
    return sysfs::resolve(folder_ / "driver").filename();
}

std::string PciFunction::group_node() const {
    return "/dev/vfio" / sysfs::resolve(folder_ / "iommu_group").filename();
}

void PciFunction::check_is_isolated_ssd() const {
    if (sysfs::resolve(folder_).empty())
        throw Error(fmt::format("there is no PCI device {}; attach it, or correct the address", address_),
                    ENOENT);
    if (hexadecimal(folder_ / "class") != nvme_class)
        throw Error(fmt::format("the PCI device {} is not an NVMe SSD; correct the address", address_),
                    ENOTBLK);

    const std::vector<sysfs::Path> group = sysfs::entries(folder_ / "iommu_group/devices");
    if (group.empty()) {
        throw Error(
            fmt::format("{} is not behind an IOMMU; turn on VT-d or AMD-Vi in the firmware, and on Intel "
                        "boot with intel_iommu=on",
                        address_),
            ENOTSUP);
    }
    for (const sysfs::Path& member : group) {
        if (member.filename() == address_ || hexadecimal(member / "class") >> 8 == bridge_class) continue;
        throw Error(
            fmt::format("{} shares its IOMMU group with {}, so the two cannot be kept apart; move it to "
                        "another slot, or serve it with the type \"block\"",
                        address_, member.filename().native()),
            ENOTSUP);
    }
}

void PciFunction::check_is_taken() const {
    check_is_isolated_ssd();
    if (driver() == "vfio-pci") return;
    throw Error(fmt::format("{} has not been taken from the kernel; run `nvmeofctl bind`", address_), EBUSY);
}

}  // namespace nvmeofd::storage::nvme
