#include "ctl/doctor/signatures.hpp"

#include <blkid.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <sstream>

#include "core/file_descriptor.hpp"
#include "ctl/doctor/subprocess.hpp"
#include "rdma/handle.hpp"

namespace nvmeofd::doctor {
namespace {

using Probe = rdma::Handle<blkid_struct_probe, blkid_free_probe>;

/// A length of 0 is all the rest.
Probe probe_sectors(const FileDescriptor& disk, blkid_loff_t first, blkid_loff_t length) {
    constexpr blkid_loff_t sector = 512;
    Probe probe(blkid_new_probe());
    if (probe && blkid_probe_set_device(probe.get(), disk.get(), first * sector, length * sector) != 0)
        return {};
    return probe;
}

std::string signature_line(const FileDescriptor& disk, blkid_loff_t first, blkid_loff_t length) {
    const Probe probe = probe_sectors(disk, first, length);
    const char* type = nullptr;
    if (!probe || blkid_do_safeprobe(probe.get()) != 0 ||
        blkid_probe_lookup_value(probe.get(), "TYPE", &type, nullptr) != 0) {
        return {};
    }
    return fmt::format("{} {}\n", first, type);
}

std::string signature_lines(const std::string& path) {
    const FileDescriptor disk(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    const Probe whole = disk ? probe_sectors(disk, 0, 0) : Probe();
    if (!whole) return {};
    std::string lines = signature_line(disk, 0, 0);
    blkid_struct_partlist* const table = blkid_probe_get_partitions(whole.get());
    for (int index = 0; table && index < blkid_partlist_numof_partitions(table); ++index) {
        blkid_struct_partition* const partition = blkid_partlist_get_partition(table, index);
        lines +=
            signature_line(disk, blkid_partition_get_start(partition), blkid_partition_get_size(partition));
    }
    return lines;
}

}  // namespace

std::vector<Signature> find_signatures(const std::string& path) {
    std::istringstream lines(with_timeout(path, disk_timeout, [&] { return signature_lines(path); }));
    std::vector<Signature> all;
    for (Signature each; lines >> each.first_sector >> each.type;) all.push_back(each);
    return all;
}

}  // namespace nvmeofd::doctor
