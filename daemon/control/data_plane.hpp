#pragma once

#include "nvmf/target/target.hpp"
#include "nvmf/transport/server.hpp"

namespace nvmeofd::control {

/// How long a poller may take to answer a message before it counts as unresponsive.
inline constexpr Duration poller_timeout = std::chrono::seconds(5);

struct PollerState {
    std::string name;  ///< "listener", "admin", or an I/O poller's index
    bool is_io = false;
    std::optional<unsigned> cpu;
    bool responsive = true;
    Poller::Load load;
};

/// The control thread's interface to the target and its transport; see target.hpp and server.hpp. No call
/// blocks. Callbacks run on any thread, and never run if a poller hangs.
class DataPlane {
public:
    using Controllers = std::vector<target::ControllerInfo>;
    using Listeners = std::vector<transport::ListenerState>;

    virtual ~DataPlane() = default;

    virtual void apply(const target::Update& update, std::function<void()> applied) = 0;
    virtual void listen(std::vector<transport::ListenerSettings> listeners,
                        std::function<void(Listeners)> done) = 0;
    virtual bool disconnect(const std::string& subsystem, uint16_t controller_id) = 0;
    virtual void when_drained(std::function<void()> done, const target::DrainScope& scope) = 0;
    virtual std::unique_ptr<target::WritePause> pause_writes(const std::string& subsystem, uint32_t nsid,
                                                             std::function<void(bool)> flushed) = 0;

    virtual Controllers controllers(const std::optional<std::string>& subsystem) const = 0;
    virtual std::optional<target::NamespaceRecord> record(const std::string& subsystem,
                                                          uint32_t nsid) const = 0;
    virtual const target::Refusals& refusals() = 0;
    virtual void report(std::function<void(transport::Report)> done) = 0;
    virtual void collect_usage(std::function<void(std::vector<target::Usage>)> done) = 0;

    /// The I/O pollers come first, in order.
    virtual std::vector<PollerState> pollers() const = 0;
};

}  // namespace nvmeofd::control
