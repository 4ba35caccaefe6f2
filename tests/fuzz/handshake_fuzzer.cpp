// Connection requests with any private data and READ depths, into the real target.

#include <list>

#include "nvmf/target/limits.hpp"
#include "tests/fuzz/witness.hpp"

namespace nvmeofd::fuzz {
namespace {

constexpr size_t most_requests = 8;

/// What rdma_cm leaves of InfiniBand's request, which is always sent whole.
constexpr size_t private_data_bytes = 56;

bool is_lawful(sim::Bytes private_data, rdma::ReadDepths depths, const sim::Profile& profile) {
    if (!profile.is_iwarp) private_data.resize(private_data_bytes);
    spec::CmRequest request;
    if (private_data.size() < sizeof request) return false;
    std::memcpy(&request, private_data.data(), sizeof request);
    return request.record_format == 0 && request.queue_id <= spec::max_io_queues &&
           request.host_receive_entries > 0 && request.host_last_send_entry > 0 &&
           request.host_last_send_entry < target::limits::queue_entries && depths.responder > 0;
}

host::QueueOptions take_request(Input& input, const sim::Profile& profile) {
    const rdma::ReadDepths depths{std::min(input.take(), profile.read_depth),
                                  std::min(input.take(), profile.read_depth)};
    const std::span<const std::byte> given = input.take_string();
    sim::Bytes private_data(given.begin(), given.end());
    private_data.resize(std::min(private_data.size(), private_data_bytes));
    return {.route = sim::route_of(0, 1), .depth = 1, .private_data = private_data, .read_depths = depths};
}

void run(Input input) {
    const sim::WorldOptions world_options = choose_world(input);
    const sim::Profile& profile = world_options.profiles[0];
    sim::World world(world_options);
    Witness witness(world);

    std::list<sim::BareQueue> connections;
    while (!input.empty() && connections.size() < most_requests) {
        const host::QueueOptions options = take_request(input, profile);
        sim::BareQueue& connection = connections.emplace_back(world, options);
        const bool accepted = connection.queue().connected();
        NVMEOFD_ASSERT(accepted == is_lawful(*options.private_data, *options.read_depths, profile));
        if (!accepted) {
            NVMEOFD_ASSERT(connection.queue().failure()->reason.find("NVMe/RDMA status") !=
                           std::string::npos);
            continue;
        }
        // Whatever terms were agreed, the connection has to carry a command and its data.
        NVMEOFD_ASSERT(connection.connect().answered);
        if (input.take() & 1) connection.queue().close();
    }
    witness.check();
}

}  // namespace
}  // namespace nvmeofd::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    nvmeofd::fuzz::run({data, size});
    return 0;
}
