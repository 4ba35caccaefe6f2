#pragma once

#include "core/endpoint.hpp"
#include "core/text.hpp"
#include "tests/fuzz/input.hpp"
#include "tests/sim/harness/client.hpp"

namespace nvmeofd::fuzz {

/// One I/O poller, so that all hosts share its buffers.
inline sim::WorldOptions choose_world(Input& input) {
    const std::array profiles{sim::Profile::mlx5(), sim::Profile::rxe(), sim::Profile::iwarp()};
    const uint8_t choice = input.take();
    sim::WorldOptions options{.seed = choice, .io_pollers = 1};
    options.profiles.fill(profiles[choice % profiles.size()]);
    options.transport.shared_receives = 8;
    return options;
}

/// A host that must notice nothing. It shares a device and pollers with the fuzzed hosts, but has a
/// listener and a subsystem of its own. Making it applies the world's settings.
class Witness {
public:
    explicit Witness(sim::World& world) : world_(world), client_(world, serve(world)) {
        // Leaves its secret in a receive buffer and in a pooled one.
        for (const sim::Carriage carriage : {sim::Carriage::in_capsule, sim::Carriage::keyed}) {
            sim::Order write = sim::order::write(1, 0, secret_);
            write.carriage = carriage;
            NVMEOFD_ASSERT(client_.io(std::move(write)).ok());
        }
    }

    /// Not with memmem(), from whose arguments libFuzzer would learn the secret.
    static bool is_betrayed_by(std::span<const std::byte> data) {
        for (size_t offset = 0; offset + sizeof word <= data.size(); offset += sizeof word) {
            uint64_t found = 0;
            std::memcpy(&found, &data[offset], sizeof found);
            if (found == word) return true;
        }
        return false;
    }

    void check() {
        const sim::Answer answer = client_.io(sim::order::read(1, {0, 8}));
        NVMEOFD_ASSERT(answer.ok() && answer.data == secret_);
        for (const std::string& line : world_.log()) NVMEOFD_ASSERT(line == printable(line));
    }

private:
    static constexpr target::PortId port = 3;
    static constexpr uint16_t service = default_port + 1;
    static constexpr uint64_t word = 0x9e37'79b9'7f4a'7c15;

    static host::ControllerOptions serve(sim::World& world) {
        host::ControllerOptions options = sim::options_of(sim::most_hosts - 1);
        options.route.target = options.route.target.with_port(service);
        options.subsystem_nqn = "nqn.2026-12.io.example:witness";
        options.keep_alive = {};
        options.depth = 2;

        sim::ModelDisk& disk = world.add_disk(4 * KiB);
        world.settings.ports.push_back(
            {.id = port,
             .endpoint = {sim::target_address(1), service, world.transport_at(options.route.target)}});
        target::SubsystemSettings& subsystem = world.settings.subsystems.emplace_back();
        subsystem.nqn = options.subsystem_nqn;
        subsystem.allow_any_host = true;
        subsystem.ports = {port};
        subsystem.namespaces.push_back({.nsid = 1, .geometry = disk.geometry, .disk = disk.open()});
        world.apply();
        return options;
    }

    static sim::Bytes make_secret() {
        std::array<uint64_t, 4 * KiB / sizeof word> words{};
        words.fill(word);
        return sim::bytes_of(words);
    }

    const sim::Bytes secret_ = make_secret();
    sim::World& world_;
    sim::Client client_;
};

}  // namespace nvmeofd::fuzz
