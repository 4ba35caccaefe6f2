#include <algorithm>
#include <cstdlib>

#include "nvmf/target/commands.hpp"
#include "nvmf/target/io/data_path.hpp"
#include "nvmf/target/io/scratch.hpp"

// The NVM command set, except for plain Read and Write (queue_path.hpp) and reservations.
namespace nvmeofd::target {
namespace {

using Range = WriteGate::Ticket::Range;

void advance(Range& range, uint64_t bytes) {
    range.offset += bytes;
    range.length -= bytes;
}

bool forces_unit_access(const Request& request) {
    return request.command.cdw12 & spec::force_unit_access;
}

Progress throttle(Request& request, uint64_t bytes) {
    return request.host_channel->throttle.admit(request, bytes);
}

Progress throttle_in_gate(Request& request, uint64_t bytes) {
    return request.host_channel->ns.throttle.admit(request, bytes);
}

Progress perform(Request& request, storage::Operation operation, Range range, bool durable) {
    request.operation = operation;
    request.offset = range.offset;
    request.length = range.length;
    request.durable = durable;
    return perform(request);
}

Progress flush_disk(Request& request) {
    return perform(request, storage::Operation::flush, {0, 0}, true);
}

/// A reading command with FUA has to read what is on stable media.
Progress flush_if_forced(Request& request) {
    return forces_unit_access(request) ? flush_disk(request) : at_once;
}

Status locate_without_data(Request& request, const Route& route) {
    if (const Status wrong = expect_data(request, 0)) return wrong;
    return locate(request, route, request.command.first_block(), request.command.block_count());
}

CommandTask flush(Request& request, Route /*route*/) {
    if (const Status wrong = expect_data(request, 0)) co_return wrong;
    co_await flush_disk(request);
    co_return status::success;
}

CommandTask read_from_media(Request& request, Route route) {
    if (const Status wrong = locate_transfer(request, route)) co_return wrong;
    const Range range{request.offset, request.length};
    co_await throttle(request, range.length);
    co_await flush_disk(request);
    co_await prepare_reply(request);
    use_payload(request);
    co_await perform(request, storage::Operation::read, range, false);
    if (request.outcome == storage::Outcome::zeroes) request.queue->poll_group().release(request);
    request.transfer = request.offered;
    request.traffic->bytes += range.length;
    co_return status::success;
}

CommandTask write_zeroes(Request& request, Route route) {
    if (const Status wrong = locate_without_data(request, route)) co_return wrong;
    const Range range{request.offset, request.length};
    request.ticket.cover(range.offset, range.length);
    co_await enter_gate(request);
    co_await throttle_in_gate(request, 0);
    request.may_discard = request.command.cdw12 & spec::deallocate;
    co_await perform(request, storage::Operation::write_zeroes, range, forces_unit_access(request));
    co_await delay_answer(request, 0);
    co_return status::success;
}

CommandTask manage_dataset(Request& request, Route route) {
    // Linux offers 4096 bytes whatever the number of ranges.
    const uint32_t count = (request.command.cdw10 & 0xff) + 1;
    const uint32_t bytes = count * sizeof(nvme_dsm_range);
    if (request.offered < bytes) co_return blame(request, dword(8), status::sgl_length_invalid);
    if (!(request.command.cdw11 & NVME_DSMGMT_AD)) co_return status::success;  // the rest are hints
    co_await receive(request, bytes);

    std::vector<Range> ranges;
    for (uint32_t index = 0; index < count; ++index) {
        const auto given = payload_as<nvme_dsm_range>(request, index);
        if (!given.nlb) continue;
        if (const Status wrong = locate(request, route, given.slba, given.nlb)) co_return wrong;
        ranges.push_back({request.offset, request.length});
    }
    request.queue->poll_group().release(request);
    if (ranges.empty()) co_return status::success;

    request.ticket.cover_many(ranges);
    co_await enter_gate(request);
    co_await throttle_in_gate(request, 0);
    for (const Range range : ranges) co_await perform(request, storage::Operation::discard, range, false);
    co_await delay_answer(request, 0);
    co_return status::success;
}

/// Compare and Verify. Verify reads the blocks, but has no data to compare them with.
CommandTask check_blocks(Request& request, Route route) {
    const bool comparing = request.command.opcode == nvme_cmd_compare;
    const Status wrong = comparing ? locate_transfer(request, route) : locate_without_data(request, route);
    if (wrong) co_return wrong;
    const Range whole{request.offset, request.length};
    co_await throttle(request, whole.length);
    if (comparing) co_await receive(request, request.offered);
    co_await flush_if_forced(request);

    co_await request.host_channel->ns.scratch.wait_for_place(request);
    const Scratch scratch(request, whole.length);
    for (Range left = whole; left.length; advance(left, request.length)) {
        co_await scratch.read(request, left);
        if (!comparing) continue;
        const std::byte* const expected = payload(request) + (left.offset - whole.offset);
        if (std::memcmp(scratch.contents(request), expected, request.length) != 0)
            co_return status::compare_failed;
    }
    request.traffic->bytes += whole.length;
    co_return status::success;
}

/// Reads Copy's source ranges, and checks them and the destination.
Status plan_copy(Request& request, const Route& route, uint32_t count, std::vector<Range>& sources) {
    uint64_t blocks = 0;
    for (uint32_t index = 0; index < count; ++index) {
        const auto given = payload_as<nvme_copy_range>(request, index);
        if (const Status wrong = locate(request, route, given.slba, given.nlb + 1)) return wrong;
        sources.push_back({request.offset, request.length});
        blocks += given.nlb + 1;
    }
    if (blocks << route.block_shift > limits::copy_bytes) return status::size_limit_exceeded;
    if (const Status wrong = locate(request, route, request.command.first_block(), blocks)) return wrong;

    // The specification leaves the result of an overlapping copy undefined, so it is refused.
    const auto overlaps = [&](Range source) {
        return source.offset < request.offset + request.length &&
               request.offset < source.offset + source.length;
    };
    return std::ranges::any_of(sources, overlaps) ? status::overlapping_ranges : status::success;
}

CommandTask copy(Request& request, Route route) {
    const uint32_t count = (request.command.cdw12 & 0xff) + 1;
    const uint32_t bytes = count * sizeof(nvme_copy_range);
    if (request.command.cdw12 >> 8 & 0xf) co_return blame(request, dword(12) + 1);  // descriptor format
    if (count > limits::copy_ranges) co_return blame(request, dword(12), status::size_limit_exceeded);
    if (request.offered < bytes) co_return blame(request, dword(8), status::sgl_length_invalid);
    co_await receive(request, bytes);
    std::vector<Range> sources;
    if (const Status wrong = plan_copy(request, route, count, sources)) co_return wrong;
    request.queue->poll_group().release(request);

    Range destination{request.offset, request.length};
    request.ticket.cover(destination.offset, destination.length);
    const uint64_t copied = destination.length;
    co_await enter_gate(request);
    co_await throttle_in_gate(request, copied);
    co_await request.host_channel->ns.scratch.wait_for_place(request);
    std::optional<Scratch> scratch(std::in_place, request, copied);

    // After a failure, the result is the first range that was not copied.
    for (Range source : sources) {
        request.source_offset = source.offset;
        const Range whole{destination.offset, source.length};
        co_await perform(request, storage::Operation::copy, whole, false);
        const bool offloaded = request.outcome != storage::Outcome::unsupported;
        if (offloaded) advance(destination, source.length);
        for (; !offloaded && source.length; advance(source, request.length)) {
            co_await scratch->read(request, source);
            scratch->contents(request);
            const Range piece{destination.offset, request.length};
            co_await perform(request, storage::Operation::write, piece, false);
            advance(destination, piece.length);
        }
        ++request.completion.result;
    }
    request.completion.result = 0;
    scratch.reset();
    co_await flush_if_forced(request);
    co_await delay_answer(request, copied);
    co_return status::success;
}

/// The gate is held from before the read until after the write, so no other write comes between.
CommandTask compare_and_write(Request& compare, Request& write) {
    const Range range{write.offset, write.length};

    // One buffer at a time, because holding one while waiting for another could deadlock.
    co_await receive(compare, compare.offered);
    const std::vector<std::byte> expected(payload(compare), payload(compare) + range.length);
    compare.queue->poll_group().release(compare);
    co_await receive(write, write.offered);

    write.ticket.cover(range.offset, range.length);
    co_await enter_gate(write);
    co_await throttle_in_gate(write, 2 * range.length);
    co_await flush_if_forced(compare);
    co_await compare.host_channel->ns.scratch.wait_for_place(compare);
    bool matches = false;
    {
        const Scratch scratch(compare, range.length);
        co_await scratch.read(compare, range);
        compare.traffic->bytes += range.length;
        matches = std::memcmp(scratch.contents(compare), expected.data(), range.length) == 0;
    }
    if (matches) {
        use_payload(write);
        co_await perform(write, storage::Operation::write, range, forces_unit_access(write));
        write.traffic->bytes += range.length;
    }
    co_await delay_answer(write, 2 * range.length);
    co_return matches ? status::success : status::compare_failed;
}

template <CommandTask (*task)(Request&, Route)>
void run(Request& request, const Route& route) {
    task(request, route);
}

void read_blocks(Request& request, const Route& route) {
    if (!forces_unit_access(request)) return start_read(request, route);
    read_from_media(request, route);
}

struct IoCommand {
    uint8_t opcode;
    Status Route::*permission;  ///< null if it checks for itself
    Traffic Activity::*kind;
    void (*start)(Request&, const Route&);
};

constexpr std::array io_commands{
    IoCommand{nvme_cmd_read, &Route::read_status, &Activity::reads, read_blocks},
    IoCommand{nvme_cmd_write, &Route::write_status, &Activity::writes, start_write},
    IoCommand{nvme_cmd_flush, &Route::flush_status, &Activity::others, run<flush>},
    IoCommand{nvme_cmd_write_zeroes, &Route::write_status, &Activity::others, run<write_zeroes>},
    IoCommand{nvme_cmd_dsm, &Route::write_status, &Activity::others, run<manage_dataset>},
    IoCommand{nvme_cmd_compare, &Route::read_status, &Activity::reads, run<check_blocks>},
    IoCommand{nvme_cmd_verify, &Route::read_status, &Activity::reads, run<check_blocks>},
    IoCommand{nvme_cmd_copy, &Route::write_status, &Activity::others, run<copy>},
    IoCommand{nvme_cmd_resv_register, nullptr, &Activity::others, change_reservation},
    IoCommand{nvme_cmd_resv_acquire, nullptr, &Activity::others, change_reservation},
    IoCommand{nvme_cmd_resv_release, nullptr, &Activity::others, change_reservation},
    IoCommand{nvme_cmd_resv_report, nullptr, &Activity::others, report_reservations},
};

const IoCommand* find_io_command(uint8_t opcode) {
    const auto* const found = std::ranges::find(io_commands, opcode, &IoCommand::opcode);
    return found == io_commands.end() ? nullptr : found;
}

Status check_fused(Request& compare, Request& write, const Route& route) {
    const spec::Command& first = compare.command;
    const spec::Command& second = write.command;
    if (first.opcode != nvme_cmd_compare || second.opcode != nvme_cmd_write) return blame(compare, 0);
    if (first.nsid != second.nsid) return blame(compare, dword(1));
    if (first.first_block() != second.first_block()) return blame(compare, dword(10));
    if (first.block_count() != second.block_count()) return blame(compare, dword(12));
    if (route.write_status) return route.write_status;
    if (first.block_count() > 1) return blame(compare, dword(12), status::atomic_unit_exceeded);
    if (const Status wrong = locate_transfer(compare, route)) return wrong;
    return locate_transfer(write, route);
}

}  // namespace

uint32_t io_command_effects(uint8_t opcode) {
    const IoCommand* const command = find_io_command(opcode);
    if (!command) return 0;
    return NVME_CMD_EFFECTS_CSUPP | (command->permission == &Route::write_status ? NVME_CMD_EFFECTS_LBCC : 0);
}

void execute_io(Request& request) {
    const IoCommand* const command = find_io_command(request.command.opcode);
    if (!command) return reject(request, 0, status::invalid_opcode);
    const Route route = request.queue->route(request.command.nsid);
    if (!route.host_channel) return reject(request, dword(1), route.read_status);

    request.queue->admit(request, route, command->kind);
    if (command->permission && route.*command->permission) return finish(request, route.*command->permission);
    command->start(request, route);
}

void execute_fused(Request& compare, Request& write) {
    Queue& queue = *compare.queue;
    const Route route = queue.route(compare.command.nsid);
    if (route.host_channel) {
        queue.admit(compare, route, &Activity::reads);
        queue.admit(write, route, &Activity::writes);
    }
    if (const Status refusal = check_fused(compare, write, route)) {
        finish(compare, refusal);
        return finish(write, status::fused_failed);
    }
    compare.partner = &write;
    compare_and_write(compare, write);
}

}  // namespace nvmeofd::target
