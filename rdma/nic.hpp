#pragma once

#include <filesystem>

/// What the kernel says about this machine's network devices, with or without RDMA.
namespace nvmeofd::rdma {

/// `folder` is in /sys/class/infiniband or /sys/class/net. -1 if unknown.
int numa_node_of(const std::filesystem::path& folder);

}  // namespace nvmeofd::rdma
