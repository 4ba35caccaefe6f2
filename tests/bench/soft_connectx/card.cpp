#include "tests/bench/soft_connectx/card.hpp"

#include <sys/mman.h>

namespace bench::soft_connectx {
namespace {

constexpr uint32_t first_send_register = 0x800;
constexpr uint32_t send_registers = 2;

}  // namespace

Card::Card() : registers_file(memfd_create("soft-connectx", MFD_CLOEXEC)) {
    constexpr size_t bytes = limits::doorbell_pages * limits::page_bytes;
    if (ftruncate(registers_file, bytes)) fail("cannot create the doorbell pages", errno);
    void* const mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, registers_file, 0);
    if (mapped == MAP_FAILED) fail("cannot map the doorbell pages", errno);
    registers = static_cast<std::byte*>(mapped);
}

QueuePair* Card::find_queue_pair(uint32_t number) {
    const uint32_t index = number - first_queue_pair;
    return index < queue_pairs.size() ? queue_pairs[index].get() : nullptr;
}

uint64_t Card::take_register(uint32_t page, uint32_t offset) {
    std::atomic_ref word(*reinterpret_cast<uint64_t*>(registers + page * limits::page_bytes + offset));
    return word.load(std::memory_order_relaxed) ? be64toh(word.exchange(0)) : 0;
}

/// A doorbell is the first eight bytes of a send entry. Here a register is memory, where one doorbell can
/// overwrite another. So each makes the card read the records of all the queue pairs on its page.
void Card::take_send_doorbells(uint32_t page) {
    bool any = false;
    for (uint32_t half = 0; half < 2 * send_registers; ++half) {
        const uint64_t doorbell =
            take_register(page, first_send_register + half * limits::blue_flame_bytes / 2);
        if (!doorbell) continue;
        const QueuePair* pair = find_queue_pair(uint32_t(doorbell) >> 8);
        if (!pair || pair->doorbell_page != page)
            fail("a doorbell names no queue pair of its page", doorbell);
        const uint16_t index = doorbell >> 40;
        if (int16_t(read_record(pair->send_record) - index - 1) < 0) {
            fail("a doorbell is ahead of its record", doorbell);
        }
        any = true;
    }
    if (!any) return;
    for (const auto& pair : queue_pairs) {
        if (!pair || pair->doorbell_page != page) continue;
        const uint16_t before = pair->rung;
        pair->ring_doorbell();
        counts.doorbells += pair->rung != before;
    }
}

void Card::take_doorbells() {
    for (uint32_t page = 0; page < pages_in_use; ++page) {
        take_send_doorbells(page);
        if (!take_register(page, MLX5_CQ_DOORBELL)) continue;
        for (auto& [number, queue] : completion_queues) {
            if (queue.doorbell_page == page) queue.read_arming();
        }
    }
}

/// As on the null NIC, commands arrive only at an empty completion queue. That fixes the size of a batch.
bool Card::step() {
    if (removed) return false;
    const uint64_t before = counts.completions;
    take_doorbells();
    for (const auto& pair : queue_pairs) {
        if (pair) pair->run_sends();
    }
    for (auto& [number, queue] : completion_queues) queue.hungry = !host_pauses && !queue.unconsumed();
    const uint64_t after_sends = counts.completions;
    for (size_t i = 0; i < queue_pairs.size(); ++i) {
        if (const auto& pair = queue_pairs[(first_served_ + i) % queue_pairs.size()])
            pair->deliver_capsules();
    }
    first_served_ += counts.completions != after_sends;
    for (auto& [number, queue] : completion_queues) wake_ups += queue.notify();
    return counts.completions != before;
}

bool Card::drained() const {
    const auto full = [](const auto& entry) { return entry.second.posted() >= entry.second.most_posted; };
    return !has_queue_pairs() && std::ranges::all_of(shared_receive_queues, full);
}

bool Card::has_queue_pairs() const {
    return std::ranges::any_of(queue_pairs, [](const auto& pair) { return pair != nullptr; });
}

bool Card::released() const {
    return domain_users.empty() && completion_queues.empty() && !open_channels;
}

void Card::reinsert() {
    std::memset(registers, 0, size_t{pages_in_use} * limits::page_bytes);
    pages_in_use = 0;
    removed = false;
}

void Card::describe() const {
    std::fprintf(stderr, "the card is %s; %zu protection domains, %u open completion channels\n",
                 removed ? "removed" : "present", domain_users.size(), open_channels.load());
    for (const auto& pair : queue_pairs) {
        if (!pair) continue;
        std::fprintf(stderr, "queue pair 0x%x: state %d, send record %u, last doorbell at %u, executed %u\n",
                     pair->number, pair->state, read_record(pair->send_record), pair->rung, pair->executed);
    }
    for (const auto& [number, queue] : shared_receive_queues) {
        std::fprintf(stderr, "shared receive queue %u: %u posted, at most %u\n", number, queue.posted(),
                     queue.most_posted);
    }
    for (const auto& [number, queue] : completion_queues) {
        std::fprintf(stderr, "completion queue %u: %u unconsumed, %s after %u events\n", number,
                     queue.unconsumed(), queue.armed ? "armed" : "not armed", queue.events);
    }
}

}  // namespace bench::soft_connectx
