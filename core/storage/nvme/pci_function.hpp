#pragma once

#include "core/storage/nvme/pci_device.hpp"
#include "core/storage/sysfs.hpp"

namespace nvmeofd::storage::nvme {

/// What sysfs says of the PCI function at an address such as 0000:5e:00.0.
class PciFunction {
public:
    explicit PciFunction(std::string address);

    const std::string& address() const { return address_; }
    const sysfs::Path& folder() const { return folder_; }
    PciId id() const;

    /// "nvme", "vfio-pci", another, or empty.
    std::string driver() const;

    /// Throws Error unless it is an NVMe controller that has an IOMMU group to itself.
    void check_is_isolated_ssd() const;

    /// The same, and unless VFIO has it.
    void check_is_taken() const;

    /// The node of its IOMMU group, under /dev/vfio.
    std::string group_node() const;

private:
    std::string address_;
    sysfs::Path folder_;
};

}  // namespace nvmeofd::storage::nvme
