#pragma once

#include <gtest/gtest.h>

#include "nvmf/spec/status.hpp"
#include "tests/sim/harness/client.hpp"

namespace nvmeofd::sim {

using namespace std::chrono_literals;
namespace status = spec::status;
using spec::Status;
using storage::Operation;
using target::CloseCode;

/// Asynchronous events' results.
inline constexpr uint32_t namespaces_changed = 0x040002;
inline constexpr uint32_t ana_changed = 0x0c0302;
inline constexpr uint32_t discovery_changed = 0x70f002;
inline constexpr uint32_t reservation_notice = 0x800006;
using Numbers = std::vector<uint32_t>;

/// Whether it was answered with exactly this status, Do Not Retry included.
testing::AssertionResult is(const Answer& answer, Status expected);
testing::AssertionResult ok(const Answer& answer);
/// Whether it succeeded and brought nothing but `value`.
testing::AssertionResult brought(const Answer& answer, uint8_t value);
/// Whether the blocks, of 512 bytes, hold nothing but `value`.
testing::AssertionResult holds(ModelDisk& disk, Extent blocks, uint8_t value);

Order write_of(uint8_t value, Extent blocks = {}, uint32_t nsid = 1);
Order read_of(Extent blocks = {}, uint32_t nsid = 1);
Order in_capsule(Order order);
Order spoilt(Order order, std::function<void(spec::Command&)> spoil);

host::ControllerOptions with_queues(unsigned host, uint16_t queues, uint16_t depth = 32);
host::ControllerOptions for_discovery(unsigned host, target::PortId port = 1);
auth::Credentials some_credentials();

/// Keeps a number of copies of one command in flight, until it is destroyed.
class Stream {
public:
    Stream(World& world, host::Queue& queue, Order order, unsigned depth, uint64_t total = UINT64_MAX);

    uint64_t succeeded() const { return state_->succeeded; }
    uint64_t failed() const { return state_->failed; }

private:
    struct State {
        World& world;
        host::Queue& queue;
        Order order;
        uint64_t unsent;
        uint64_t succeeded = 0;
        uint64_t failed = 0;
    };

    static void send(const std::shared_ptr<State>& state);

    std::shared_ptr<State> state_;
};

/// A target that serves namespace 1 to any host. Tests hold for any seed; NVMEOFD_FIRST_SEED picks one.
/// NVMEOFD_TRANSPORT=tcp puts both ports on TCP.
class Served : public testing::Test {
protected:
    explicit Served(const WorldOptions& options = {});

    uint64_t ended(CloseCode reason);
    size_t logged(std::string_view text) const;
    /// The I/O pollers that a host's queues are on, in the order of their connecting.
    std::vector<size_t> pollers_of(unsigned host);
    Numbers namespaces_seen_by(Client& client);
    /// Stops the target and starts another, with the same settings.
    void restart();

    World world;
    ModelDisk& disk;
};

}  // namespace nvmeofd::sim
