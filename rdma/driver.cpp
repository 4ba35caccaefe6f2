#include "rdma/driver.hpp"

#include <fmt/format.h>
#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "core/error.hpp"

namespace nvmeofd::rdma {
namespace {

/// The first release of rdma-core with which a feature is used.
using Since = std::optional<unsigned>;
constexpr Since always = 0;
constexpr Since never;

struct DriverRow {
    std::string_view name;
    uint32_t vendor_id;  ///< as ibv_query_device() reports it: a device can be renamed
    Since shared_receive_queue;
    Since shared_completion_queue;
    Since send_with_invalidate;
    Since relaxed_ordering;
    Since single_threaded_queues;
    bool port_events;
};

// bnxt_re: flushing a queue pair that has a shared receive queue crashes the library before rdma-core 64.
// cxgb4: flushing a queue pair drops the others' completions before rdma-core 54.
// Neither repair has been tried on a card, so it takes an override to rely on it.
//
// MEM_MGT_EXTENSIONS describes only the kernel driver. The libraries of bnxt_re, erdma and ocrdma refuse
// SEND_WITH_INV regardless, vmw_pvrdma's posts it as another opcode, and siw's takes the key from the wrong
// field.
//
// Only libmlx5's single-threaded queues have been read and run.
// clang-format off
constexpr auto driver_table = std::to_array<DriverRow>({
    // name        vendor    SRQ     CQ      inv.    relaxed  1 thread  port events
    {"mlx5",       0x02c9,   always, always, always, always,  always,   true},
    {"mlx4",       0x02c9,   always, always, always, always,  never,    true},
    {"bnxt_re",    0x14e4,   never,  always, 47,     always,  never,    false},
    {"cxgb4",      0x1425,   never,  never,  22,     always,  never,    false},
    {"erdma",      0x1ded,   never,  always, 60,     always,  never,    false},
    {"hns",        0x19e5,   always, always, 32,     always,  never,    false},
    {"irdma",      0x8086,   always, always, always, always,  never,    false},
    {"ocrdma",     0x10df,   never,  never,  never,  never,   never,    false},
    {"qedr",       0x1077,   always, always, 26,     always,  never,    false},
    {"vmw_pvrdma", 0x15ad,   never,  never,  never,  never,   never,    false},
    {"rxe",        0xffffff, always, always, always, always,  never,    true},
    {"siw",        0x626d74, never,  always, never,  always,  never,    false},
});
constexpr DriverRow unknown_driver{Driver::unknown, 0, never, never, never, never, never, false};
// clang-format on

const DriverRow& find_row(ibv_device* device, uint32_t vendor_id) {
    // Two drivers share that vendor, and only libmlx5 tells them apart.
    const bool is_mlx5 = mlx5dv_is_supported(device);
    const auto* row = std::ranges::find_if(driver_table, [&](const DriverRow& candidate) {
        return candidate.name == "mlx5" ? is_mlx5 : candidate.vendor_id == vendor_id;
    });
    return row == driver_table.end() ? unknown_driver : *row;
}

Features offered_by(const ibv_device& device, const ibv_device_attr& attributes) {
    // iWARP has no RNR NAK, so a message that found a shared receive queue empty would end its connection.
    return {.shared_receive_queue = attributes.max_srq > 0 && attributes.max_srq_wr > 0 &&
                                    attributes.max_srq_sge >= 2 &&
                                    device.transport_type != IBV_TRANSPORT_IWARP,
            .shared_completion_queue = true,
            .send_with_invalidate = (attributes.device_cap_flags & IBV_DEVICE_MEM_MGT_EXTENSIONS) != 0,
            .relaxed_ordering = true,
            .single_threaded_queues = true};
}

}  // namespace

/// The file name has two numbers for the library's ABI, and then two for the release.
std::optional<Version> parse_rdma_core_version(std::string_view text) {
    constexpr std::string_view stem = "libibverbs.so";
    const size_t start = text.rfind(stem);
    if (start == std::string_view::npos) return std::nullopt;
    const char* next = text.data() + start + stem.size();
    const char* const end = text.data() + text.size();
    std::array<unsigned, 4> numbers{};
    for (unsigned& number : numbers) {
        if (next == end || *next != '.') return std::nullopt;
        const auto [after, error] = std::from_chars(next + 1, end, number);
        if (error != std::errc{}) return std::nullopt;
        next = after;
    }
    return Version{numbers[2], numbers[3]};
}

/// libibverbs has no call for it. /proc/self/maps has the real file name; the loader's list has the symlink.
std::optional<Version> loaded_rdma_core_version() {
    static const std::optional<Version> loaded = []() -> std::optional<Version> {
        std::ifstream mappings("/proc/self/maps");
        for (std::string line; std::getline(mappings, line);) {
            if (const std::optional<Version> version = parse_rdma_core_version(line)) return version;
        }
        return std::nullopt;
    }();
    return loaded;
}

std::string to_string(const std::optional<Version>& version) {
    return version ? fmt::format("{}.{}", version->release, version->update) : "unknown";
}

std::string to_string(const Features& features) {
    std::string text;
    for (const auto& [key, value, wanted] : feature_fields)
        text += fmt::format("{}{} {}", text.empty() ? "" : ", ", key, features.*value ? "on" : "off");
    return text;
}

Features Driver::features(const Overrides& overrides) const {
    Features chosen;
    for (const auto& [key, value, wanted] : feature_fields)
        chosen.*value = offered.*value && (overrides.*wanted).value_or(trusted.*value);
    return chosen;
}

ibv_device_attr query_device(ibv_context* context) {
    ibv_device_attr attributes{};
    if (const int code = ibv_query_device(context, &attributes)) {
        throw_errno(fmt::format("cannot query the RDMA device {}", context->device->name), code);
    }
    return attributes;
}

Driver identify_driver(ibv_context* context, std::optional<Version> rdma_core) {
    const ibv_device_attr attributes = query_device(context);
    const DriverRow& row = find_row(context->device, attributes.vendor_id);
    const unsigned release = rdma_core.value_or(Version{}).release;
    const auto reached = [release](Since since) { return since && release >= *since; };
    return {.name = std::string(row.name),
            .firmware = std::string(attributes.fw_ver, strnlen(attributes.fw_ver, sizeof attributes.fw_ver)),
            .rdma_core = rdma_core,
            .offered = offered_by(*context->device, attributes),
            .trusted = {reached(row.shared_receive_queue), reached(row.shared_completion_queue),
                        reached(row.send_with_invalidate), reached(row.relaxed_ordering),
                        reached(row.single_threaded_queues)},
            .port_events = row.port_events};
}

/// This requires that no thread gets an object's events while another destroys it: see ibv_open_device(3).
/// One thread does both for asynchronous events, and CompletionChannel has a lock for completion events.
void allow_destroy_after_removal() {
    setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);  // NOLINT(concurrency-mt-unsafe): there is one thread
}

}  // namespace nvmeofd::rdma
