#include <algorithm>

#include "nvmf/target/admin/admin.hpp"
#include "nvmf/target/commands.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

// The Identify command (section 5.17).
namespace nvmeofd::target {
namespace {

constexpr uint8_t flush_of_one_namespace_only = 2 << 1;  // VWC
constexpr uint8_t reservations_of_every_type = 0xff;     // RESCAP, with persistence

void describe_io_controller(nvme_id_ctrl& id, const spec::TransportTraits& traits) {
    id.cntrltype = NVME_CTRL_CNTRLTYPE_IO;
    id.cmic = NVME_CTRL_CMIC_MULTI_PORT | NVME_CTRL_CMIC_MULTI_CTRL | NVME_CTRL_CMIC_MULTI_ANA_REPORTING;
    id.acl = limits::concurrent_aborts - 1;
    id.frmw = 1 << 1 | NVME_CTRL_FRMW_1ST_RO;
    id.lpa |= NVME_CTRL_LPA_SMART_PER_NS | NVME_CTRL_LPA_CMD_EFFECTS | NVME_CTRL_LPA_LI0_LI5_LI12_LI13;
    id.elpe = limits::error_log_entries - 1;
    id.anatt = 10;
    id.anacap = NVME_CTRL_ANACAP_OPT | NVME_CTRL_ANACAP_NON_OPT | NVME_CTRL_ANACAP_INACCESSIBLE |
                NVME_CTRL_ANACAP_PERSISTENT_LOSS;
    id.anagrpmax = id.nanagrpid = limits::offline_ana_group;
    id.sqes = 0x66;
    id.cqes = 0x44;
    id.nn = id.mnan = spec::max_nsid;
    id.oncs = NVME_CTRL_ONCS_COMPARE | NVME_CTRL_ONCS_DSM | NVME_CTRL_ONCS_WRITE_ZEROES |
              NVME_CTRL_ONCS_SAVE_FEATURES | NVME_CTRL_ONCS_RESERVATIONS | NVME_CTRL_ONCS_VERIFY |
              NVME_CTRL_ONCS_COPY;
    id.fuses = NVME_CTRL_FUSES_COMPARE_AND_WRITE;
    id.vwc = NVME_CTRL_VWC_PRESENT | flush_of_one_namespace_only;
    id.nwpc = NVME_CTRL_NWPC_WRITE_PROTECT;
    id.ocfs = 1;  // Copy's descriptor format 0
    id.ioccsz = (sizeof(spec::Command) + traits.in_capsule_bytes) / 16;
    id.iorcsz = sizeof(spec::Completion) / 16;
}

nvme_id_ctrl describe_controller(const Queue& queue) {
    const Subsystem::Description subsystem = queue.subsystem()->description();
    nvme_id_ctrl id{};
    spec::set_text(id.sn, subsystem.serial, ' ');
    spec::set_text(id.mn, subsystem.model, ' ');
    spec::set_text(id.fr, NVMEOFD_VERSION, ' ');
    spec::set_text(id.subnqn, queue.subsystem()->nqn());
    id.mdts = std::countr_zero(limits::transfer_bytes / page_bytes);
    id.cntlid = queue.controller()->id;
    id.ver = nvme_version;
    id.oaes = queue.admin()->events().supported();
    id.ctratt = NVME_CTRL_CTRATT_128_ID;
    id.cntrltype = NVME_CTRL_CNTRLTYPE_DISCOVERY;
    id.aerl = limits::event_requests - 1;
    id.lpa = NVME_CTRL_LPA_EXTENDED;
    id.kas = 1;
    id.maxcmd = queue.origin().largest_entries;
    id.sgls = queue.traits().sgl_support;
    id.msdbd = queue.traits().sgl_descriptors;
    if (!queue.subsystem()->is_discovery()) describe_io_controller(id, queue.traits());
    return id;
}

/// The limit is in blocks, for all namespaces; a host with 4096-byte ones may discard more at once.
nvme_id_ctrl_nvm describe_command_limits() {
    nvme_id_ctrl_nvm id{};
    id.dmrl = 255;
    id.dmrsl = limits::deallocate_range_bytes / 512;
    id.dmsl = id.dmrsl;
    id.wzsl = std::countr_zero(limits::zeroing_bytes / page_bytes);
    id.vsl = std::countr_zero(limits::verify_bytes / page_bytes);
    return id;
}

/// The largest divisor of `bytes` that is a multiple of `unit` and fits in one transfer. Several writes of
/// that size still fill a stripe exactly.
uint32_t share_within_transfer(uint32_t bytes, uint32_t unit) {
    if (bytes <= limits::transfer_bytes) return bytes;
    uint32_t share = limits::transfer_bytes / unit * unit;
    while (share > unit && bytes % share != 0) share -= unit;
    return share;
}

void describe_geometry(nvme_id_ns& id, const storage::Geometry& geometry, uint32_t block_size) {
    const auto blocks_less_one = [&](uint32_t bytes) {
        return static_cast<uint16_t>(std::clamp<uint32_t>(bytes / block_size, 1, 0x10000) - 1);
    };
    // Linux takes the lesser of the preferred and the atomic write as the physical block.
    id.nsfeat |= NVME_NS_FEAT_NATOMIC | NVME_NS_FEAT_IO_OPT;
    const uint32_t physical =
        share_within_transfer(std::max(geometry.physical_block, block_size), block_size);
    id.npwg = id.npwa = blocks_less_one(physical);
    id.nawun = id.nawupf = id.nabsn = id.nabspf = id.npwg;
    id.npdg = id.npda = blocks_less_one(std::max(geometry.discard_granularity, geometry.physical_block));
    id.nows = blocks_less_one(share_within_transfer(std::max(geometry.optimal_io, physical), physical));
}

nvme_id_ns describe_namespace(const NamespaceView& view) {
    const NamespaceSettings& settings = view.settings();
    nvme_id_ns id{};
    id.nsze = id.ncap = view.listing->blocks();
    id.nuse = view.path_status() ? 0 : id.ncap;
    id.nmic = NVME_NS_NMIC_SHARED;
    id.rescap = settings.reservations ? reservations_of_every_type : 0;
    // Linux asks Write Zeroes to deallocate only if deallocated blocks read as zeroes.
    id.dlfeat = NVME_NS_DLFEAT_WRITE_ZEROES;
    if (settings.geometry.discard_zeroes) id.dlfeat |= NVME_NS_DLFEAT_RB_ALL_0S;
    id.mcl = limits::copy_bytes / settings.block_size;
    id.mssrl = std::min<uint32_t>(id.mcl, 0xffff);
    id.msrc = limits::copy_ranges - 1;
    id.anagrpid = view.ana_group;
    id.nsattr = view.write_protected;
    std::ranges::copy(settings.identity.nguid, id.nguid);
    std::ranges::copy(settings.identity.eui64, id.eui64);
    id.lbaf[0].ds = std::countr_zero(settings.block_size);
    describe_geometry(id, settings.geometry, settings.block_size);
    return id;
}

nvme_id_independent_id_ns describe_namespace_briefly(const NamespaceView& view) {
    const nvme_id_ns full = describe_namespace(view);
    return {.nmic = full.nmic,
            .rescap = full.rescap,
            .anagrpid = full.anagrpid,
            .nsattr = full.nsattr,
            .nstat = 1};
}

std::vector<std::byte> describe_identity(const Identity& identity) {
    std::vector<std::byte> list;
    const auto add = [&](nvme_ns_id_desc_nidt type, const auto& value) {
        append(list, std::array<uint8_t, 4>{static_cast<uint8_t>(type), sizeof value});
        append(list, value);
    };
    const Identity none;
    if (identity.eui64 != none.eui64) add(NVME_NIDT_EUI64, identity.eui64);
    if (identity.nguid != none.nguid) add(NVME_NIDT_NGUID, identity.nguid);
    if (identity.uuid != none.uuid) add(NVME_NIDT_UUID, identity.uuid);
    add(NVME_NIDT_CSI, uint8_t{NVME_CSI_NVM});
    return list;
}

void list_namespaces(Request& request) {
    const Queue& queue = *request.queue;
    const uint32_t above = request.command.nsid;
    if (above >= NVME_NSID_ALL - 1) return reject(request, dword(1), status::invalid_namespace);

    std::vector<std::byte> list;
    uint32_t covered = spec::max_nsid;
    for (const NamespaceView& view : queue.views()) {
        if (view.settings().nsid > above) append(list, view.settings().nsid);
        if (list.size() < NVME_IDENTIFY_DATA_SIZE) continue;
        covered = view.settings().nsid;
        break;
    }
    queue.admin()->events().reported_absent(above + 1, covered);
    reply(request, std::move(list));
}

void identify_namespace(Request& request, uint8_t what) {
    const Queue& queue = *request.queue;
    const uint32_t nsid = request.command.nsid;
    const auto view = queue.view(nsid);
    if (nsid == 0 || nsid > spec::max_nsid || (!view && what == NVME_IDENTIFY_CNS_NS_DESC_LIST)) {
        if (nsid) queue.admin()->events().reported_absent(nsid, nsid);
        return reject(request, dword(1), status::invalid_namespace);
    }
    std::vector<std::byte> content;  // all zeroes for an inactive NSID, and for CNS 5
    if (!view) {
        queue.admin()->events().reported_absent(nsid, nsid);
    } else if (what == NVME_IDENTIFY_CNS_NS) {
        content = bytes_of(describe_namespace(*view));
    } else if (what == NVME_IDENTIFY_CNS_NS_DESC_LIST) {
        content = describe_identity(view->settings().identity);
    } else if (what == NVME_IDENTIFY_CNS_CSI_INDEPENDENT_ID_NS) {
        content = bytes_of(describe_namespace_briefly(*view));
    }
    reply(request, std::move(content));
}

}  // namespace

void identify(Request& request) {
    const auto what = static_cast<uint8_t>(request.command.cdw10);
    if (const Status wrong = expect_data(request, NVME_IDENTIFY_DATA_SIZE)) return finish(request, wrong);
    if (what != NVME_IDENTIFY_CNS_CTRL && request.queue->subsystem()->is_discovery()) {
        return reject(request, dword(10));
    }
    const bool names_command_set =
        what >= NVME_IDENTIFY_CNS_CSI_NS && what <= NVME_IDENTIFY_CNS_CSI_NS_ACTIVE_LIST;
    if (names_command_set && request.command.cdw11 >> 24 != NVME_CSI_NVM)
        return reject(request, dword(11) + 3);

    switch (what) {
    case NVME_IDENTIFY_CNS_CTRL: reply(request, bytes_of(describe_controller(*request.queue))); break;
    case NVME_IDENTIFY_CNS_CSI_CTRL: reply(request, bytes_of(describe_command_limits())); break;
    case NVME_IDENTIFY_CNS_NS_ACTIVE_LIST:
    case NVME_IDENTIFY_CNS_CSI_NS_ACTIVE_LIST: list_namespaces(request); break;
    case NVME_IDENTIFY_CNS_NS:
    case NVME_IDENTIFY_CNS_NS_DESC_LIST:
    case NVME_IDENTIFY_CNS_CSI_NS:
    case NVME_IDENTIFY_CNS_CSI_INDEPENDENT_ID_NS: identify_namespace(request, what); break;
    default: reject(request, dword(10));
    }
}

}  // namespace nvmeofd::target
