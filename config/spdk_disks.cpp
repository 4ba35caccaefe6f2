#include "config/spdk_disks.hpp"

#include <fmt/core.h>

#include "config/read.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

bool is_kernel_bdev(std::string_view method) {
    return method == "bdev_aio_create" || method == "bdev_uring_create" || method == "bdev_xnvme_create";
}

bool is_memory_bdev(std::string_view method) {
    return method == "bdev_malloc_create" || method == "bdev_null_create";
}

}  // namespace

bool SpdkDisks::take_call(const std::string& method, const Node& parameters) {
    const bool limits = method == "bdev_set_qos_limit";
    if (!limits && !(method.starts_with("bdev_") && method.ends_with("_create"))) return false;
    const auto name = parameters["name"].text();
    if (!name) return false;
    if (limits) {
        limits_.emplace(*name, parameters);
    } else if (!bdevs_.emplace(*name, Bdev{method, parameters}).second) {
        parameters["name"].fail("there is a bdev of this name already");
    }
    return true;
}

void SpdkDisks::back(Namespace& space, const Node& name) {
    const std::string bdev_name = name.text().value_or("");
    if (bdev_name.empty()) return;
    used_.insert(bdev_name);
    const auto& paths = builder_.options().bdev_paths;
    const auto mapping = paths.find(bdev_name);
    const bool mapped = mapping != paths.end();
    const auto bdev = bdevs_.find(bdev_name);
    const bool declared = bdev != bdevs_.end();
    if (!mapped &&
        !(declared && (is_kernel_bdev(bdev->second.method) || is_memory_bdev(bdev->second.method)))) {
        return name.fail(
            fmt::format("bdev {} {}; give its device or file with --map BDEV=PATH", quote(bdev_name),
                        declared ? "has no path outside SPDK" : "is not created by name in this file"));
    }
    if (mapped) builder_.set_path(space, mapping->second);
    if (declared) describe(space, bdev->second, mapped);
    if (mapped && !space.block_size && space.type == NamespaceType::file) {
        name.warn(R"(its block size is not recorded; set "block_size" unless hosts saw 512)");
    }
    const auto [first, last] = limits_.equal_range(bdev_name);
    for (auto call = first; call != last; ++call) limit(space, call->second);
}

void SpdkDisks::describe(Namespace& space, const Bdev& bdev, bool mapped) {
    const Node& parameters = bdev.parameters;
    builder_.leave_out_others(parameters, {"name", "filename", "block_size", "num_blocks", "uuid", "readonly",
                                           "read_only", "md_size"});
    if (parameters["block_size"].raw() != "0") space.block_size = read_block_size(parameters["block_size"]);
    if (!space.uuid) space.uuid = read_nonzero(parameters["uuid"], parse_uuid);
    space.read_only = read_flag(parameters["readonly"]) || read_flag(parameters["read_only"]);
    if (parameters["md_size"].integer(0, UINT32_MAX).value_or(0)) {
        parameters["md_size"].fail("blocks with metadata are not supported");
    }
    if (mapped) return;
    if (is_kernel_bdev(bdev.method)) {
        builder_.set_path(space, read_path(parameters.required("filename")));
        return;
    }
    space.type = bdev.method == "bdev_null_create" ? NamespaceType::null : NamespaceType::ram;
    const uint64_t blocks = parameters.required("num_blocks").integer(1, INT64_MAX / 4096).value_or(1);
    space.size = blocks * space.block_size.value_or(512);
    if (space.type == NamespaceType::ram) builder_.leave_out(parameters, "the contents of this RAM disk");
}

void SpdkDisks::limit(Namespace& space, const Node& limits) {
    builder_.leave_out_others(limits, {"name", "rw_ios_per_sec", "rw_mbytes_per_sec"});
    if (const auto iops = limits["rw_ios_per_sec"].integer(0, max_iops)) space.qos.iops = *iops;
    if (const auto rate = limits["rw_mbytes_per_sec"].integer(0, UINT32_MAX))
        space.qos.bandwidth = *rate * MiB;
}

void SpdkDisks::list_unused() const {
    for (const auto& [name, bdev] : bdevs_) {
        if (used_.contains(name)) continue;
        builder_.leave_out(bdev.parameters, fmt::format("no namespace is on bdev {}", quote(name)));
    }
    for (const auto& [name, limits] : limits_) {
        if (!used_.contains(name)) builder_.leave_out(limits, "no namespace has these limits");
    }
    for (const auto& [name, path] : builder_.options().bdev_paths) {
        if (used_.contains(name)) continue;
        builder_.root(nullptr, "--map").warn(fmt::format("no namespace is on bdev {}", quote(name)));
    }
}

}  // namespace nvmeofd::config
