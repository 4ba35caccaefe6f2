#pragma once

#include "daemon/control/exporter.hpp"
#include "daemon/control/maintenance.hpp"
#include "daemon/control/observer.hpp"
#include "daemon/control/setter.hpp"
#include "daemon/control/volume_exports.hpp"
#include "daemon/control/write_pauses.hpp"

namespace nvmeofd::control {

/// The objects of the control plane. They all belong to the control thread.
struct Service {
    Service(const disks::Services& services, DataPlane& data_plane, Locations locations)
        : started(services.loop.now()),
          exports(services, data_plane),
          reloader(exports, changes, std::move(locations)),
          backups(exports, changes, reloader),
          editor(exports, reloader, backups),
          exporter(exports, changes, editor),
          setter(exports, editor),
          maintenance(exports, reloader),
          volumes(exports, editor, backups),
          pauses(exports),
          observer(services.loop, data_plane) {}

    const Time started;
    ChangeQueue changes;
    Exports exports;
    Reloader reloader;
    Backups backups;
    Editor editor;
    Exporter exporter;
    Setter setter;
    Maintenance maintenance;
    VolumeExports volumes;
    WritePauses pauses;
    Observer observer;
};

}  // namespace nvmeofd::control
