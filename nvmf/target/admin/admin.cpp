#include "nvmf/target/admin/admin.hpp"

#include <algorithm>

#include "nvmf/target/commands.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

namespace nvmeofd::target {
namespace {

/// A host sends Keep Alive at half its timeout, so this only adds room for a busy one.
constexpr std::chrono::seconds kato_grace{1};
constexpr std::chrono::seconds idle_discovery_limit{120};

constexpr uint32_t ready_timeout = 15;  // in half seconds; we are ready at once

uint64_t capabilities_of(const Queue& queue) {
    constexpr uint64_t contiguous_queues = 1 << 16;
    constexpr uint64_t nvm_command_set = uint64_t{1} << 37;
    constexpr uint64_t ready_with_media = uint64_t{1} << 59;
    return (queue.origin().largest_entries - 1U) | contiguous_queues | ready_timeout << 24 | nvm_command_set |
           ready_with_media;
}

struct AdminCommand {
    uint8_t opcode;
    bool for_discovery;
    void (*start)(Request&);
};

constexpr std::array admin_commands{
    AdminCommand{nvme_admin_get_log_page, true, get_log_page},
    AdminCommand{nvme_admin_identify, true, identify},
    AdminCommand{nvme_admin_abort_cmd, false, [](Request& request) { Admin::abort(request); }},
    AdminCommand{nvme_admin_set_features, true,
                 [](Request& request) { request.queue->admin()->features().set(request); }},
    AdminCommand{nvme_admin_get_features, true,
                 [](Request& request) { request.queue->admin()->features().get(request); }},
    AdminCommand{nvme_admin_async_event, true,
                 [](Request& request) { request.queue->admin()->events().take_request(request); }},
    AdminCommand{nvme_admin_keep_alive, true,
                 [](Request& request) { finish(request, expect_data(request, 0)); }},
};

const AdminCommand* find_admin_command(uint8_t opcode) {
    const auto* const found = std::ranges::find(admin_commands, opcode, &AdminCommand::opcode);
    return found == admin_commands.end() ? nullptr : found;
}

}  // namespace

uint32_t admin_command_effects(uint8_t opcode) {
    return find_admin_command(opcode) ? NVME_CMD_EFFECTS_CSUPP : 0;
}

Admin::Admin(Queue& queue, uint32_t keep_alive_ms)
    : queue_(queue),
      keep_alive_ms_(keep_alive_ms),
      keep_alive_(queue.poll_group().poller(),
                  [this] {
                      queue_.close({CloseCode::keep_alive_expired, "the host fell silent"});
                  }),
      events_(queue) {}

void Admin::restart_keep_alive() {
    if (keep_alive_ms_) return keep_alive_.start(std::chrono::milliseconds(keep_alive_ms_) + kato_grace);
    if (queue_.subsystem()->is_discovery()) return keep_alive_.start(idle_discovery_limit);
    keep_alive_.cancel();
}

void Admin::set_keep_alive_ms(uint32_t milliseconds) {
    keep_alive_ms_ = milliseconds;
    restart_keep_alive();
}

void Admin::execute(Request& request) {
    queue_.controller()->last_admin_command = request.arrived;
    restart_keep_alive();
    if (!(status_ & spec::csts_ready) || (status_ & spec::csts_shutdown_mask)) {
        // A Keep Alive can race with a shutdown, and the host would treat its failure as a controller error.
        const bool harmless = request.command.opcode == nvme_admin_keep_alive && (status_ & spec::csts_ready);
        return finish(request, harmless ? status::success : status::sequence_error);
    }
    const AdminCommand* const command = find_admin_command(request.command.opcode);
    if (!command || (queue_.subsystem()->is_discovery() && !command->for_discovery)) {
        return reject(request, 0, status::invalid_opcode);
    }
    command->start(request);
}

std::optional<uint64_t> Admin::property(uint32_t offset, bool wide) const {
    if (wide) return offset == NVME_REG_CAP ? std::optional(capabilities_of(queue_)) : std::nullopt;
    switch (offset) {
    case NVME_REG_VS: return nvme_version;
    case NVME_REG_CC: return configuration_;
    case NVME_REG_CSTS: return status_;
    case NVME_REG_CRTO: return ready_timeout;
    default: return std::nullopt;
    }
}

void Admin::access_property(Request& request) {
    restart_keep_alive();
    const spec::Command& command = request.command;
    const uint32_t size = command.cdw10 & 7;
    if (const Status wrong = expect_data(request, 0)) return finish(request, wrong);
    if (size > spec::property_is_64_bits) return reject(request, dword(10));

    if (command.fabrics_type() == nvme_fabrics_type_property_get) {
        const std::optional<uint64_t> value = property(command.cdw11, size);
        request.completion.result = value.value_or(0);
        return finish(request, value ? status::success : blame(request, dword(11)));
    }
    if (command.cdw11 != NVME_REG_CC || size) return reject(request, dword(11));
    configure(command.cdw12);
    finish(request, status::success);
}

void Admin::configure(uint32_t configuration) {
    const uint32_t before = std::exchange(configuration_, configuration);
    const bool enable = configuration & spec::cc_enable;
    if (enable != static_cast<bool>(before & spec::cc_enable)) ++shutdowns_;  // cancels a shutdown
    if (enable && !(before & spec::cc_enable)) {
        // Command set, page size and arbitration have one value each. Old SPDK initiators read the
        // discovery log without waiting, so readiness cannot be put off.
        const bool supported = (configuration & 0x3ff0) == 0;
        status_ = supported ? spec::csts_ready : spec::csts_fatal;
        queue_.subsystem()->set_enabled(*queue_.controller(), supported);
    } else if (!enable && (before & spec::cc_enable)) {
        status_ = 0;
        queue_.subsystem()->set_enabled(*queue_.controller(), false);
        events_.reset();
        features_.reset();
    }
    if ((configuration & spec::cc_shutdown_mask) && !(status_ & spec::csts_shutdown_mask)) shut_down();
}

/// A host that shuts a controller down expects its writes to be safe, whether or not it flushed.
void Admin::shut_down() {
    Subsystem& subsystem = *queue_.subsystem();
    subsystem.set_enabled(*queue_.controller(), false);
    const auto used = subsystem.used(*queue_.controller());
    flushes_left_ = used.size();
    status_ |= used.empty() ? spec::csts_shutdown_complete : spec::csts_shutdown_occurring;

    const auto report = [address = queue_.address(), shutdown = ++shutdowns_](bool worked) {
        address.post([shutdown, worked](Queue* queue) {
            if (queue) queue->admin()->flushed_for_shutdown(shutdown, worked);
        });
    };
    for (const auto& listing : used)
        listing->shared->sync(queue_.poll_group().target().workers(), listing->settings.disk, report);
}

void Admin::flushed_for_shutdown(unsigned shutdown, bool worked) {
    if (shutdown != shutdowns_) return;
    if (!worked) status_ |= spec::csts_fatal;
    if (--flushes_left_ == 0) status_ = (status_ & ~spec::csts_shutdown_mask) | spec::csts_shutdown_complete;
}

CommandTask Admin::abort(Request& request) {
    Queue& queue = *request.queue;
    Admin& self = *queue.admin();
    const auto queue_id = static_cast<uint16_t>(request.command.cdw10);
    const auto command_id = static_cast<uint16_t>(request.command.cdw10 >> 16);
    if (self.aborts_ == limits::concurrent_aborts) co_return status::abort_limit;

    const std::optional<QueueAddress> victim =
        queue_id ? queue.subsystem()->io_queue(*queue.controller(), queue_id) : queue.address();
    bool aborted = false;
    if (victim) {
        ++self.aborts_;
        victim->post([&aborted, command_id, wake = waker(request)](Queue* found) {
            aborted = found && found->abort(command_id);
            wake();
        });
        co_await later;
        --self.aborts_;
    }
    request.completion.result = !aborted;
    co_return status::success;
}

}  // namespace nvmeofd::target
