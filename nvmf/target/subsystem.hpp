#pragma once

#include "nvmf/target/controller.hpp"
#include "nvmf/target/reservations/reservations.hpp"

namespace nvmeofd::target {

/// One subsystem's settings, namespaces and controllers, for any thread.
///
/// A lock guards them, but the data path does not take it: queues cache routes, and look them up again when
/// generation() changes. Settings are built outside the lock, swapped in, and never changed afterwards, so
/// the lock is not held for a pass over all namespaces.
class Subsystem {
public:
    enum class Admission {
        admitted,
        not_on_this_port,
        host_not_allowed,
        host_without_key,
        tls_required,
        tls_key_replaced,
        no_controller_id,
    };
    enum class Joining {
        joined,
        no_controller,
        wrong_host,
        other_security,
        not_enabled,
        bad_queue_id,
        queue_id_in_use,
    };

    /// Who asks to join a controller with an I/O queue.
    struct Joiner {
        const HostIdentity& host;
        PortId port;
        const std::optional<auth::Key>& tls_key;
    };

    struct Description {
        std::string serial;
        std::string model;
        uint16_t io_queues = 0;
    };

    /// `random` selects the first controller id, so that a restart does not repeat the ids that
    /// reconnecting hosts still hold.
    Subsystem(std::string nqn, uint16_t random, const std::vector<PollGroup*>& poll_groups);

    const std::string& nqn() const { return nqn_; }
    bool is_discovery() const { return nqn_ == spec::discovery_nqn; }
    const std::atomic<uint32_t>& generation() const { return generation_; }
    const std::vector<PollGroup*>& poll_groups() const { return poll_groups_; }
    Description description() const;

    /// Both end the controllers that are no longer allowed. Poll groups have to be refreshed afterwards.
    /// One caller at a time.
    void apply(const SubsystemSettings& settings, const std::shared_ptr<const PortTable>& ports);
    void set_ports(const std::shared_ptr<const PortTable>& ports);

    // Controllers

    /// Gives the controller its id, and says whether it has to authenticate.
    Admission admit(const std::shared_ptr<Controller>& controller);
    std::optional<auth::Credentials> credentials(const std::string& host) const;
    std::optional<auth::TlsCredentials> tls_credentials(const std::string& host) const;
    Rate host_rate(const std::string& host) const;
    void note_authentication(Controller& controller, const auth::Credentials& credentials);

    /// Disabling closes the I/O queues.
    void set_enabled(Controller& controller, bool enabled);

    /// Returns false, and changes nothing, if the controller already has I/O queues.
    bool limit_io_queues(Controller& controller, uint16_t count);

    Joining join(uint16_t controller_id, const Joiner& joiner, uint16_t queue_id, QueueAddress queue,
                 std::shared_ptr<Controller>& controller);
    void leave(Controller& controller, uint16_t queue_id, uint64_t address_id);
    std::optional<QueueAddress> io_queue(const Controller& controller, uint16_t queue_id) const;

    /// Both close the controller's queues. disconnect() is for the administrator; false if the id is unused.
    bool disconnect(uint16_t controller_id);
    void end(Controller& controller, const CloseReason& reason);
    std::vector<ControllerInfo> controllers() const;

    /// Adds what this lock guards of the controller. See resumption.cpp.
    void save(const Controller& controller, SavedController& saved) const;

    /// Admits a controller of an earlier process, with its I/O queues, if the settings still allow all that
    /// it has. Otherwise returns why not.
    std::optional<std::string> readmit(const std::shared_ptr<Controller>& controller,
                                       const SavedController& saved,
                                       const std::map<uint16_t, QueueAddress>& io_queues);

    // Namespaces

    std::shared_ptr<const Listing> listing(uint32_t nsid) const;
    std::optional<NamespaceView> view(const Controller& controller, uint32_t nsid) const;
    std::vector<NamespaceView> views(const Controller& controller) const;

    /// Whether the administrator has taken away the controller's right to write to the namespace channel's
    /// disk. A reservation does not count, nor does a controller that ended for another reason.
    bool has_withdrawn(const Controller& controller, const NamespaceChannel& ns) const;

    /// Like view(), but adds a writable namespace to used(), which a controller shutdown has to flush.
    std::optional<NamespaceView> use(Controller& controller, uint32_t nsid);
    std::vector<std::shared_ptr<const Listing>> used(const Controller& controller) const;

    /// Marks the removed namespaces in this NSID range as reported to the host. Returns whether any was not
    /// marked before. Some time later, drop_seen_tombstones() makes their replacements visible.
    bool mark_tombstones_seen(Controller& controller, uint32_t first, uint32_t last);
    bool has_seen_tombstones(const Controller& controller) const;
    void drop_seen_tombstones(Controller& controller);

    std::optional<NamespaceRecord> record(uint32_t nsid) const;

    /// Applies a saved record, and notifies the hosts. False if the namespace has been removed.
    bool publish(const Namespace& shared, NamespaceRecord record,
                 const std::vector<ReservationNotice>& notices);

    /// For a Reservation Report: one of the host's controllers, or spec::any_controller.
    uint16_t controller_of(const HostIdentity& host) const;

private:
    /// A namespace's reservations and write protection. It has its own lock, and successive layouts share it.
    class RecordCell;

    struct Entry {
        std::shared_ptr<const Listing> listing;
        std::shared_ptr<RecordCell> record;
    };

    /// The immutable settings from one call of apply() or set_ports().
    struct Layout {
        SubsystemSettings subsystem;  ///< without the namespaces
        std::shared_ptr<const PortTable> table;
        std::map<uint32_t, Entry> namespaces;
        std::map<std::string, Rate> host_rates;

        const Entry* find(uint32_t nsid) const;
        const PortSettings* port(PortId id) const;
        const auth::Credentials* credentials(const std::string& host) const;
        const auth::TlsCredentials* tls_credentials(const std::string& host) const;
        bool has_current_tls_key(const Controller& controller) const;
        bool lacks_tls(const Controller& controller) const;
        bool lacks_authentication(const Controller& controller) const;
        std::optional<CloseReason> refusal_for(const Controller& controller) const;
        std::optional<NamespaceView> view_of(const Controller& controller, const Tombstones& tombstones,
                                             const Entry& entry) const;
    };

    std::shared_ptr<const Layout> layout() const;
    Entry carry_over(const NamespaceSettings& settings, const Entry* old) const;
    void install(const std::shared_ptr<const Layout>& next);

    // These expect the lock to be held.
    std::optional<NamespaceView> view_locked(const Controller& controller, uint32_t nsid) const;
    void close_io_queues(Controller& controller, const CloseReason& reason);
    void end_locked(Controller& controller, const CloseReason& reason);

    const std::string nqn_;
    const std::vector<PollGroup*>& poll_groups_;        ///< the target's
    alignas(64) std::atomic<uint32_t> generation_ = 1;  // read by every command: away from the lock

    alignas(64) mutable std::mutex mutex_;
    std::shared_ptr<const Layout> layout_;
    std::map<uint16_t, std::shared_ptr<Controller>> controllers_;
    uint32_t id_rotation_;
    uint64_t endings_ = 0;                          ///< how many controllers have ended
    std::map<std::string, uint64_t> disconnected_;  ///< by host NQN: `endings_` after its last disconnect()
};

}  // namespace nvmeofd::target
