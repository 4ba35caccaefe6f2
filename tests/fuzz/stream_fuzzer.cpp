// Any bytes, in any pieces, on a TCP connection of the real target.

#include "tests/fuzz/witness.hpp"
#include "tests/sim/harness/raw_connection.hpp"

namespace nvmeofd::fuzz {
namespace {

using namespace std::chrono_literals;

constexpr size_t most_pieces = 48;

/// How far the connection has come when the input begins.
enum class Start { accepted, initialized, admin_queue, io_queue, count };
enum class After { nothing, read, stall_disk, free_disk, wait, restart, count };

void run(Input input) {
    const uint8_t choice = input.take();
    sim::WorldOptions options{
        .seed = choice, .transports = {Transport::tcp, Transport::tcp}, .io_pollers = 1};
    options.transport.sockets_use_io_uring = choice & 0x80;
    sim::World world(options);
    sim::ModelDisk& disk = world.add_namespace(1, 256 * KiB);
    Witness witness(world);

    host::ControllerOptions only_admin = sim::options_of(0);
    only_admin.io_queues = 0;
    only_admin.keep_alive = {};
    sim::Client admin(world, only_admin);
    sim::RawConnection connection(world);
    const auto start = static_cast<Start>(choice % static_cast<unsigned>(Start::count));
    if (start != Start::accepted) connection.initialize(choice >> 2 & 3);
    if (start == Start::admin_queue) connection.connect(0);
    if (start == Start::io_queue) connection.connect(1, admin.controller().info().id);

    for (size_t count = 0; count < most_pieces && !input.empty(); ++count) {
        const auto after = static_cast<After>(input.take() % static_cast<unsigned>(After::count));
        const std::span<const std::byte> piece = input.take_string();
        connection.send({piece.begin(), piece.end()});
        if (after == After::stall_disk || after == After::free_disk) disk.stall(after == After::stall_disk);
        if (after == After::read) NVMEOFD_ASSERT(!Witness::is_betrayed_by(connection.next_pdu()));
        if (after == After::wait) world.advance(1100ms);
        if (after == After::restart) {
            disk.stall(false);
            world.stop_target(1s, true);
            world.start_target();
            world.apply();
        }
    }
    disk.stall(false);
    connection.close();
    world.advance(2s);
    for (const target::Usage& usage : world.usage()) NVMEOFD_ASSERT(usage.activity.in_flight == 0);
    NVMEOFD_ASSERT(!Witness::is_betrayed_by(disk.contents()));
    witness.check();
}

}  // namespace
}  // namespace nvmeofd::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    nvmeofd::fuzz::run({data, size});
    return 0;
}
