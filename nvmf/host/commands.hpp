#pragma once

#include <string>
#include <vector>

#include "nvmf/spec/fabrics.hpp"

/// Commands as a host builds them. The queue adds the id and the SGL.
namespace nvmeofd::host {

struct Identity {
    std::string nqn;
    spec::HostId id{};
};

namespace command {

/// `depth` is the queue's number of entries less one.
spec::Command connect(uint16_t queue_id, uint16_t depth, uint32_t keep_alive_ms = 0);
std::vector<std::byte> connect_data(const Identity& host, std::string_view subsystem_nqn,
                                    uint16_t controller_id = spec::any_controller);

/// `offset` is an NVME_REG_*.
spec::Command get_property(uint32_t offset);
spec::Command set_property(uint32_t offset, uint32_t value);

spec::Command authentication_send(size_t bytes);
spec::Command authentication_receive(size_t bytes);

/// `structure` is an NVME_IDENTIFY_CNS_*.
spec::Command identify(uint8_t structure, uint32_t nsid = 0);
spec::Command get_log_page(uint8_t page, size_t bytes, uint64_t offset = 0, uint32_t nsid = 0);
spec::Command set_feature(uint8_t feature, uint32_t value);

/// Any command that names blocks as a read does: nvme_cmd_read, _write, _compare, _write_zeroes, _verify.
constexpr spec::Command blocks(uint8_t opcode, uint32_t nsid, uint64_t first, uint32_t count) {
    return {.opcode = opcode,
            .nsid = nsid,
            .cdw10 = static_cast<uint32_t>(first),
            .cdw11 = static_cast<uint32_t>(first >> 32),
            .cdw12 = count - 1};
}

}  // namespace command
}  // namespace nvmeofd::host
