#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "nvmf/spec/fabrics.hpp"

namespace nvmeofd::target {

/// Some initiators give every machine the same host id, so the NQN counts too.
struct HostIdentity {
    std::string nqn;
    spec::HostId id{};

    bool operator==(const HostIdentity&) const = default;
};

struct Registrant {
    HostIdentity host;
    uint64_t key = 0;
    bool holder = false;  ///< under an All Registrants reservation, every registrant is

    bool operator==(const Registrant&) const = default;
};

struct Reservations {
    uint32_t generation = 0;
    uint8_t type = 0;      ///< an nvme_resv_rtype, or 0 while nothing is reserved
    bool persist = false;  ///< the PTPL state that hosts see; we keep the record either way
    std::vector<Registrant> registrants;

    bool operator==(const Reservations&) const = default;
};

/// What hosts can change about a namespace, and which must outlive the daemon.
struct NamespaceRecord {
    Reservations reservations;
    bool write_protected = false;

    bool operator==(const NamespaceRecord&) const = default;
};

/// Validates a stored record: whether some sequence of commands could have produced `reservations`.
bool is_consistent(const Reservations& reservations);

class RecordStore {
public:
    virtual ~RecordStore() = default;

    /// Returns once the record is on stable media, or throws Error and leaves the old one whole. If it
    /// cannot tell which of the two is stored, is_current() is false by the time that it throws.
    /// Called on a worker, one at a time, and only while the namespace's disk is held open.
    virtual void save(const NamespaceRecord& record) = 0;

    /// False once the stored record may differ from the one in force, as when another machine has
    /// changed it. Called on a poller, while the disk is open.
    virtual bool is_current() const { return true; }
};

}  // namespace nvmeofd::target
