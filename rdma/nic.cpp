#include "rdma/nic.hpp"

#include <fstream>

namespace nvmeofd::rdma {

int numa_node_of(const std::filesystem::path& folder) {
    int node = -1;
    return !folder.empty() && std::ifstream(folder / "device/numa_node") >> node ? node : -1;
}

}  // namespace nvmeofd::rdma
