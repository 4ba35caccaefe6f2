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

/// The daemon's part in the commands on volumes. The volume service makes the disks, and asks for these
/// edits. Run each that returns an EditResult through the ChangeQueue.
class VolumeExports {
public:
    VolumeExports(Exports& exports, Editor& editor, Backups& backups)
        : exports_(exports), editor_(editor), backups_(backups) {}

    /// Gives the volume its subsystem, without hosts, unless it has it.
    Async<EditResult> serve(const ServeRequest& request);

    /// Returns once hosts would find the disk online with at least `size` bytes. Throws after answer_timeout.
    Async<> await_online(const std::string& subsystem, uint64_t size);

    /// Refuses while it lists a host. The daemon then forgets the identity and the reservations.
    Async<EditResult> unserve(const std::string& subsystem, ChangeOptions options);

    Async<EditResult> attach(const std::string& subsystem, const config::Host& host, bool read_only,
                             ChangeOptions options);

    /// Without a `host`, it detaches all.
    Async<EditResult> detach(const std::string& subsystem, const std::optional<std::string>& host,
                             ChangeOptions options);

private:
    /// Throws if the subsystem exists and is not a volume's.
    const config::Subsystem* find(const std::string& subsystem) const;

    Exports& exports_;
    Editor& editor_;
    Backups& backups_;
};

}  // namespace nvmeofd::control
