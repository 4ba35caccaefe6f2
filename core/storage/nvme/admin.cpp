#include "core/storage/nvme/admin.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "core/error.hpp"
#include "nvmf/spec/status.hpp"

namespace nvmeofd::storage::nvme {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t admin_entries = 32;

/// A whole number of pages on every processor.
constexpr size_t admin_data_bytes = 64 * KiB;

/// The NVM command set, pages of 4 KiB, round robin, and the standard sizes of entries.
constexpr uint32_t configuration = 6U << NVME_CC_IOSQES_SHIFT | 4U << NVME_CC_IOCQES_SHIFT;
constexpr uint32_t enabled = 1U << NVME_CC_EN_SHIFT;

// Dword 11 of the commands that create queues (sections 5.4 and 5.5).
constexpr uint32_t contiguous = 1 << 0;
constexpr uint32_t interrupts_enabled = 1 << 1;
/// Round robin ignores the priority, but the Intel 600p treats 0 as urgent all the same.
constexpr uint32_t medium_priority = 2 << 1;

template <class Condition>
bool await(Duration timeout, Condition reached) {
    const SystemClock clock;
    const Time deadline = clock.now() + timeout;
    for (Duration pause = 50us;; pause = std::min<Duration>(2 * pause, 10ms)) {
        const bool is_last = clock.now() >= deadline;
        if (reached()) return true;
        if (is_last) return false;
        std::this_thread::sleep_for(pause);
    }
}

[[noreturn]] void throw_late(std::string_view what, Duration timeout) {
    throw Error(fmt::format("did not {} within {:g} s", what, to_seconds(timeout)), ETIMEDOUT);
}

uint64_t read_capabilities(PciDevice& device) {
    const uint32_t low = device.read(NVME_REG_CAP);
    if (low == PciDevice::absent) throw Error("does not answer on its bus", ENOENT);
    const uint64_t capabilities = low | uint64_t{device.read(NVME_REG_CAP + 4)} << 32;
    const bool standard = NVME_CAP_MPSMIN(capabilities) == 0 && NVME_CAP_MQES(capabilities) != 0 &&
                          (NVME_CAP_CSS(capabilities) & NVME_CAP_CSS_NVM);
    if (standard && !quirks_of(device.id()).unsupported) return capabilities;
    throw Error("is of a kind that only the kernel can drive; serve it with the type \"block\"", ENOTSUP);
}

/// In two halves, the low one first, as not every controller takes 64 bits at once.
void write_address(PciDevice& device, uint32_t offset, uint64_t address) {
    device.write(offset, static_cast<uint32_t>(address));
    device.write(offset + 4, address >> 32);
}

}  // namespace

Admin::Admin(PciDevice& device, Duration command_timeout)
    : device_(device),
      command_timeout_(command_timeout),
      quirks_(quirks_of(device.id())),
      capabilities_(read_capabilities(device)),
      version_(device.read(NVME_REG_VS)),
      rings_(device, 0, admin_entries, doorbell_stride()),
      data_(device, admin_data_bytes) {}

uint32_t Admin::status() const {
    const uint32_t value = device_.read(NVME_REG_CSTS);
    if (value == PciDevice::absent) throw Error("does not answer on its bus", ENOENT);
    return value;
}

/// CAP.TO ends at 127.5 s. A controller that can take longer says so in CRTO.
Duration Admin::ready_timeout() const {
    uint32_t units = NVME_CAP_TO(capabilities_);
    if (NVME_CAP_CRMS(capabilities_) & NVME_CAP_CRWMS)
        units = std::max<uint32_t>(units, device_.read(NVME_REG_CRTO) & NVME_CRTO_CRWMT_MASK);
    return (units + 1) * 500ms;
}

void Admin::disable() {
    if (device_.read(NVME_REG_CC) & enabled) {
        // Clearing CC.EN before the controller is ready has undefined results.
        await(ready_timeout(), [&] { return NVME_CSTS_RDY(status()) || NVME_CSTS_CFS(status()); });
    }
    device_.write(NVME_REG_CC, configuration);
    if (quirks_.slow_to_disable) std::this_thread::sleep_for(2300ms);
    if (!await(ready_timeout(), [&] { return !NVME_CSTS_RDY(status()); }))
        throw_late("stop", ready_timeout());
    unanswered_ = false;
}

