#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "core/storage/nvme/controller.hpp"
#include "core/storage/open.hpp"

namespace nvmeofd::storage::nvme {

/// Opens namespaces of SSDs. Those of one SSD share its Controller. Any thread may call it.
class Driver {
public:
    using OpenDevice = std::function<std::unique_ptr<PciDevice>(const std::string& address)>;

    struct Request {
        std::string address;
        uint32_t nsid = 1;
        std::string serial;  ///< if set, another SSD is refused
        OpenOptions options;
        unsigned pollers = 1;
    };

    explicit Driver(Workers& workers, OpenDevice open_device = open_vfio_device, const Timing& timing = {})
        : workers_(workers), open_device_(std::move(open_device)), timing_(timing) {}

    /// Blocks, and fails as core/storage/open.hpp says.
    OpenedDisk open(const Request& request);

private:
    class Ssd;
    class SsdChannel;
    class SsdNamespace;

    /// One for each address, so that an SSD which is slow to start delays no other.
    struct Slot {
        std::mutex mutex;
        std::weak_ptr<Ssd> ssd;
    };

    std::shared_ptr<Ssd> open_ssd(const Request& request);

    Workers& workers_;
    const OpenDevice open_device_;
    const Timing timing_;
    std::mutex mutex_;
    std::map<std::string, Slot> slots_;
};

}  // namespace nvmeofd::storage::nvme
