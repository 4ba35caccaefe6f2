#pragma once

#include "tests/sim/harness/raw_connection.hpp"
#include "tests/sim/target/rig.hpp"

namespace nvmeofd::sim {

/// Port 1 is on TCP, and port 2 on RDMA.
class OnTcp : public Served {
protected:
    static WorldOptions usual_options() { return {.transports = {Transport::tcp, Transport::rdma}}; }
    explicit OnTcp(const WorldOptions& options = usual_options()) : Served(options) {}

    /// I/O queue 1 of a controller whose admin queue is well-behaved.
    struct RawQueue : RawConnection {
        explicit RawQueue(World& world, uint8_t digests = 0, unsigned host = 0, uint8_t alignment = 0,
                          uint8_t attributes = 0)
            : RawConnection(world, host), admin(world, with_queues(host, 0)) {
            initialize(digests, alignment);
            EXPECT_EQ(connect(1, admin.controller().info().id, subsystem_nqn, attributes).status(), 0);
        }

        /// Sends a Write whose data has to be asked for, and returns the R2T.
        pdu::DataPdu start_write(Extent blocks, uint16_t id = 7) {
            send(capsule(command_on(nvme_cmd_write, blocks, id), {}, blocks.count * 512));
            return expect<pdu::DataPdu>(pdu::PduType::ready_to_transfer);
        }

        Client admin;
    };

    static spec::Command command_on(uint8_t opcode, Extent blocks = {}, uint16_t id = 7) {
        spec::Command command = host::command::blocks(opcode, 1, blocks.first, blocks.count);
        command.id = id;
        return command;
    }

    size_t writes_to_disk() const {
        return std::ranges::count(disk.history(), Operation::write, &storage::Io::operation);
    }
};

}  // namespace nvmeofd::sim
