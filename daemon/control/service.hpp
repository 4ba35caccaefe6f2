#pragma once

#include "daemon/control/editor.hpp"
#include "daemon/control/maintenance.hpp"
#include "daemon/control/observer.hpp"

namespace nvmeofd::control {

/// Everything that the control thread decides, put together.
struct Service {
    Service(const disks::Services& services, DataPlane& data_plane, Locations locations)
        : started(services.loop.now()),
          errands(services.loop, services.workers),
          exports(services, data_plane),
          reloader(exports, errands, std::move(locations)),
          editor(exports, errands, reloader),
          maintenance(exports, errands, reloader),
          observer(services.loop, data_plane) {}

    const Time started;
    Errands errands;
    Exports exports;
    Reloader reloader;
    Editor editor;
    Maintenance maintenance;
    Observer observer;
};

inline double seconds(Duration duration) {
    return std::chrono::duration<double>(duration).count();
}

}  // namespace nvmeofd::control
