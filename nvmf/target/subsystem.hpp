#pragma once

#include "nvmf/target/controller.hpp"
#include "nvmf/target/reservations.hpp"

namespace nvmeofd::target {

/// One subsystem's settings, namespaces and controllers, for any thread.
///
/// A lock guards them, but the data path does not take it: queues keep what they learnt, and ask again
/// when generation() has moved on. Nothing slow happens under the lock.
class Subsystem {
public:
    enum class Admission { admitted, not_on_this_port, host_not_allowed, no_controller_id };
    enum class Joining { joined, no_controller, wrong_host, not_enabled, bad_queue_id, queue_id_in_use };

    struct Description {
        std::string serial;
        std::string model;
        uint16_t io_queues = 0;
    };

    /// `random` places the first controller id, so that a restart does not repeat the ids that
    /// reconnecting hosts still hold.
    Subsystem(std::string nqn, uint16_t random, const std::vector<Shard*>& shards);

    const std::string& nqn() const { return nqn_; }
    bool is_discovery() const { return nqn_ == spec::discovery_nqn; }
    const std::atomic<uint32_t>& generation() const { return generation_; }
    const std::vector<Shard*>& shards() const { return shards_; }
    Description description() const;

    /// Ends the controllers that may no longer be here. Shards have to be refreshed afterwards.
    void apply(const SubsystemSettings& settings, const std::vector<PortSettings>& ports);

    // Controllers

    /// Gives the controller its id, and says whether it has to authenticate.
    Admission admit(const std::shared_ptr<Controller>& controller);
    std::optional<auth::Credentials> credentials(const std::string& host) const;

    /// Disabling closes the I/O queues.
    void set_enabled(Controller& controller, bool enabled);

    /// False once it has I/O queues.
    bool limit_io_queues(Controller& controller, uint16_t count);

    Joining join(uint16_t controller_id, const HostIdentity& host, PortId port, uint16_t queue_id,
                 QueueAddress queue, std::shared_ptr<Controller>& controller);
    void leave(Controller& controller, uint16_t queue_id, uint64_t address_id);
    std::optional<QueueAddress> io_queue(const Controller& controller, uint16_t queue_id) const;

    /// Closes all its queues. False if there is no such controller.
    bool end(uint16_t controller_id, const Ending& ending);
    void end(Controller& controller, const Ending& ending);
    std::vector<ControllerInfo> controllers() const;

    // Namespaces

    std::shared_ptr<const Listing> listing(uint32_t nsid) const;
    std::optional<NamespaceView> view(const Controller& controller, uint32_t nsid) const;
    std::vector<NamespaceView> views(const Controller& controller) const;

    /// A view for I/O. used() lists what a shutdown has to flush.
    std::optional<NamespaceView> use(Controller& controller, uint32_t nsid);
    std::vector<std::shared_ptr<const Listing>> used(const Controller& controller) const;

    /// The host has just been told that the vacant NSIDs in this range are not there. Returns whether
    /// that is news; some time later, reopen_vacancies() lets it see what has taken their place.
    bool notice_vacancies(Controller& controller, uint32_t first, uint32_t last);
    void reopen_vacancies(Controller& controller);

    std::optional<NamespaceRecord> record(uint32_t nsid) const;

    /// Puts a saved record in force, and tells the hosts. False if the namespace has been removed.
    bool publish(const Namespace& shared, NamespaceRecord record,
                 const std::vector<ReservationNotice>& notices);

    /// For a Reservation Report: one of the host's controllers, or spec::any_controller.
    uint16_t controller_of(const HostIdentity& host) const;

private:
    struct Entry {
        std::shared_ptr<const Listing> listing;
        NamespaceRecord record;
    };

    // These expect the lock to be held.
    Entry carry_over(const NamespaceSettings& settings);
    std::optional<Ending> objection_to(const Controller& controller) const;
    std::optional<NamespaceView> view_of(const Controller& controller, const Entry& entry) const;
    void close_io_queues(Controller& controller, const Ending& ending);
    void end_locked(Controller& controller, const Ending& ending);

    const std::string nqn_;
    const std::vector<Shard*>& shards_;                 ///< the target's
    alignas(64) std::atomic<uint32_t> generation_ = 1;  // read by every command: away from the lock

    alignas(64) mutable std::mutex mutex_;
    SubsystemSettings settings_;  ///< without the namespaces
    std::map<PortId, std::map<uint32_t, AnaState>> ana_;
    std::map<uint32_t, Entry> namespaces_;
    std::map<uint16_t, std::shared_ptr<Controller>> controllers_;
    uint32_t id_rotation_;
};

}  // namespace nvmeofd::target
