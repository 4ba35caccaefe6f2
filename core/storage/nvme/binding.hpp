#pragma once

#include <optional>
#include <vector>

#include "core/storage/nvme/pci_function.hpp"

/// Moves SSDs between the kernel's driver and VFIO. It needs root, so only nvmeofctl uses it. All of it
/// blocks, and throws Error.
namespace nvmeofd::storage::nvme {

/// A namespace of an SSD that the kernel drives.
struct KernelNamespace {
    std::string address;
    uint32_t nsid = 0;
    std::string serial;
    std::string node;  ///< such as /dev/nvme0n1
};

/// Refuses anything but a whole namespace of a PCI SSD.
KernelNamespace kernel_namespace_at(const std::string& path);

/// Waits for the kernel to find it, as it scans an SSD in the background.
KernelNamespace await_kernel_namespace(const PciFunction& function, uint32_t nsid);

/// Refuses as take_from_kernel() would, and changes nothing.
void check_is_unused(const PciFunction& function);

/// vfio-pci lets a closed device lose its power. After a crash of ours, its cache still holds writes.
void keep_powered(const PciFunction& function);

/// Refuses if anything uses any namespace of the SSD. The module vfio-pci must be loaded.
void take_from_kernel(const PciFunction& function);

/// Refuses while a process has the SSD open. Returns when the kernel has found its namespaces.
void return_to_kernel(const PciFunction& function);

/// The addresses of the SSDs that have been taken since the boot, and not returned. Others may have given
/// devices to VFIO too.
std::vector<std::string> taken_addresses();

/// The namespace that had the name `path` when its SSD was taken, if exactly one had.
std::optional<KernelNamespace> taken_namespace_named(const std::string& path);

/// Keeps other processes from moving SSDs while it stays open.
FileDescriptor lock_bindings();

}  // namespace nvmeofd::storage::nvme
