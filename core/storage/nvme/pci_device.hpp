#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "core/file_descriptor.hpp"
#include "core/mapping.hpp"

/// A user-space driver for NVMe SSDs. Section numbers are those of the NVMe Base Specification 2.0.
namespace nvmeofd::storage::nvme {

struct PciId {
    uint16_t vendor = 0;
    uint16_t device = 0;

    bool operator==(const PciId&) const = default;
};

/// An SSD's PCI function, and its address space for DMA. Once it is destroyed, the SSD reaches no memory.
///
/// Only ring_doorbell() and mask() are for pollers. The rest can block, and is for one thread at a time.
class PciDevice {
public:
    /// What a register reads as after the SSD has been pulled out.
    static constexpr uint32_t absent = UINT32_MAX;

    virtual ~PciDevice() = default;

    virtual PciId id() const = 0;
    virtual uint32_t read(uint32_t offset) = 0;
    virtual void write(uint32_t offset, uint32_t value) = 0;

    /// The SSD sees earlier stores to memory first. Neither of these two may run during reset().
    virtual void ring_doorbell(uint32_t offset, uint32_t value) = 0;

    /// An interrupt that comes while its vector is masked is delivered on unmasking.
    virtual void mask(unsigned vector, bool masked) = 0;

    // These throw Error.

    virtual unsigned vectors() const = 0;

    /// Makes each MSI-X vector signal the eventfd with its index.
    virtual void route_interrupts(std::span<const FileDescriptor> events) = 0;
    virtual void allow_dma() = 0;

    /// A function level reset. It keeps the mappings and the interrupt routes.
    virtual void reset() = 0;

    /// Pins whole pages, and returns the address at which the SSD finds them. That is never 0.
    virtual uint64_t map(std::span<std::byte> memory) = 0;
    virtual void unmap(uint64_t address) = 0;

    /// Whether the kernel waits for the device to be closed, in order to remove or unbind it.
    virtual bool is_being_removed() = 0;
};

/// Memory that stays mapped for as long as the device is open. Destroy it after the device.
struct DmaMemory {
    DmaMemory(PciDevice& device, size_t bytes) : memory(bytes), address(device.map(memory.bytes())) {}

    template <class T>
    T* at(size_t offset) const {
        return reinterpret_cast<T*>(memory.data() + offset);
    }

    Mapping memory;
    uint64_t address;
};

/// Opens the SSD at a PCI address through VFIO, which resets it. Fails as core/storage/open.hpp says.
std::unique_ptr<PciDevice> open_vfio_device(const std::string& address);

}  // namespace nvmeofd::storage::nvme
