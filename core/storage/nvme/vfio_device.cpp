// PCI and DMA, through the kernel's VFIO. Each SSD has a container of its own, so it reaches only the memory
// that is mapped for it.
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <map>
#include <vector>

#include "core/error.hpp"
#include "core/storage/nvme/barriers.hpp"
#include "core/storage/nvme/pci_function.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace nvmeofd::storage::nvme {
namespace {

/// Above the interrupt window and the firmware's regions, and within the 39 bits that every IOMMU has.
constexpr uint64_t first_dma_address = 4 * GiB;
constexpr uint64_t dma_address_limit = 512 * GiB;

/// Lets the IOMMU use large pages where the memory has them.
constexpr uint64_t dma_alignment = 2 * MiB;

struct Unmap {
    size_t bytes = 0;
    void operator()(std::byte* registers) const { munmap(registers, bytes); }
};
using Bar = std::unique_ptr<std::byte, Unmap>;

uint32_t load_register(const std::byte* place) {
    return *reinterpret_cast<const volatile uint32_t*>(place);
}

void store_register(std::byte* place, uint32_t value) {
    *reinterpret_cast<volatile uint32_t*>(place) = value;
}

class VfioDevice final : public PciDevice {
public:
    explicit VfioDevice(const PciFunction& function) : address_(function.address()), id_(function.id()) {
        open_group(function.group_node());
        device_ = FileDescriptor(ioctl(group_.get(), VFIO_GROUP_GET_DEVICE_FD, address_.c_str()));
        if (!device_) fail("open");
        config_offset_ = region(VFIO_PCI_CONFIG_REGION_INDEX).offset;
        registers_offset_ = region(VFIO_PCI_BAR0_REGION_INDEX).offset;
        set_command_bits(PCI_COMMAND_MEMORY);
        registers_ = map_bar(VFIO_PCI_BAR0_REGION_INDEX);
        find_msix_table();
        if (!removal_) fail("make an eventfd for");
        signal_through(VFIO_PCI_REQ_IRQ_INDEX, {&removal_, 1});
    }

    /// The mappings go before the device, as a reset that fails leaves the SSD running. Its DMA is stopped
    /// before that, because some platforms treat a fault in the IOMMU as fatal.
    ~VfioDevice() override {
        const uint64_t command = config_offset_ + PCI_COMMAND;
        write_at<uint16_t>(command, read_at<uint16_t>(command) & ~PCI_COMMAND_MASTER);
        while (!mappings_.empty()) VfioDevice::unmap(mappings_.begin()->first);
    }

    PciId id() const override { return id_; }

    // These two use system calls. A mapped register raises SIGBUS after a failed reset.
    uint32_t read(uint32_t offset) override { return read_at<uint32_t>(registers_offset_ + offset); }
    void write(uint32_t offset, uint32_t value) override { write_at(registers_offset_ + offset, value); }

    void ring_doorbell(uint32_t offset, uint32_t value) override {
        before_doorbell();
        store_register(registers_.get() + offset, value);
    }

    /// VFIO has no call that masks an MSI-X vector, and NVMe forbids INTMS with MSI-X. So this sets the
    /// vector's mask bit (PCI Express 5.0, section 7.7.2.8). Only the kernel writes the rest of the entry.
    void mask(unsigned vector, bool masked) override {
        store_register(control_of(vector), unmasked_[vector] | (masked ? PCI_MSIX_ENTRY_CTRL_MASKBIT : 0));
    }

    unsigned vectors() const override { return vectors_; }

    void route_interrupts(std::span<const FileDescriptor> events) override {
        signal_through(VFIO_PCI_MSIX_IRQ_INDEX, events);
        unmasked_.resize(events.size());
        for (unsigned vector = 0; vector < events.size(); ++vector)
            unmasked_[vector] = load_register(control_of(vector)) & ~PCI_MSIX_ENTRY_CTRL_MASKBIT;
    }

    void allow_dma() override { set_command_bits(PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER); }

    void reset() override {
        if (ioctl(device_.get(), VFIO_DEVICE_RESET) != 0) fail("reset");
    }

    uint64_t map(std::span<std::byte> memory) override {
        const vfio_iommu_type1_dma_map request{.argsz = sizeof request,
                                               .flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
                                               .vaddr = reinterpret_cast<uintptr_t>(memory.data()),
                                               .iova = free_address(memory.size()),
                                               .size = memory.size()};
        if (ioctl(container_.get(), VFIO_IOMMU_MAP_DMA, &request) != 0) {
            const int code = errno;
            throw Error(fmt::format("cannot map {} for {}: {}; check the limit on locked memory",
                                    format_bytes(memory.size()), address_, errno_text(code)),
                        code);
        }
        mappings_.emplace(request.iova, request.size);
        return request.iova;
    }

    void unmap(uint64_t address) override {
        vfio_iommu_type1_dma_unmap request{
            .argsz = sizeof request, .iova = address, .size = mappings_.at(address)};
        // It fails only for a range that is not exactly a mapping.
        ioctl(container_.get(), VFIO_IOMMU_UNMAP_DMA, &request);
        mappings_.erase(address);
    }

    bool is_being_removed() override {
        eventfd_t requests = 0;
        return eventfd_read(removal_.get(), &requests) == 0;
    }

private:
    [[noreturn]] void fail(std::string_view action) const {
        const int code = errno;
        throw_errno(fmt::format("VFIO cannot {} {}", action, address_), code);
    }

