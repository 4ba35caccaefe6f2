#include "nvmf/host/commands.hpp"

#include <span>

namespace nvmeofd::host::command {
namespace {

spec::Command fabrics(uint8_t type, uint32_t cdw10, uint32_t cdw11, uint32_t cdw12 = 0) {
    return {.opcode = nvme_admin_fabrics, .nsid = type, .cdw10 = cdw10, .cdw11 = cdw11, .cdw12 = cdw12};
}

}  // namespace

spec::Command connect(uint16_t queue_id, uint16_t depth, uint32_t keep_alive_ms) {
    return std::bit_cast<spec::Command>(
        spec::ConnectCommand{.queue_id = queue_id, .last_entry = depth, .keep_alive_ms = keep_alive_ms});
}

std::vector<std::byte> connect_data(const Identity& host, std::string_view subsystem_nqn,
                                    uint16_t controller_id) {
    nvmf_connect_data data{.cntlid = controller_id};
    std::copy(host.id.begin(), host.id.end(), data.hostid);
    spec::set_text(data.subsysnqn, subsystem_nqn);
    spec::set_text(data.hostnqn, host.nqn);
    const std::span<const std::byte> bytes = std::as_bytes(std::span(&data, 1));
    return {bytes.begin(), bytes.end()};
}

spec::Command get_property(uint32_t offset) {
    return fabrics(nvme_fabrics_type_property_get, offset == NVME_REG_CAP ? spec::property_is_64_bits : 0,
                   offset);
}

spec::Command set_property(uint32_t offset, uint32_t value) {
    return fabrics(nvme_fabrics_type_property_set, 0, offset, value);
}

spec::Command authentication_send(size_t bytes) {
    return fabrics(nvme_fabrics_type_auth_send, spec::authentication_protocol, bytes);
}

spec::Command authentication_receive(size_t bytes) {
    return fabrics(nvme_fabrics_type_auth_receive, spec::authentication_protocol, bytes);
}

spec::Command identify(uint8_t structure, uint32_t nsid) {
    return {.opcode = nvme_admin_identify, .nsid = nsid, .cdw10 = structure};
}

spec::Command get_log_page(uint8_t page, size_t bytes, uint64_t offset, uint32_t nsid) {
    const auto last_dword = static_cast<uint32_t>(bytes / 4 - 1);
    return {.opcode = nvme_admin_get_log_page,
            .nsid = nsid,
            .cdw10 = page | last_dword << 16,
            .cdw11 = last_dword >> 16,
            .cdw12 = static_cast<uint32_t>(offset),
            .cdw13 = static_cast<uint32_t>(offset >> 32)};
}

spec::Command set_feature(uint8_t feature, uint32_t value) {
    return {.opcode = nvme_admin_set_features, .cdw10 = feature, .cdw11 = value};
}

}  // namespace nvmeofd::host::command
