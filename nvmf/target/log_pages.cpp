#include <algorithm>

#include "nvmf/target/admin.hpp"
#include "nvmf/target/commands.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

// The Get Log Page command (section 5.16).
namespace nvmeofd::target {
namespace {

using Page = std::vector<std::byte>;

/// What a page is made from. Only the SMART page has the usage, which takes a word with every poller.
struct PageSource {
    Queue& queue;
    const spec::Command& command;
    const std::vector<Usage>& usage;

    Events& events() const { return queue.admin()->events(); }
    bool is_discovery() const { return queue.subsystem()->is_discovery(); }
};

Page supported_pages(const PageSource& source);

Page error_page(const PageSource& source) {
    Page page;
    for (const nvme_error_log_page& entry : source.queue.controller()->errors.entries()) append(page, entry);
    page.resize(limits::error_log_entries * sizeof(nvme_error_log_page));
    return page;
}

/// Counts cover the namespaces that this host can see, since the daemon started.
Page smart_page(const PageSource& source) {
    const Subsystem& subsystem = *source.queue.subsystem();
    const uint32_t wanted = source.command.nsid;
    nvme_smart_log page{};
    std::set<uint32_t> nsids;
    for (const NamespaceView& view : subsystem.views(*source.queue.controller())) {
        const NamespaceSettings& settings = view.settings();
        if (wanted != 0 && wanted != NVME_NSID_ALL && wanted != settings.nsid) continue;
        nsids.insert(settings.nsid);
        if (settings.disk && settings.disk->flush_failed()) page.critical_warning |= NVME_SMART_CRIT_DEGRADED;
    }
    Activity sum;
    for (const Usage& usage : source.usage) {
        if (usage.subsystem == subsystem.nqn() && nsids.contains(usage.nsid)) sum += usage.activity;
    }

    const auto put = [](uint8_t(&field)[16], uint64_t value) { std::memcpy(field, &value, sizeof value); };
    const auto data_units = [](uint64_t bytes) { return (bytes + 511'999) / 512'000; };
    const Shard& shard = source.queue.shard();
    page.avail_spare = 100;
    put(page.data_units_read, data_units(sum.reads.bytes));
    put(page.data_units_written, data_units(sum.writes.bytes));
    put(page.host_reads, sum.reads.commands());
    put(page.host_writes, sum.writes.commands());
    put(page.power_on_hours, (shard.poller().now() - shard.target().started()) / std::chrono::hours(1));
    put(page.media_errors, sum.media_errors);
    put(page.num_err_log_entries, source.queue.controller()->errors.count());
    return bytes_of(page);
}

Page firmware_page(const PageSource& /*source*/) {
    nvme_firmware_slot page{.afi = 1};
    spec::set_text(page.frs[0], NVMEOFD_VERSION, ' ');
    return bytes_of(page);
}

Page command_effects_page(const PageSource& /*source*/) {
    nvme_cmd_effects_log page{};
    for (unsigned opcode = 0; opcode < std::size(page.acs); ++opcode) {
        page.acs[opcode] = admin_command_effects(opcode);
        page.iocs[opcode] = io_command_effects(opcode);
    }
    return bytes_of(page);
}

Page feature_effects_page(const PageSource& source) {
    nvme_fid_supported_effects_log page{};
    for (unsigned id = 0; id < std::size(page.fid_support); ++id) {
        page.fid_support[id] = Features::effects(id, source.is_discovery());
    }
    return bytes_of(page);
}

struct LogPage {
    uint8_t id;
    bool for_io;
    bool for_discovery;
    Page (*make)(const PageSource&);
};

constexpr std::array log_pages{
    LogPage{NVME_LOG_LID_SUPPORTED_LOG_PAGES, true, true, supported_pages},
    LogPage{NVME_LOG_LID_ERROR, true, false, error_page},
    LogPage{NVME_LOG_LID_SMART, true, false, smart_page},
    LogPage{NVME_LOG_LID_FW_SLOT, true, false, firmware_page},
    LogPage{NVME_LOG_LID_CHANGED_NS, true, false,
            [](const PageSource& source) { return source.events().take_changed_namespaces(); }},
    LogPage{NVME_LOG_LID_CMD_EFFECTS, true, false, command_effects_page},
    LogPage{NVME_LOG_LID_ANA, true, false,
            [](const PageSource& source) { return source.events().ana_log(source.command.cdw10 >> 8 & 1); }},
    LogPage{NVME_LOG_LID_FID_SUPPORTED_EFFECTS, true, true, feature_effects_page},
    LogPage{NVME_LOG_LID_MI_CMD_SUPPORTED_EFFECTS, true, false, [](const PageSource&) { return Page(4096); }},
    LogPage{NVME_LOG_LID_DISCOVER, false, true,
            [](const PageSource& source) { return source.events().discovery_log(); }},
    LogPage{NVME_LOG_LID_RESERVATION, true, false,
            [](const PageSource& source) { return source.events().take_reservation_notification(); }},
};

const LogPage* find_log_page(uint8_t id, bool discovery) {
    const auto* const found = std::ranges::find(log_pages, id, &LogPage::id);
    return found != log_pages.end() && (discovery ? found->for_discovery : found->for_io) ? found : nullptr;
}

Page supported_pages(const PageSource& source) {
    nvme_supported_log_pages page{};
    for (const LogPage& known : log_pages)
        page.lid_support[known.id] = find_log_page(known.id, source.is_discovery()) != nullptr;
    return bytes_of(page);
}

void start_collecting(Request& request, std::vector<Usage>& usage) {
    request.queue->shard().target().collect_usage(
        [&usage, wake = waker(request)](std::vector<Usage> collected) {
            usage = std::move(collected);
            wake();
        });
}

Routine send_log_page(Request& request, const LogPage& log) {
    const spec::Command& command = request.command;
    const uint64_t offset = command.cdw12 | uint64_t{command.cdw13} << 32;
    const bool retain_event = command.cdw10 >> 15 & 1;
    std::vector<Usage> usage;
    if (log.id == NVME_LOG_LID_SMART) {
        start_collecting(request, usage);
        co_await later;
    }
    co_await prepare_reply(request);

    // No wait from here on, so that no change falls between the page and its acknowledgement.
    Events& events = request.queue->admin()->events();
    events.look_for_changes();
    const Page page = log.make({*request.queue, command, usage});
    if (offset > page.size()) co_return blame(request, dword(12));
    set_reply(request, std::span(page).subspan(offset));
    if (!retain_event) events.acknowledge(log.id, offset == 0);
    co_return status::success;
}

}  // namespace

void get_log_page(Request& request) {
    const spec::Command& command = request.command;
    const Queue& queue = *request.queue;
    const uint64_t dwords = (command.cdw10 >> 16 | (command.cdw11 & 0xffff) << 16) + uint64_t{1};
    const LogPage* const log = find_log_page(command.cdw10 & 0xff, queue.subsystem()->is_discovery());
    if (!log) return finish(request, blame(request, dword(10), status::invalid_log_page));
    if (const Status wrong = expect_data(request, 4 * dwords)) return finish(request, wrong);
    if (command.cdw12 % 4) return finish(request, blame(request, dword(12)));
    if (command.cdw14 >> 23)
        return finish(request, blame(request, dword(14) + 2));  // index offsets; other command sets

    const bool names_namespace =
        log->id == NVME_LOG_LID_SMART && command.nsid != 0 && command.nsid != NVME_NSID_ALL;
    if (names_namespace && !queue.subsystem()->view(*queue.controller(), command.nsid)) {
        return finish(request, blame(request, dword(1), status::invalid_namespace));
    }
    send_log_page(request, *log);
}

}  // namespace nvmeofd::target