    void open_group(const std::string& node) {
        group_ = FileDescriptor(open(node.c_str(), O_RDWR | O_CLOEXEC));
        if (!group_ && errno == EBUSY) {
            throw Error(
                fmt::format("{} is in use through {}; stop the virtual machine or process that has it, "
                            "or wait until that has closed it",
                            address_, node),
                EBUSY);
        }
        if (!group_) fail("open " + node + ", the group of");
        container_ = FileDescriptor(open("/dev/vfio/vfio", O_RDWR | O_CLOEXEC));
        const int container = container_.get();
        if (!container_ || ioctl(group_.get(), VFIO_GROUP_SET_CONTAINER, &container) != 0) fail("isolate");
        if (ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU) != 0)
            fail("use the IOMMU, which needs interrupt remapping, for");
    }

    vfio_region_info region(unsigned index) const {
        vfio_region_info info{.argsz = sizeof info, .index = index};
        if (ioctl(device_.get(), VFIO_DEVICE_GET_REGION_INFO, &info) != 0) fail("find the registers of");
        return info;
    }

    Bar map_bar(unsigned index) const {
        const vfio_region_info info = region(index);
        void* const mapped = mmap(nullptr, info.size, PROT_READ | PROT_WRITE, MAP_SHARED, device_.get(),
                                  static_cast<off_t>(info.offset));
        if (mapped == MAP_FAILED) fail("map the registers of");
        return {static_cast<std::byte*>(mapped), Unmap{info.size}};
    }

    template <class Value>
    Value read_at(uint64_t offset) const {
        Value value = 0;
        const bool whole =
            pread(device_.get(), &value, sizeof value, static_cast<off_t>(offset)) == sizeof value;
        return whole ? value : static_cast<Value>(absent);
    }

    /// A write that fails shows in the register that is read next.
    template <class Value>
    void write_at(uint64_t offset, Value value) const {
        std::ignore = pwrite(device_.get(), &value, sizeof value, static_cast<off_t>(offset));
    }

    void set_command_bits(uint16_t bits) const {
        const uint64_t command = config_offset_ + PCI_COMMAND;
        write_at<uint16_t>(command, read_at<uint16_t>(command) | bits);
    }

    std::byte* control_of(unsigned vector) const {
        return msix_table_ + size_t{vector} * PCI_MSIX_ENTRY_SIZE + PCI_MSIX_ENTRY_VECTOR_CTRL;
    }

    void find_msix_table() {
        constexpr unsigned most_capabilities = 48;
        uint64_t place = read_at<uint8_t>(config_offset_ + PCI_CAPABILITY_LIST) & ~3U;
        for (unsigned left = most_capabilities; left && place; --left) {
            const uint64_t capability = config_offset_ + place;
            place = read_at<uint8_t>(capability + PCI_CAP_LIST_NEXT) & ~3U;
            if (read_at<uint8_t>(capability + PCI_CAP_LIST_ID) != PCI_CAP_ID_MSIX) continue;
            const auto table = read_at<uint32_t>(capability + PCI_MSIX_TABLE);
            vectors_ = (read_at<uint16_t>(capability + PCI_MSIX_FLAGS) & PCI_MSIX_FLAGS_QSIZE) + 1;
            msix_bar_ = map_bar(table & PCI_MSIX_TABLE_BIR);
            msix_table_ = msix_bar_.get() + (table & PCI_MSIX_TABLE_OFFSET);
            return;
        }
        throw Error(fmt::format("{} has no MSI-X; serve it with the type \"block\"", address_), ENOTSUP);
    }

    void signal_through(unsigned index, std::span<const FileDescriptor> events) const {
        // A vfio_irq_set, with the descriptors as its data.
        std::vector<uint32_t> request{0, VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER, index, 0,
                                      static_cast<uint32_t>(events.size())};
        static_assert(sizeof(vfio_irq_set) == 5 * sizeof(uint32_t));
        for (const FileDescriptor& event : events) request.push_back(event.get());
        request[0] = request.size() * sizeof(uint32_t);
        const int result = ioctl(device_.get(), VFIO_DEVICE_SET_IRQS, request.data());
        if (result > 0) errno = ENOSPC;  // the number of vectors that the kernel has left
        if (result != 0) fail("set up the interrupts of");
    }

    uint64_t free_address(uint64_t bytes) const {
        uint64_t start = first_dma_address;
        for (const auto& [address, size] : mappings_) {
            if (start + bytes <= address) break;
            start = (address + size + dma_alignment - 1) & ~(dma_alignment - 1);
        }
        if (start + bytes > dma_address_limit)
            throw Error(address_ + " has no room for more buffers", ENOSPC);
        return start;
    }

    const std::string address_;
    const PciId id_;
    const FileDescriptor removal_{eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};

    // A mapped BAR keeps the device open, and the device its group, so they are released in that order.
    FileDescriptor container_;
    FileDescriptor group_;
    FileDescriptor device_;
    Bar registers_;
    Bar msix_bar_;

    uint64_t config_offset_ = 0;  ///< in the device's file, like the next
    uint64_t registers_offset_ = 0;
    std::byte* msix_table_ = nullptr;
    unsigned vectors_ = 0;
    std::vector<uint32_t> unmasked_;         ///< each vector's control word, whose other bits have to be kept
    std::map<uint64_t, uint64_t> mappings_;  ///< sizes by address
};

}  // namespace

std::unique_ptr<PciDevice> open_vfio_device(const std::string& address) {
    if (!has_barriers) throw Error("the type \"nvme\" needs an x86-64 or ARM64 processor", ENOTSUP);
    const PciFunction function(address);
    function.check_is_taken();
    return std::make_unique<VfioDevice>(function);
}

}  // namespace nvmeofd::storage::nvme
