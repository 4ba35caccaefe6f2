#include "config/spdk_disks.hpp"

#include <fmt/format.h>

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

/// Whether it has the same bytes as the bdev below it.
bool is_passthru_bdev(std::string_view method) {
    return method == "bdev_passthru_create" || method == "bdev_delay_create";
}

constexpr std::string_view rbd_method = "bdev_rbd_create";

}  // namespace

bool SpdkDisks::record_call(const std::string& method, const Node& params) {
    if (method == "bdev_rbd_register_cluster") {
        clusters_.emplace(params.required("name").text().value_or(""), params);
        return true;
    }
    const bool limits = method == "bdev_set_qos_limit";
    if (!limits && !(method.starts_with("bdev_") && method.ends_with("_create"))) return false;
    const auto name = params["name"].text();
    if (!name) return false;
    if (limits) {
        limits_.emplace(*name, params);
    } else if (!bdevs_.emplace(*name, Bdev{method, params}).second) {
        params["name"].fail("there is a bdev of this name already");
    }
    return true;
}

void SpdkDisks::fill_disk(Namespace& space, const Node& name, size_t depth) {
    const std::string bdev_name = name.text().value_or("");
    if (bdev_name.empty()) return;
    used_.insert(bdev_name);
    const auto& paths = builder_.options().bdev_paths;
    const auto mapping = paths.find(bdev_name);
    const bool mapped = mapping != paths.end();
    const auto bdev = bdevs_.find(bdev_name);
    const bool declared = bdev != bdevs_.end();
    const std::string_view method = declared ? bdev->second.method : std::string_view();
    if (mapped) {
        builder_.set_path(space, mapping->second);
        if (declared) read_bdev(space, bdev->second, true);
    } else if (is_passthru_bdev(method) && depth < max_nesting) {
        const Node& params = bdev->second.params;
        builder_.leave_out_others(params, {"name", "base_bdev_name", "uuid"});
        const auto own_uuid = space.uuid ? space.uuid : read_nonzero(params["uuid"], parse_uuid);
        fill_disk(space, params.required("base_bdev_name"), depth + 1);
        space.uuid = own_uuid;
    } else if (is_kernel_bdev(method) || is_memory_bdev(method) || method == rbd_method) {
        read_bdev(space, bdev->second, false);
    } else {
        return name.fail(
            fmt::format("bdev {} {}; give its device or file with --map BDEV=PATH", quote(bdev_name),
                        declared ? "has no path outside SPDK" : "is not created by name in this file"));
    }
    if (mapped && !space.block_size && space.type == NamespaceType::file) {
        name.warn(R"(its block size is not recorded; set "block_size" unless hosts saw 512)");
    }
    const auto [first, last] = limits_.equal_range(bdev_name);
    for (auto call = first; call != last; ++call) read_qos_limits(space, call->second);
}

void SpdkDisks::read_bdev(Namespace& space, const Bdev& bdev, bool mapped) {
    const Node& params = bdev.params;
    builder_.leave_out_others(
        params, {"name", "filename", "block_size", "num_blocks", "uuid", "readonly", "read_only", "md_size",
                 "pool_name", "namespace_name", "rbd_name", "user_id", "cluster_name"});
    if (params["block_size"].raw() != "0") space.block_size = read_block_size(params["block_size"]);
    if (!space.uuid) space.uuid = read_nonzero(params["uuid"], parse_uuid);
    space.read_only = read_flag(params["readonly"]) || read_flag(params["read_only"]);
    if (params["md_size"].integer(0, UINT32_MAX).value_or(0)) {
        params["md_size"].fail("blocks with metadata are not supported");
    }
    if (mapped) return;
    if (bdev.method == rbd_method) return read_rbd_bdev(space, params);
    if (is_kernel_bdev(bdev.method)) {
        builder_.set_path(space, read_path(params.required("filename")));
        return;
    }
    space.type = bdev.method == "bdev_null_create" ? NamespaceType::null : NamespaceType::ram;
    const uint64_t blocks = params.required("num_blocks").integer(1, INT64_MAX / 4096).value_or(1);
    space.size = blocks * space.block_size.value_or(512);
    if (space.type == NamespaceType::ram) builder_.leave_out(params, "the contents of this RAM disk");
}

void SpdkDisks::read_rbd_bdev(Namespace& space, const Node& params) {
    Node cluster = params;
    if (const auto name = unless_blank(params["cluster_name"]).text()) {
        const auto registered = clusters_.find(*name);
        if (registered == clusters_.end())
            return params["cluster_name"].fail("no bdev_rbd_register_cluster call has this name");
        cluster = registered->second;
        builder_.leave_out_others(cluster, {"name", "user_id", "config_file"});
    } else if (!params["read_only"]) {
        params.warn(
            R"(save_config records neither a registered cluster nor that an image is read-only; if it had either, set "ceph_config" and "user", or "read_only")");
    }
    for (const char* const key : {"config", "config_param"}) {
        if (unless_blank(cluster[key]).members().empty()) continue;
        cluster[key].fail(
            R"(these Ceph options may name another cluster; move them to a ceph.conf, and set the namespace's "ceph_config" in the result)");
    }
    space.type = NamespaceType::rbd;
    space.image = {.pool = params.required("pool_name").text().value_or(""),
                   .rados_namespace = unless_blank(params["namespace_name"]).text().value_or(""),
                   .name = params.required("rbd_name").text().value_or(""),
                   .user = unless_blank(cluster["user_id"]).text().value_or(""),
                   .ceph_config = read_path(unless_blank(cluster["config_file"]))};
}

void SpdkDisks::read_qos_limits(Namespace& space, const Node& limits) {
    builder_.leave_out_others(limits, {"name", "rw_ios_per_sec", "rw_mbytes_per_sec"});
    if (const auto iops = limits["rw_ios_per_sec"].integer(0, max_iops)) space.qos.iops = *iops;
    if (const auto rate = limits["rw_mbytes_per_sec"].integer(0, UINT32_MAX))
        space.qos.bandwidth = *rate * MiB;
}

void SpdkDisks::list_unused() const {
    for (const auto& [name, bdev] : bdevs_) {
        if (used_.contains(name)) continue;
        builder_.leave_out(bdev.params, fmt::format("no namespace is on bdev {}", quote(name)));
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
