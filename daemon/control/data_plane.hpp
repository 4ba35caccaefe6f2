#pragma once

#include "nvmf/target/target.hpp"
#include "nvmf/transport/server.hpp"

namespace nvmeofd::control {

/// How long a poller may take over a message before it counts as wedged.
inline constexpr Duration poller_patience = std::chrono::seconds(5);

struct PollerState {
    std::string name;  ///< "listener", "admin", or an I/O poller's index
    bool is_io = false;
    std::optional<unsigned> cpu;
    bool responsive = true;
    Poller::Load load;
};

/// The target, its transport and their threads, as the control thread uses them; target.hpp and
/// server.hpp have the details. Nothing blocks. Callbacks come on any thread, or never if one is wedged.
class DataPlane {
public:
    using Listeners = std::vector<transport::ListenerState>;

    virtual ~DataPlane() = default;

    virtual void apply(const target::Settings& settings) = 0;
    virtual void listen(std::vector<transport::ListenerSettings> listeners,
                        std::function<void(Listeners)> done) = 0;
    virtual bool disconnect(const std::string& subsystem, uint16_t controller_id) = 0;

    virtual std::vector<target::ControllerInfo> controllers() const = 0;
    virtual std::optional<target::NamespaceRecord> record(const std::string& subsystem,
                                                          uint32_t nsid) const = 0;
    virtual const target::Refusals& refusals() = 0;
    virtual void report(std::function<void(transport::Report)> done) = 0;
    virtual void collect_usage(std::function<void(std::vector<target::Usage>)> done) = 0;

    /// The I/O pollers come first, in order.
    virtual std::vector<PollerState> pollers() const = 0;
};

}  // namespace nvmeofd::control
