#include "tests/sim/harness/commands.hpp"

#include <cstring>

#include "nvmf/host/commands.hpp"

namespace nvmeofd::sim {

Bytes filled(size_t length, uint8_t value) {
    Bytes bytes(length);
    if (length) std::memset(bytes.data(), value, length);
    return bytes;
}

namespace order {
namespace {

spec::Command on_blocks(uint8_t opcode, uint32_t nsid, Extent blocks) {
    return host::command::blocks(opcode, nsid, blocks.first, blocks.count);
}

Order sending_blocks(uint8_t opcode, uint32_t nsid, uint64_t first, Bytes data, uint32_t block_size) {
    const auto count = static_cast<uint32_t>(data.size() / block_size);
    return {on_blocks(opcode, nsid, {first, count}), std::move(data)};
}

template <class Describe>
Bytes range_list(const std::vector<Extent>& ranges, Describe describe) {
    Bytes list;
    for (const Extent& range : ranges) {
        const Bytes entry = bytes_of(describe(range));
        list.insert(list.end(), entry.begin(), entry.end());
    }
    return list;
}

uint32_t action_and_type(uint8_t action, uint8_t type) {
    return action | uint32_t{type} << 8;
}

}  // namespace

Order read(uint32_t nsid, Extent blocks, uint32_t block_size) {
    return {on_blocks(nvme_cmd_read, nsid, blocks), room_for(size_t{blocks.count} * block_size)};
}

Order write(uint32_t nsid, uint64_t first, Bytes data, uint32_t block_size) {
    return sending_blocks(nvme_cmd_write, nsid, first, std::move(data), block_size);
}

Order compare(uint32_t nsid, uint64_t first, Bytes data, uint32_t block_size) {
    return sending_blocks(nvme_cmd_compare, nsid, first, std::move(data), block_size);
}

Order write_zeroes(uint32_t nsid, Extent blocks) {
    return {on_blocks(nvme_cmd_write_zeroes, nsid, blocks)};
}

Order verify(uint32_t nsid, Extent blocks) {
    return {on_blocks(nvme_cmd_verify, nsid, blocks)};
}

Order flush(uint32_t nsid) {
    return {{.opcode = nvme_cmd_flush, .nsid = nsid}};
}

Order deallocate(uint32_t nsid, const std::vector<Extent>& ranges) {
    const auto last_range = static_cast<uint32_t>(ranges.size() - 1);
    return {{.opcode = nvme_cmd_dsm, .nsid = nsid, .cdw10 = last_range, .cdw11 = NVME_DSMGMT_AD},
            range_list(ranges,
                       [](Extent range) { return nvme_dsm_range{.nlb = range.count, .slba = range.first}; })};
}

Order copy(uint32_t nsid, const std::vector<Extent>& sources, uint64_t destination) {
    // Where a read has its number of blocks, a copy has its number of ranges.
    return {on_blocks(nvme_cmd_copy, nsid, {destination, static_cast<uint32_t>(sources.size())}),
            range_list(sources, [](Extent range) {
                return nvme_copy_range{.slba = range.first, .nlb = static_cast<uint16_t>(range.count - 1)};
            })};
}

Order durable(Order order) {
    order.command.cdw12 |= spec::force_unit_access;
    return order;
}

Order register_key(uint32_t nsid, uint8_t action, uint64_t current_key, uint64_t new_key) {
    const uint32_t as_linux_does = uint32_t{NVME_RESERVATION_CPTPL_PERSIST} << 30;
    return {{.opcode = nvme_cmd_resv_register, .nsid = nsid, .cdw10 = action | as_linux_does},
            bytes_of(std::array{current_key, new_key})};
}

Order acquire(uint32_t nsid, uint8_t action, uint8_t type, uint64_t key, uint64_t victim_key) {
    return {{.opcode = nvme_cmd_resv_acquire, .nsid = nsid, .cdw10 = action_and_type(action, type)},
            bytes_of(std::array{key, victim_key})};
}

Order release(uint32_t nsid, uint8_t action, uint8_t type, uint64_t key) {
    return {{.opcode = nvme_cmd_resv_release, .nsid = nsid, .cdw10 = action_and_type(action, type)},
            bytes_of(key)};
}

Order report_reservations(uint32_t nsid, size_t bytes, bool extended) {
    const auto last_dword = static_cast<uint32_t>(bytes / 4 - 1);
    return {{.opcode = nvme_cmd_resv_report, .nsid = nsid, .cdw10 = last_dword, .cdw11 = extended},
            room_for(bytes)};
}

Order identify(uint8_t structure, uint32_t nsid) {
    return {host::command::identify(structure, nsid), room_for(NVME_IDENTIFY_DATA_SIZE)};
}

Order get_log(uint8_t page, size_t bytes, uint64_t offset, uint32_t nsid) {
    return {host::command::get_log_page(page, bytes, offset, nsid), room_for(bytes)};
}

Order set_feature(uint8_t feature, uint32_t value, uint32_t nsid) {
    return {{.opcode = nvme_admin_set_features, .nsid = nsid, .cdw10 = feature, .cdw11 = value}};
}

Order get_feature(uint8_t feature, uint32_t nsid) {
    return {{.opcode = nvme_admin_get_features, .nsid = nsid, .cdw10 = feature}};
}

Order abort(uint16_t queue_id, uint16_t command_id) {
    return {{.opcode = nvme_admin_abort_cmd, .cdw10 = queue_id | uint32_t{command_id} << 16}};
}

}  // namespace order
}  // namespace nvmeofd::sim
