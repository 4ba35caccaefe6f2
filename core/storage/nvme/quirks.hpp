#pragma once

#include "core/storage/nvme/pci_device.hpp"

namespace nvmeofd::storage::nvme {

/// How a model departs from the specification. docs/userspace-driver.md goes through Linux's other quirks.
struct Quirks {
    bool unsupported = false;
    bool no_write_zeroes = false;
    bool no_descriptor_list = false;
    bool slow_to_disable = false;  ///< its status must not be read soon after CC.EN is cleared
};

Quirks quirks_of(PciId id);

}  // namespace nvmeofd::storage::nvme
