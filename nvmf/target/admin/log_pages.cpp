#include <algorithm>

#include "nvmf/target/admin/admin.hpp"
#include "nvmf/target/commands.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

// The Get Log Page command (section 5.16).
namespace nvmeofd::target {
namespace {

using Page = std::vector<std::byte>;

/// The inputs of a log page. `activity` is collected from every poller, and only for the SMART page.
struct PageSource {
    Request& request;
    Queue& queue = *request.queue;
    const spec::Command& command = request.command;
    Activity activity;

    uint64_t offset() const { return command.cdw12 | uint64_t{command.cdw13} << 32; }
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

/// The namespace that the command names, or all that this host can see.
std::vector<NamespaceView> named_views(const PageSource& source) {
    std::vector<NamespaceView> views = source.queue.views();
    const uint32_t named = source.command.nsid;
    if (named == 0 || named == NVME_NSID_ALL) return views;
    std::erase_if(views, [named](const NamespaceView& view) { return view.settings().nsid != named; });
    return views;
}

/// Of several SSDs, the page gives the worst of each value.
void add_health(nvme_smart_log& page, const storage::Health& health) {
    page.critical_warning |= health.critical_warning;
    page.percent_used = std::max(page.percent_used, health.percent_used);
    if (health.percent_spare <= page.avail_spare) {
        page.avail_spare = health.percent_spare;
        page.spare_thresh = health.percent_spare_threshold;
    }
    if (health.kelvin > (page.temperature[0] | page.temperature[1] << 8))
        std::memcpy(page.temperature, &health.kelvin, sizeof health.kelvin);
}

/// The counts cover all hosts, since the daemon started.
Page smart_page(const PageSource& source) {
    nvme_smart_log page{.avail_spare = 100};
    for (const NamespaceView& view : named_views(source)) {
        const auto& disk = view.settings().disk;
        if (!disk) continue;
        if (disk->flush_failed()) page.critical_warning |= NVME_SMART_CRIT_DEGRADED;
        if (const std::optional<storage::Health> health = disk->health()) add_health(page, *health);
    }
    const Activity& sum = source.activity;
    const auto put = [](uint8_t(&field)[16], uint64_t value) { std::memcpy(field, &value, sizeof value); };
    const auto data_units = [](uint64_t bytes) { return (bytes + 511'999) / 512'000; };
    const PollGroup& group = source.queue.poll_group();
    put(page.data_units_read, data_units(sum.reads.bytes));
    put(page.data_units_written, data_units(sum.writes.bytes));
    put(page.host_reads, sum.reads.commands());
    put(page.host_writes, sum.writes.commands());
    put(page.power_on_hours, (group.poller().now() - group.target().started()) / std::chrono::hours(1));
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

constexpr size_t discovery_record_bytes = sizeof(nvmf_disc_log_entry);

/// The page starts at the record that contains the offset, or at the log's end if the offset is beyond it.
uint64_t discovery_page_start(const PageSource& source) {
    const uint64_t record = source.offset() / discovery_record_bytes;
    return std::min<uint64_t>(record, source.events().discovery_records()) * discovery_record_bytes;
}

Page discovery_page(const PageSource& source) {
    return source.events().discovery_log(discovery_page_start(source) / discovery_record_bytes,
                                         source.request.offered / discovery_record_bytes + 2);
}

struct LogPage {
    uint8_t id;
    bool for_io;
    bool for_discovery;
    Page (*make)(const PageSource&);
    uint64_t (*start)(const PageSource&) = nullptr;  ///< the offset from which it is made, if not 0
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
    LogPage{NVME_LOG_LID_DISCOVER, false, true, discovery_page, discovery_page_start},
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

/// Adds the poll group's counts to `source` on its thread, and then wakes the request.
void start_counting(PollGroup& group, PageSource& source) {
    std::vector<std::shared_ptr<Namespace>> namespaces;
    for (const NamespaceView& view : named_views(source)) namespaces.push_back(view.listing->shared);
    group.poller().post(
        [&group, &sum = source.activity, namespaces = std::move(namespaces), wake = waker(source.request)] {
            for (const auto& shared : namespaces) {
                const auto found = group.subsystems().find(shared->subsystem);
                if (found != group.subsystems().end()) sum += found->second.activity_of(shared);
            }
            wake();
        });
}

CommandTask send_log_page(Request& request, const LogPage& log) {
    PageSource source{request};
    if (log.id == NVME_LOG_LID_SMART) {
        for (PollGroup* group : source.queue.subsystem()->poll_groups()) {
            start_counting(*group, source);
            co_await later;
        }
    }
    co_await prepare_reply(request);

    // No wait from here on, so that no change falls between the page and its acknowledgement.
    source.events().look_for_changes();
    const Page page = log.make(source);
    const uint64_t skipped = source.offset() - (log.start ? log.start(source) : 0);
    if (skipped > page.size()) co_return blame(request, dword(12));
    set_reply(request, std::span(page).subspan(skipped));
    const bool retain_event = request.command.cdw10 >> 15 & 1;
    if (!retain_event) source.events().acknowledge(log.id, source.offset() == 0);
    co_return status::success;
}

}  // namespace

void get_log_page(Request& request) {
    const spec::Command& command = request.command;
    const Queue& queue = *request.queue;
    const uint64_t dwords = (command.cdw10 >> 16 | (command.cdw11 & 0xffff) << 16) + uint64_t{1};
    const LogPage* const log = find_log_page(command.cdw10 & 0xff, queue.subsystem()->is_discovery());
    if (!log) return reject(request, dword(10), status::invalid_log_page);
    if (const Status wrong = expect_data(request, 4 * dwords)) return finish(request, wrong);
    if (command.cdw12 % 4) return reject(request, dword(12));
    if (command.cdw14 >> 23) return reject(request, dword(14) + 2);  // index offsets; other command sets

    const bool names_namespace =
        log->id == NVME_LOG_LID_SMART && command.nsid != 0 && command.nsid != NVME_NSID_ALL;
    if (names_namespace && !queue.view(command.nsid)) {
        return reject(request, dword(1), status::invalid_namespace);
    }
    send_log_page(request, *log);
}

}  // namespace nvmeofd::target
