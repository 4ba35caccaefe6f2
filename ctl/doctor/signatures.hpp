#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace nvmeofd::doctor {

/// What libblkid finds at the start of a disk or of a partition.
struct Signature {
    std::string type;           ///< such as "LVM2_member"
    uint64_t first_sector = 0;  ///< of 512 bytes; 0 for the whole disk
};

/// Reads the disk's own partition table, which the kernel may not have read since a host wrote it.
/// Empty for a disk that cannot be opened. Throws Error if it does not answer.
std::vector<Signature> find_signatures(const std::string& path);

}  // namespace nvmeofd::doctor
