#pragma once

#include <functional>
#include <list>
#include <map>

#include "core/error.hpp"
#include "nvmf/spec/fabrics.hpp"
#include "nvmf/spec/rdma_cm.hpp"
#include "rdma/memory_region.hpp"
#include "rdma/providers.hpp"
#include "tests/sim/fabric/fabric.hpp"

namespace nvmeofd::sim {

/// A fabric for one target and one host, which have to leave nothing on it.
struct TwoNics : Fabric {
    TwoNics() {
        add_device("target", Profile::mlx5(), {"192.0.2.1", "192.0.2.2"});
        add_device("host", Profile::mlx5(), {"192.0.2.100"});
    }
    ~TwoNics() { NVMEOFD_ASSERT(census() == Census{}); }
};

/// Answers well unless `script` takes a command. Sharing the host's memory, it copies data directly.
class ScriptedTarget {
public:
    struct Peer {
        void send(const spec::Completion& completion, uint32_t bytes = sizeof(spec::Completion)) {
            auto batch = static_cast<rdma::ManagedQueuePair&>(*queue_pair).begin_batch();
            batch.send_inline(1, {reinterpret_cast<const std::byte*>(&completion), bytes}, {});
            NVMEOFD_ASSERT(batch.post() == 0);
        }
        void post_receive(uint64_t index) {
            ibv_sge room{reinterpret_cast<uintptr_t>(&capsules[index]), sizeof(spec::Command),
                         region.local_key()};
            rdma::ReceiveRequest request(queue_pair->device(), index, room);
            NVMEOFD_ASSERT(queue_pair->post_receives(request).ok());
        }

        rdma::ConnectionId id;
        std::array<spec::Command, 32> capsules;
        rdma::MemoryRegion region;
        std::unique_ptr<rdma::PlainCompletionQueue> completions;
        std::unique_ptr<rdma::QueuePair> queue_pair;
    };

    ScriptedTarget() { listener_.listen(Address::parse("0.0.0.0:4420")); }

    bool turn() {
        bool worked = false;
        while (std::optional<rdma::ConnectionEvent> event = channel.next()) {
            if (event->request) accept(std::move(event->request));
            if (event->ends_connection())
                peers.remove_if([&](Peer& peer) { return &peer == event->context; });
            worked = true;
        }
        for (Peer& peer : peers) {
            for (ibv_wc done; peer.completions->poll_into({&done, 1}) > 0; worked = true) {
                if (done.status != IBV_WC_SUCCESS || done.opcode != IBV_WC_RECV) continue;
                const spec::Command command = commands.emplace_back(peer.capsules[done.wr_id]);
                peer.post_receive(done.wr_id);
                const bool taken = script && script(peer, command);
                if (!taken && command.opcode != nvme_admin_async_event) peer.send(execute(peer, command));
            }
        }
        return worked;
    }

    void list(const std::string& at, uint8_t subtype, const std::string& nqn, const std::string& address) {
        nvmf_disc_log_entry& entry = logs[at].emplace_back();
        entry.trtype = NVMF_TRTYPE_RDMA;
        entry.subtype = subtype;
        spec::set_text(entry.subnqn, nqn);
        spec::set_text(entry.traddr, address, ' ');
        spec::set_text(entry.trsvcid, "4420", ' ');
        ++generation;
    }

    /// Fills the command's buffer, and returns its good answer unsent.
    spec::Completion execute(Peer& peer, const spec::Command& command) {
        auto* const data = reinterpret_cast<std::byte*>(command.sgl.address);
        uint64_t result = 1;  // controller 1; ready; two submission queues and one completion queue
        if (command.is_fabrics() && command.fabrics_type() == nvme_fabrics_type_property_get) {
            result = command.cdw11 == NVME_REG_CAP ? 15 : spec::csts_ready | spec::csts_shutdown_complete;
        } else if (command.opcode == nvme_admin_identify) {
            nvme_id_ctrl page{};
            page.cntlid = 1;
            page.mdts = 1;
            page.sgls = 5;
            std::memcpy(data, &page, sizeof page);
        } else if (command.opcode == nvme_admin_get_log_page && command.nsid == 0) {
            const std::vector<nvmf_disc_log_entry>& log = logs[peer.id.local_address().ip()];
            const std::array<uint64_t, 2> header{generation, log.size()};
            if (command.cdw12 == 0) std::memcpy(data, &header, sizeof header);
            if (const size_t first = command.cdw12 / 1024; first >= 1 && first <= log.size()) {
                const auto rest = std::as_bytes(std::span(log).subspan(first - 1));
                std::memcpy(data, rest.data(), std::min<size_t>(rest.size(), command.sgl.keyed_length()));
            }
        }
        return {.result = result, .command_id = command.id};
    }

    rdma::EventChannel channel;
    std::list<Peer> peers;
    std::function<bool(Peer&, const spec::Command&)> script;
    std::optional<spec::CmReject> rejection;
    spec::CmAccept acceptance{.controller_receive_entries = 32};
    std::map<std::string, std::vector<nvmf_disc_log_entry>> logs;
    uint64_t generation = 0;
    std::vector<spec::Command> commands;

private:
    void accept(rdma::ConnectionId id) {
        if (rejection) return id.reject(std::as_bytes(std::span(&*rejection, 1)));
        Peer& peer = peers.emplace_back();
        peer.id = std::move(id);
        peer.id.set_context(&peer);
        const auto device = std::make_shared<rdma::Device>(peer.id, rdma::Provider::verbs);
        peer.region = {device, std::as_writable_bytes(std::span(peer.capsules)), rdma::Access::local};
        peer.completions =
            std::make_unique<rdma::PlainCompletionQueue>(device, rdma::CompletionQueueOptions{128});
        peer.queue_pair =
            rdma::QueuePair::create(device, peer.id,
                                    {.completions = peer.completions.get(),
                                     .capacities = {.sends = 64, .receives = 32, .inline_bytes = 32}});
        for (uint64_t index = 0; index < peer.capsules.size(); ++index) peer.post_receive(index);
        peer.queue_pair->accept(std::as_bytes(std::span(&acceptance, 1)), {.initiator = 1});
    }

    rdma::ConnectionId listener_{channel};
};

}  // namespace nvmeofd::sim
