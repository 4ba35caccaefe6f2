#include "core/storage/nvme/identify.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/uuid.hpp"

namespace nvmeofd::storage::nvme {
namespace {

template <class Data>
std::optional<Data> try_identify(Admin& admin, uint32_t structure, uint32_t nsid = 0) {
    return admin.try_fetch<Data>({.opcode = nvme_admin_identify, .nsid = nsid, .cdw10 = structure});
}

template <size_t Length>
std::string without_padding(const char (&field)[Length]) {
    const std::string text(field, Length);
    return text.substr(0, text.find_last_not_of(std::string_view(" \0", 2)) + 1);
}

/// For a limit that is given as a power of two of pages, with 0 for none.
uint64_t limited(uint64_t bytes, unsigned exponent) {
    return exponent == 0 || exponent > 32 ? bytes : std::min(bytes, uint64_t{page_bytes} << exponent);
}

Limits limits_of(Admin& admin, const nvme_id_ctrl& controller) {
    // Before 1.2, a controller may cut the structure's number short and answer with another.
    const auto nvm = admin.has_version(1, 2)
                         ? try_identify<nvme_id_ctrl_nvm>(admin, NVME_IDENTIFY_CNS_CSI_CTRL)
                         : std::nullopt;
    Limits limits{.transfer = limited(Limits::largest_transfer, controller.mdts)};
    if ((controller.oncs & NVME_CTRL_ONCS_WRITE_ZEROES) && !admin.quirks().no_write_zeroes) {
        // The transfer limit does not apply to Write Zeroes, but Linux keeps to it, so no more has been
        // tried.
        constexpr uint64_t countable = uint64_t{512} << 16;
        limits.write_zeroes = nvm && nvm->wzsl ? limited(countable, nvm->wzsl) : limits.transfer;
    }
    if (controller.oncs & NVME_CTRL_ONCS_DSM) {
        // 2 or 16 GiB, so that a discard ends well within a command's time limit.
        constexpr uint32_t usual_blocks = 1 << 22;
        limits.discard_blocks = nvm && nvm->dmrsl ? std::min(nvm->dmrsl, usual_blocks) : usual_blocks;
        if (nvm && nvm->dmsl) limits.discard_blocks = std::min<uint64_t>(limits.discard_blocks, nvm->dmsl);
    }
    return limits;
}

uint32_t block_size_of(const nvme_id_ns& space, uint32_t nsid) {
    const unsigned index =
        (space.flbas & NVME_NS_FLBAS_LOWER_MASK) | (space.flbas & NVME_NS_FLBAS_HIGHER_MASK) >> 1;
    const nvme_lbaf& format = space.lbaf[index];
    if (format.ms != 0) {
        throw Error(
            fmt::format("has {} bytes of metadata with each block of namespace {}; serve it with the type "
                        "\"block\", or format it without metadata, which erases it",
                        format.ms, nsid),
            ENOTSUP);
    }
    if (format.ds == 9 || format.ds == 12) return 1U << format.ds;
    throw Error(fmt::format("has blocks of 2^{} bytes in namespace {}; format it with blocks of 512 or 4096",
                            format.ds, nsid),
                ENOTSUP);
}

/// The physical block is chosen as Linux does, so hosts see no change when a disk changes its driver.
Geometry geometry_of(const ControllerInfo& controller, const nvme_id_ns& space, uint32_t block) {
    const bool has_own_atomics = (space.nsfeat & NVME_NS_FEAT_NATOMIC) && space.nawupf;
    const uint32_t atomic_blocks = space.nabo        ? 1
                                   : has_own_atomics ? space.nawupf + 1U
                                                     : controller.atomic_blocks;
    const bool has_preferences = space.nsfeat & NVME_NS_FEAT_IO_OPT;
    const uint32_t physical_blocks = has_preferences ? std::min(space.npwg + 1U, atomic_blocks) : 1;
    return {.size = space.nsze * block,
            .smallest_block = block,
            .physical_block = std::min<uint32_t>(physical_blocks * block, controller.limits.transfer),
            .optimal_io = has_preferences && space.nows ? (space.nows + 1U) * block : 0,
            .discard_granularity = controller.limits.discard_blocks ? block : 0,
            .read_only = (space.nsattr & NVME_NS_NSATTR_WRITE_PROTECTED) != 0};
}

/// In Linux's order of preference. Section 5.17.2.3 has the list of descriptors.
std::string identifier_of(Admin& admin, const nvme_id_ns& space, uint32_t nsid) {
    Uuid uuid{};
    auto nguid = std::to_array(space.nguid);
    auto eui64 = std::to_array(space.eui64);
    using Page = std::array<uint8_t, page_bytes>;
    const bool has_list = admin.has_version(1, 3) && !admin.quirks().no_descriptor_list;
    const Page list =
        (has_list ? try_identify<Page>(admin, NVME_IDENTIFY_CNS_NS_DESC_LIST, nsid) : std::nullopt)
            .value_or(Page{});
    constexpr size_t header = sizeof(nvme_ns_id_desc);
    for (size_t at = 0; at + header + sizeof uuid <= list.size() && list[at + 1];
         at += header + list[at + 1]) {
        const auto take = [&](uint8_t type, std::span<uint8_t> into) {
            if (list[at] == type && list[at + 1] == into.size())
                std::copy_n(&list[at + header], into.size(), into.begin());
        };
        take(NVME_NIDT_UUID, uuid);
        take(NVME_NIDT_NGUID, nguid);
        take(NVME_NIDT_EUI64, eui64);
    }
    if (uuid != Uuid{}) return "uuid." + uuid_text(uuid);
    if (nguid != decltype(nguid){}) return fmt::format("eui.{:02x}", fmt::join(nguid, ""));
    return eui64 != decltype(eui64){} ? fmt::format("eui.{:02x}", fmt::join(eui64, "")) : "";
}

/// The low half of a 128-bit counter.
uint64_t counter(const uint8_t (&field)[16]) {
    uint64_t value = 0;
    std::memcpy(&value, field, sizeof value);
    return value;
}

}  // namespace

ControllerInfo identify_controller(Admin& admin) {
    const auto controller = try_identify<nvme_id_ctrl>(admin, NVME_IDENTIFY_CNS_CTRL);
    if (!controller) throw Error("refuses to identify itself", EIO);
    return {.serial = without_padding(controller->sn),
            .model = without_padding(controller->mn),
            .limits = limits_of(admin, *controller),
            .has_write_cache = (controller->vwc & NVME_CTRL_VWC_PRESENT) != 0,
            .atomic_blocks = controller->awupf + 1U};
}

NamespaceInfo identify_namespace(Admin& admin, const ControllerInfo& controller, uint32_t nsid) {
    const auto space = try_identify<nvme_id_ns>(admin, NVME_IDENTIFY_CNS_NS, nsid);
    // A zoned namespace is inactive too, as only the NVM command set is enabled.
    if (!space || space->ncap == 0) {
        throw Error(fmt::format("has no namespace {} of plain blocks; correct \"device_nsid\"", nsid),
                    ENODEV);
    }
    // Like Linux, it relies only on an SSD that also promises zeroes for every deallocated block.
    const bool zeroes_by_deallocating = (space->dlfeat & NVME_NS_DLFEAT_RB) == NVME_NS_DLFEAT_RB_ALL_0S &&
                                        (space->dlfeat & NVME_NS_DLFEAT_WRITE_ZEROES) != 0;
    return {.nsid = nsid,
            .geometry = geometry_of(controller, *space, block_size_of(*space, nsid)),
            .write_zeroes_deallocates = zeroes_by_deallocating,
            .identifier = identifier_of(admin, *space, nsid)};
}

std::optional<Health> read_health(Admin& admin) {
    constexpr uint32_t last_dword = sizeof(nvme_smart_log) / 4 - 1;
    const auto page = admin.try_fetch<nvme_smart_log>({.opcode = nvme_admin_get_log_page,
                                                       .nsid = NVME_NSID_ALL,
                                                       .cdw10 = last_dword << 16 | NVME_LOG_LID_SMART});
    if (!page) return std::nullopt;
    return Health{.critical_warning = page->critical_warning,
                  .kelvin = static_cast<uint16_t>(page->temperature[0] | page->temperature[1] << 8),
                  .percent_spare = page->avail_spare,
                  .percent_spare_threshold = page->spare_thresh,
                  .percent_used = page->percent_used,
                  .bytes_written = counter(page->data_units_written) * 512'000,
                  .power_cycles = counter(page->power_cycles),
                  .power_on_hours = counter(page->power_on_hours),
                  .unsafe_shutdowns = counter(page->unsafe_shutdowns),
                  .media_errors = counter(page->media_errors)};
}

}  // namespace nvmeofd::storage::nvme
