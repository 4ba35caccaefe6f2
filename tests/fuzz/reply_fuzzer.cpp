// The initiator against a target that says anything: in the handshake, in responses and in data.

#include "core/text.hpp"
#include "nvmf/host/discovery.hpp"
#include "tests/fuzz/input.hpp"
#include "tests/sim/harness/scripted_target.hpp"
#include "tests/support/doubles.hpp"

namespace nvmeofd::fuzz {
namespace {

using namespace std::chrono_literals;
using Peer = sim::ScriptedTarget::Peer;

/// What the target does with one command. Once the input has run out, it answers well.
enum class Manner { well, patched, patched_and_sized, twice, silent, count };

/// Which bits of the input's first byte turn what on.
enum Option { discover = 1, host_key = 2, controller_key = 4, odd_acceptance = 8, rejection = 16 };

template <class T>
std::span<std::byte> bytes_in(T& value) {
    return std::as_writable_bytes(std::span(&value, 1));
}

void check_fit_to_show(const std::string& text) {
    NVMEOFD_ASSERT(!text.empty() && text == printable(text));
}

class Session {
public:
    explicit Session(Input input) : input_(input) {}

    void run() {
        const uint8_t options = input_.take();
        if (options & odd_acceptance) input_.patch(bytes_in(target_.acceptance));
        if (options & rejection) target_.rejection = input_.take<spec::CmReject>();
        if (options & host_key) {
            const auto key = auth::Key::parse("DHHC-1:01:AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQHMnzFi:");
            options_.credentials = auth::Credentials{.host_key = key};
            if (options & controller_key) options_.credentials->controller_key = key;
        }
        target_.list("192.0.2.1", NVME_NQN_NVME, options_.subsystem_nqn, "192.0.2.1");
        target_.list("192.0.2.1", NVME_NQN_DISC, std::string(spec::discovery_nqn), "192.0.2.2");
        target_.script = [this](Peer& peer, const spec::Command& command) { return answer(peer, command); };
        options& discover ? run_discovery() : run_controller();
    }

private:
    bool answer(Peer& peer, const spec::Command& command) {
        const auto manner = static_cast<Manner>(input_.take() % static_cast<unsigned>(Manner::count));
        if (manner == Manner::well || manner == Manner::silent) return manner == Manner::silent;

        std::array<spec::Completion, 2> response{target_.execute(peer, command)};
        input_.patch(bytes_in(response));
        input_.patch({reinterpret_cast<std::byte*>(command.sgl.address), command.sgl.keyed_length()});
        const bool sized = manner == Manner::patched_and_sized;
        peer.send(response[0], sized ? input_.take() % sizeof response : sizeof response[0]);
        if (manner == Manner::twice) peer.send(response[0]);
        return true;
    }

    /// Whatever the target does, each step ends in bounded time.
    void await(const std::function<bool()>& condition) {
        for (const Time end = clock_.now() + 10min; !condition();) {
            if (poller_.turn() || target_.turn() || fabric_.step()) continue;
            const std::optional<Time> next = poller_.next_deadline();
            NVMEOFD_ASSERT(next && *next < end);
            clock_.advance(std::max<Duration>(*next - clock_.now(), 100ms));
        }
    }

    void run_discovery() {
        std::vector<host::DiscoveryLog> logs;
        const host::Discovery discovery(host_, options_, {[&](auto found) { logs = std::move(found); }});
        await([&] { return !logs.empty(); });
        NVMEOFD_ASSERT(logs.size() <= host::max_discovery_services);
        for (const host::DiscoveryLog& log : logs) {
            if (log.failure) check_fit_to_show(log.failure->reason);
        }
    }

    template <class Parse>
    void identify(host::Controller& controller, uint8_t structure, Parse parse) {
        bool ended = false;
        controller.admin().fetch(host::command::identify(structure, 1), host::identify_bytes,
                                 [&](const host::Reply& reply, std::span<const std::byte> page) {
                                     NVMEOFD_ASSERT(!std::exchange(ended, true));
                                     try {
                                         if (reply.ok()) parse(page);
                                     } catch (const Error& error) {
                                         check_fit_to_show(error.what());
                                     }
                                 });
        await([&] { return ended; });
    }

    void run_controller() {
        host::Controller controller(host_, options_, {.notice = [](uint32_t) {}});
        controller.connect();
        await([&] { return controller.ready() || controller.failure(); });
        if (controller.ready()) {
            NVMEOFD_ASSERT(controller.info().max_transfer_bytes <= spec::Sgl::max_keyed_length);
            NVMEOFD_ASSERT(controller.io_queue_count() <= options_.io_queues);
        }
        identify(controller, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, host::parse_namespace_list);
        identify(controller, NVME_IDENTIFY_CNS_NS, [](std::span<const std::byte> page) {
            const host::NamespaceInfo found = host::parse_namespace(page);
            NVMEOFD_ASSERT(found.block_bytes >= 512 && found.blocks <= UINT64_MAX / found.block_bytes);
        });
        bool down = false;
        controller.shut_down([&](const std::optional<host::Failure>& failure) {
            NVMEOFD_ASSERT(!std::exchange(down, true));
            if (failure) check_fit_to_show(failure->reason);
        });
        await([&] { return down; });
        if (controller.failure()) check_fit_to_show(controller.failure()->reason);
    }

    Input input_;
    sim::TwoNics fabric_;
    test::ManualClock clock_;
    test::SeededRandom random_;
    Poller poller_{clock_};
    sim::ScriptedTarget target_;
    host::Host host_{poller_, random_};
    host::ControllerOptions options_{.route = {Address::parse("192.0.2.1:4420")},
                                     .subsystem_nqn = "nqn.2026-12.io.example:disks",
                                     .identity = {"nqn.2026-12.io.example:host"},
                                     .io_queues = 2,
                                     .timeout = 1s};
};

}  // namespace
}  // namespace nvmeofd::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    nvmeofd::fuzz::Session({data, size}).run();
    return 0;
}
