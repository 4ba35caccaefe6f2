// Sequences of any capsules into the real target, on queues in every state.

#include "nvmf/target/limits.hpp"
#include "tests/fuzz/witness.hpp"

namespace nvmeofd::fuzz {
namespace {

using namespace std::chrono_literals;

constexpr size_t most_steps = 48;
constexpr uint16_t queue_depth = 7;
constexpr unsigned keyed_host = 2;

enum class Lane { admin, io, rival_io, discovery, unconnected_admin, unconnected_io, unauthenticated, count };
enum class Framing { keyed, keyed_invalidate, in_capsule, own_sgl, own_sgl_and_data, own_length, count };
enum class Then { settle, go_on, step, wait, stall_disk, fail_disk, close, count };

template <class Choice>
Choice take_choice(Input& input) {
    return static_cast<Choice>(input.take() % static_cast<unsigned>(Choice::count));
}

class Session {
public:
    explicit Session(Input input)
        : input_(input), world_(choose_world(input_)), disk_(furnish(world_)), witness_(world_) {}

    void run() {
        for (size_t step = 0; step < most_steps && !input_.empty(); ++step) {
            host::Queue& queue = queue_for(take_choice<Lane>(input_));
            const auto then = take_choice<Then>(input_);
            send(queue, take_order());
            go_on(then, queue);
        }
        disk_.stall(false);
        NVMEOFD_ASSERT(world_.run_until([this] { return owed_ == 0; }, 10s));
        jump(130s);  // past the target's longest deadline
        NVMEOFD_ASSERT(!Witness::is_betrayed_by(disk_.contents()));
        witness_.check();
    }

private:
    /// A namespace for anything, a read-only one and one without its disk. Returns the first's disk.
    static sim::ModelDisk& furnish(sim::World& world) {
        sim::ModelDisk& disk = world.add_namespace(1, 256 * KiB);
        world.namespace_settings(1).store = std::make_shared<sim::ModelStore>();
        world.add_namespace(2, 64 * KiB, 4096).on_change = [](auto...) { std::abort(); };
        world.namespace_settings(2).read_only = true;
        world.add_namespace(3, 4 * KiB);
        world.namespace_settings(3).disk.reset();
        world.subsystem().last_controller_id = 4;  // few enough to be guessed
        world.subsystem().hosts[sim::host_nqn(keyed_host)] = auth::Credentials{
            .host_key = auth::Key::parse("DHHC-1:01:AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQHMnzFi:")};
        return disk;
    }

    host::Controller& controller_of(unsigned host) {
        if (!clients_.at(host)) {
            host::ControllerOptions options = sim::options_of(host);
            options.depth = queue_depth;
            options.keep_alive = {};
            options.timeout = 1h;
            clients_[host].emplace(world_, options);
        }
        return clients_[host]->controller();
    }

    /// Each is made when it is first wanted. One that has ended stays so.
    host::Queue& queue_for(Lane lane) {
        if (lane <= Lane::rival_io) {
            host::Controller& controller = controller_of(lane == Lane::rival_io);
            return lane == Lane::admin || !controller.io_queue_count() ? controller.admin()
                                                                       : controller.io(0);
        }
        host::QueueOptions options{.route = sim::route_of(0, 1), .depth = queue_depth, .timeout = 1h};
        if (lane == Lane::unconnected_io) options.queue_id = 2;
        const auto [entry, is_new] = bare_queues_.try_emplace(lane, world_, options);
        sim::BareQueue& bare = entry->second;
        if (is_new && lane == Lane::unauthenticated) bare.connect(keyed_host);
        if (is_new && lane == Lane::discovery) {
            bare.connect(0, std::string(spec::discovery_nqn));
            bare.enable();
        }
        return bare.queue();
    }

    sim::Order take_order() {
        constexpr size_t longest_capsule = 2 * spec::rdma_traits.in_capsule_bytes;
        const auto framing = take_choice<Framing>(input_);
        sim::Order order{input_.take<spec::Command>()};
        const size_t most =
            framing < Framing::in_capsule ? 2 * target::limits::transfer_bytes : longest_capsule;
        order.data.resize(input_.take<uint32_t>() % most);
        input_.patch(order.data);

        if (framing == Framing::keyed_invalidate) order.carriage = sim::Carriage::keyed_invalidate;
        if (framing >= Framing::in_capsule) order.carriage = sim::Carriage::in_capsule;
        if (framing == Framing::own_sgl) order.data.clear();
        if (framing == Framing::own_sgl || framing == Framing::own_sgl_and_data) {
            order.spoil = [sgl = order.command.sgl](spec::Command& command) { command.sgl = sgl; };
        }
        if (framing == Framing::own_length) order.capsule_bytes = input_.take<uint16_t>() % longest_capsule;
        return order;
    }

    /// Every command is owed an end, but for two kinds that wait by design.
    void send(host::Queue& queue, sim::Order order) {
        const spec::Command& command = order.command;
        const bool owed = command.opcode != nvme_admin_async_event && !(command.flags & spec::fuse_first);
        owed_ += owed;
        sim::submit(world_, queue, std::move(order), [this, owed](const sim::Answer& answer) {
            owed_ -= owed;
            NVMEOFD_ASSERT(!Witness::is_betrayed_by(answer.data));
        });
    }

    /// Quicker than World::advance(), which stops at every periodic timer.
    void jump(Duration time) {
        world_.clock().advance(time);
        world_.settle();
    }

    void go_on(Then then, host::Queue& queue) {
        switch (then) {
        case Then::settle: return world_.settle();
        case Then::step: world_.step(input_.take()); break;
        case Then::wait: return jump(input_.take() * 250ms);
        case Then::stall_disk: return disk_.stall(input_.take() & 1);
        case Then::fail_disk: return disk_.fail(static_cast<storage::Operation>(input_.take() % 6));
        case Then::close: world_.step(input_.take()); return queue.close();
        default: break;
        }
    }

    Input input_;
    sim::World world_;
    sim::ModelDisk& disk_;
    Witness witness_;
    std::array<std::optional<sim::Client>, 2> clients_;
    std::map<Lane, sim::BareQueue> bare_queues_;
    size_t owed_ = 0;
};

}  // namespace
}  // namespace nvmeofd::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    nvmeofd::fuzz::Session({data, size}).run();
    return 0;
}
