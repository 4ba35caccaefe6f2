#pragma once

#include "config/volume_name.hpp"
#include "daemon/control/editor.hpp"

namespace nvmeofd::control {

struct ServeRequest {
    config::VolumeName volume;
    std::string subsystem;
    std::string disk;  ///< its name in the pool
    config::Uuid uuid{};
    std::optional<uint32_t> block_size;
};

struct AttachRequest {
    std::string subsystem;
    config::Host host;
    bool read_only = false;

    /// The hosts that the service has seen. A request from its earlier process may have added another since.
    std::vector<std::string> known_hosts;
    bool dry_run = false;
};

/// The daemon's part in the commands on volumes. The volume service makes the disks, and asks for these
/// edits. Run each that returns an EditResult through the ChangeQueue.
class VolumeExports {
public:
    VolumeExports(Exports& exports, Editor& editor, Backups& backups)
        : exports_(exports), editor_(editor), backups_(backups) {}

    /// Gives the volume its subsystem, without hosts, and a listener, unless it has them.
    Async<EditResult> serve(const ServeRequest& request);

    /// Returns once hosts would find the disk online with at least `size` bytes. Throws after answer_timeout.
    Async<> await_online(const std::string& subsystem, uint64_t size);

    /// Refuses while it lists a host, or is disabled.
    Async<EditResult> unserve(const std::string& subsystem, bool dry_run);

    /// Drops the identity, the reservations and the denials of a volume that is not served, and never will
    /// be.
    Async<EditResult> forget(const std::string& subsystem);

    Async<EditResult> attach(const AttachRequest& request);

    /// Without a `host`, it detaches all.
    Async<EditResult> detach(const std::string& subsystem, const std::optional<std::string>& host,
                             bool dry_run);

    /// Call it after a detach has drained. Throws `in_flight` while an earlier daemon may still be writing.
    Async<> await_sole_use(const std::string& subsystem);

private:
    Edit new_edit(const std::string& subsystem, bool dry_run) const;

    /// Throws if the subsystem exists and is not a volume's.
    const config::Subsystem* find(const std::string& subsystem) const;

    Exports& exports_;
    Editor& editor_;
    Backups& backups_;
};

}  // namespace nvmeofd::control
