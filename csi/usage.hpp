#pragma once

#include "csi/calls.hpp"

namespace nvmeofd::csi {

/// A VolumeCapability that the driver supports.
struct Usage {
    bool is_block = false;
    std::string filesystem;  ///< empty for whichever it has, or else ext4
    bool read_only = false;
    bool many_nodes = false;
    bool many_paths = false;  ///< on one node
    std::string label;        ///< differs whenever the others do

    /// Throws `bad_request` if it is incomplete, and `unsupported` if the driver cannot keep its promise.
    static Usage of(const v1::VolumeCapability& capability);
};

}  // namespace nvmeofd::csi
