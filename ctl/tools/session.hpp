#pragma once

#include "ctl/tools/target_options.hpp"
#include "nvmf/host/discovery.hpp"

namespace nvmeofd::tools {

/// What a Session throws when the target or the network fails.
class StepFailed : public Error {
public:
    explicit StepFailed(host::Failure failed) : Error(failed.reason), failure(std::move(failed)) {}
    host::Failure failure;
};

struct Namespace {
    uint32_t nsid = 0;
    host::NamespaceInfo info;
};

/// A blocking interface to the initiator, for command-line tools.
class Session {
public:
    using PassHandler = std::function<void(host::Step, const host::Path&)>;

    /// Touches no device yet. Throws Error for bad options.
    explicit Session(const TargetOptions& options);

    const host::ControllerOptions& options() const { return options_; }

    /// The target's address, as people write it.
    std::string address() const { return options_.route.text_of(options_.route.target); }
    Poller& poller() { return poller_; }
    Random& random() { return random_; }

    /// For further controllers on the same poller.
    host::Host& initiator();

    /// A failure is in the logs.
    std::vector<host::DiscoveryLog> discover(PassHandler passed = {});

    /// Settles the subsystem, unless it was named, and the address at which it is served. With
    /// `must_be_unique`, it refuses to pick one of several.
    void choose_subsystem(const std::vector<host::DiscoveryLog>& logs, bool must_be_unique);

    host::Controller& connect(uint16_t io_queues, uint16_t depth, const PassHandler& passed = {});

    host::Controller& controller() { return *controller_; }
    std::shared_ptr<rdma::Device> device() const { return device_; }

    /// The one that was named, else the first.
    Namespace find_namespace(bool must_be_unique);

    /// Runs a command on the first I/O queue. Throws only if it is not answered.
    host::Reply execute(const spec::Command& command, host::Buffer buffer,
                        host::Placement placement = host::Placement::automatic,
                        std::string_view what = "the transfer");

    void shut_down();

    /// Runs the poller until a callback calls finish().
    void wait();
    void finish();

private:
    std::vector<std::byte> identify(uint8_t structure, uint32_t nsid);
    [[noreturn]] void throw_failed(const host::Reply& reply, host::Step step, std::string_view what);

    host::ControllerOptions options_;
    rdma::Provider provider_;
    uint32_t nsid_;
    SystemClock clock_;
    SystemRandom random_;
    Poller poller_{clock_};
    bool finished_ = false;
    std::unique_ptr<host::Host> host_;
    std::shared_ptr<rdma::Device> device_;
    std::unique_ptr<host::Controller> controller_;
};

}  // namespace nvmeofd::tools