void Admin::enable() {
    rings_.clear();
    device_.allow_dma();
    device_.write(NVME_REG_AQA, (admin_entries - 1) << 16 | (admin_entries - 1));
    write_address(device_, NVME_REG_ASQ, rings_.submission_address());
    write_address(device_, NVME_REG_ACQ, rings_.completion_address());
    device_.write(NVME_REG_CC, configuration | enabled);
    if (!await(ready_timeout(), [&] { return NVME_CSTS_RDY(status()); }))
        throw_late("become ready", ready_timeout());
}

void Admin::shut_down(Duration timeout) {
    device_.write(NVME_REG_CC, configuration | enabled | NVME_CC_SHN_NORMAL << NVME_CC_SHN_SHIFT);
    if (!await(timeout, [&] { return NVME_CSTS_SHST(status()) == NVME_CSTS_SHST_CMPLT; }))
        throw_late("shut down", timeout);
}

std::string Admin::fault() const {
    const uint32_t value = device_.read(NVME_REG_CSTS);
    if (value == PciDevice::absent) return "does not answer on its bus";
    if (NVME_CSTS_CFS(value)) return "reports a fatal status";
    if (!NVME_CSTS_RDY(value)) return "has been reset by something else";
    return unanswered_ ? "has not answered an admin command" : "";
}

spec::Completion Admin::execute(spec::Command command) {
    if (std::exchange(unanswered_, true)) throw Error("has not answered an admin command", ETIMEDOUT);
    command.flags = 0;
    command.id = last_id_ = (last_id_ + 1) % admin_entries;
    rings_.push(command);
    device_.write(rings_.submission_doorbell, rings_.tail());

    const spec::Completion* entry = nullptr;
    if (!await(command_timeout_, [&] { return (entry = rings_.pop()) || NVME_CSTS_CFS(status()); }))
        throw_late("answer an admin command", command_timeout_);
    if (!entry) throw Error("reports a fatal status", EIO);
    const spec::Completion completion = *entry;
    device_.write(rings_.completion_doorbell, rings_.head());
    if (completion.command_id != command.id)
        throw Error("has completed an admin command that it never got", EIO);
    unanswered_ = false;
    return completion;
}

uint32_t Admin::run(spec::Command command) {
    const spec::Completion completion = execute(command);
    if (!completion.status()) return static_cast<uint32_t>(completion.result);
    throw Error(fmt::format("refuses the admin command {:#04x}: {}", command.opcode,
                            spec::status::describe(completion.status())),
                EIO);
}

unsigned Admin::negotiate_queues(unsigned wanted) {
    const uint32_t granted = run({.opcode = nvme_admin_set_features,
                                  .sgl = prp(0),
                                  .cdw10 = NVME_FEAT_FID_NUM_QUEUES,
                                  .cdw11 = (wanted - 1) << 16 | (wanted - 1)});
    return std::min({wanted, (granted & 0xffff) + 1, (granted >> 16) + 1});
}

void Admin::create_queues(const Rings& rings, unsigned vector) {
    const uint32_t size_and_id = (rings.entries - 1) << 16 | rings.id;
    run({.opcode = nvme_admin_create_cq,
         .sgl = prp(rings.completion_address()),
         .cdw10 = size_and_id,
         .cdw11 = vector << 16 | interrupts_enabled | contiguous});
    run({.opcode = nvme_admin_create_sq,
         .sgl = prp(rings.submission_address()),
         .cdw10 = size_and_id,
         .cdw11 = uint32_t{rings.id} << 16 | medium_priority | contiguous});
}

void Admin::delete_queues(const Rings& rings) {
    run({.opcode = nvme_admin_delete_sq, .sgl = prp(0), .cdw10 = rings.id});
    run({.opcode = nvme_admin_delete_cq, .sgl = prp(0), .cdw10 = rings.id});
}

}  // namespace nvmeofd::storage::nvme
