// The fields are placed by their offsets in the NVMe specification, and not through the target's own
// structures, so that the two cannot share a mistake.
#include "tests/bench/host/queue.hpp"

#include <algorithm>
#include <atomic>
#include <bit>

#include "tests/bench/host/ledger.hpp"

namespace bench {
namespace {

constexpr uint16_t status_invalid_namespace = 0x0b;

/// All queues share one sequential stream.
constinit std::atomic<uint64_t> next_in_sequence, next_to_fill;

uint64_t buffer_address(uint16_t index) {
    return (uint64_t{index} + 1) << 32;
}

uint16_t entries_of(uint16_t queue_id) {
    return queue_id ? HostQueue::io_entries : HostQueue::admin_entries;
}

}  // namespace

[[gnu::noinline]] void Capsule::copy_to(Bytes piece, size_t offset) const {
    for (std::span<const std::byte> part :
         {std::as_bytes(std::span(command.data(), command.size())), std::as_bytes(data)}) {
        const size_t skipped = std::min(offset, part.size());
        const size_t length = std::min(part.size() - skipped, piece.size());
        std::copy_n(part.begin() + skipped, length, piece.begin());
        offset -= skipped;
        piece = piece.subspan(length);
    }
}

PrivateData Controller::connection_request(uint16_t queue_id) const {
    const uint16_t entries = entries_of(queue_id);
    return {0, queue_id, entries, static_cast<uint16_t>(entries - 1), queue_id ? id : uint16_t{0}};
}

bool Controller::prefilling() const {
    return workload().prefill && next_to_fill < positions;
}

HostQueue::HostQueue(Controller& controller, uint16_t id)
    : controller_(controller), id_(id), random_(88172645463325252 + id) {
    slots_[0].data.resize(4096);
    queue(0);
}

/// A key is good for one command, like a Linux host's.
void HostQueue::offer_buffer(uint16_t index, uint32_t bytes) {
    Slot& slot = slots_[index];
    slot.key = bytes ? sent_ << 8 | (index + 1) : 0;
    slot.bytes = slot.bytes_due = bytes;
    put(&command_, 24, bytes ? buffer_address(index) : 0);
    put(&command_, 32, bytes);
    put(&command_, 35, slot.key);
    command_[39] = bytes ? 0x4f : 0x40;
}

[[gnu::noinline]] void HostQueue::build_setup() {
    char* const page = reinterpret_cast<char*>(slots_[0].data.data());
    uint32_t bytes = 0;
    command_[0] = 0x7f;
    switch (step_) {
    case Step::connect:
        command_[4] = 1, bytes = 1024;
        put(&command_, 42, id_);
        put<uint16_t>(&command_, 44, entries_of(id_) - 1);
        put<uint32_t>(&command_, 48, id_ ? 0 : 3'600'000);  // it sends no keep-alives
        std::memset(page, 7, 16);
        put(page, 16, controller_.id);
        wanted_.nqn.copy(page + 256, 255);
        std::strcpy(page + 512, "nqn.2026-12.io.example:null-nic");
        break;
    case Step::enable: command_[44] = 0x14, put<uint32_t>(&command_, 48, 0x460001); break;
    case Step::await_ready: command_[4] = 4, command_[44] = 0x1c; break;
    case Step::identify: command_[0] = 6, command_[40] = 1, bytes = 4096; break;
    case Step::identify_namespace: command_[0] = 6, command_[4] = 1, bytes = 4096; break;
    default: command_[0] = 9, command_[40] = 7, put(&command_, 44, (wanted_.io_queues() - 1) * 0x10001);
    }
    offer_buffer(0, bytes);
}

void HostQueue::choose_transfer(Slot& slot) {
    const bool filling = wanted_.prefill && controller_.prefilling();
    random_ ^= random_ << 13, random_ ^= random_ >> 7, random_ ^= random_ << 17;
    const uint64_t position = filling ? next_to_fill++ : wanted_.sequential ? next_in_sequence++ : random_;
    slot.position = position & (controller_.positions - 1);
    slot.writing = wanted_.writing || filling;
}

/// A position is read before it is written again, so what an earlier connection or process wrote is checked
/// too.
[[gnu::noinline]] void HostQueue::choose_verified_transfer(Slot& slot, uint16_t index) {
    const uint64_t slot_number = uint64_t{id_ - 1U - wanted_.idle_queues} * wanted_.depth + index;
    slot.position = slot_number * Ledger::positions_per_slot + slot.writes % Ledger::positions_per_slot;
    slot.writing = !slot.writing || !ledger().is_written(slot.position);
    if (slot.writing) return ledger().begin_write(slot.position, slot.data);
    std::ranges::fill(slot.data, std::byte{0xff});
}

[[gnu::noinline]] void HostQueue::finish_verified_transfer(Slot& slot) {
    if (!slot.writing) return ledger().check_read(slot.position, slot.data);
    ledger().acknowledge_write(slot.position);
    ++slot.writes;
}

/// Returns the bytes of in-capsule data.
uint32_t HostQueue::build_io(uint16_t index) {
    Slot& slot = slots_[index];
    wanted_.verifying ? choose_verified_transfer(slot, index) : choose_transfer(slot);
    const uint32_t blocks = wanted_.io_bytes >> controller_.block_shift;
    command_[0] = slot.writing ? 1 : 2, command_[4] = 1;
    put(&command_, 40, slot.position * blocks);
    put(&command_, 48, blocks - 1);
    if (!slot.writing || wanted_.io_bytes > controller_.capsule_data_bytes) {
        offer_buffer(index, wanted_.io_bytes);
        return 0;
    }
    offer_buffer(index, 0);
    put(&command_, 32, wanted_.io_bytes), command_[39] = 1;
    return wanted_.io_bytes;
}

Capsule HostQueue::next_capsule() {
    const uint16_t index = unsent_[sent_++ % io_entries];
    slots_[index].outstanding = true;
    command_ = {0, 0x40};
    put(&command_, 2, index);
    uint32_t in_capsule = 0;
    if (step_ == Step::io) {
        in_capsule = build_io(index);
    } else {
        build_setup();
    }
    return {command_, uint32_t{sizeof command_} + in_capsule,
            in_capsule ? Bytes(slots_[index].data) : Bytes()};
}

void HostQueue::transfer(uint32_t key, uint64_t address, Bytes local, bool target_reads) {
    const uint8_t index = key - 1;
    if (index >= io_entries || !slots_[index].outstanding || slots_[index].key != key) {
        fail("unknown or stale remote key", key);
    }
    Slot& slot = slots_[index];
    const uint64_t offset = address - buffer_address(index);
    if (local.size() > slot.bytes_due || offset > slot.bytes - local.size()) {
        fail("a transfer exceeds the host's buffer", address);
    }
    if (step_ == Step::io && target_reads != slot.writing) fail("a transfer goes the wrong way", key);
    slot.bytes_due -= local.size();
    if (slot.data.empty()) return;
    std::byte* const remote = &slot.data[offset];
    std::memcpy(target_reads ? local.data() : remote, target_reads ? remote : local.data(), local.size());
}

uint16_t HostQueue::take_response(const Response& response, std::optional<uint32_t> invalidated) {
    const auto index = get<uint16_t>(&response, 12);
    if (index >= io_entries || !slots_[index].outstanding) fail("a response is unasked for", index);
    Slot& slot = slots_[index];
    slot.outstanding = false;
    if (invalidated && (!slot.key || *invalidated != slot.key))
        fail("the wrong key is invalidated", *invalidated);
    if (const uint16_t status = get<uint16_t>(&response, 14) >> 1) return status;
    if (slot.bytes_due) fail("a response precedes its data", index);
    if (step_ != Step::io) return advance_setup(get<uint32_t>(&response, 0));
    if (wanted_.verifying) finish_verified_transfer(slot);
    queue(index);
    return 0;
}

void HostQueue::start_io() {
    if (wanted_.depth > io_entries) fail("the depth is above 128", wanted_.depth);
    step_ = Step::io;
    if (id_ <= wanted_.idle_queues) return;
    for (uint32_t index = 0; index < wanted_.depth; ++index) {
        slots_[index].data.resize(wanted_.verifying ? wanted_.io_bytes : 0);
        slots_[index].writing = true;  // so that verifying starts with a read
        queue(index);
    }
}

/// False if the namespace is not active.
bool HostQueue::learn_namespace(const std::byte* page) {
    const auto blocks = get<uint64_t>(page, 0);
    if (!blocks) return false;
    controller_.block_shift = get<uint8_t>(page, 130 + 4 * (get<uint8_t>(page, 26) & 15));
    controller_.positions = std::bit_floor((blocks << controller_.block_shift) / wanted_.io_bytes);
    if (controller_.positions < (wanted_.verifying ? ledger().positions() : 1))
        fail("namespace 1 is too small");
    return true;
}

[[gnu::noinline]] uint16_t HostQueue::advance_setup(uint32_t result) {
    const std::byte* const page = slots_[0].data.data();
    switch (step_) {
    case Step::connect:
        if (id_) return start_io(), 0;
        controller_.id = result;
        break;
    case Step::await_ready:
        if (!(result & 1)) return queue(0), 0;
        break;
    case Step::identify:
        controller_.capsule_data_bytes = get<uint32_t>(page, 1792) * 16 - sizeof(Command);
        break;
    case Step::identify_namespace:
        if (!learn_namespace(page)) return status_invalid_namespace;
        break;
    default: break;
    }
    step_ = static_cast<Step>(static_cast<int>(step_) + 1);
    if (step_ != Step::idle) queue(0);
    return 0;
}

}  // namespace bench
