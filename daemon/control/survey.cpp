#include "daemon/control/survey.hpp"

#include "core/error.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::control {
namespace {

struct Sighting {
    std::string place;
    std::optional<storage::Fingerprint> fingerprint;
};

struct SurveyInProgress {
    Survey survey;
    size_t outstanding = 0;
    std::function<void(const Survey&)> done;

    void finish() {
        if (done) std::exchange(done, nullptr)(survey);
    }
};

Sighting look_at(disks::Backends& backends, const state::NamespaceId& id, const config::Namespace& wanted,
                 bool identify) {
    Sighting sighting{disks::place_of(state::location_of(wanted))};
    try {
        if (identify) sighting.fingerprint = backends.peek(id, wanted).fingerprint;
    } catch (const Error&) {
        // Then it is not known to be the same disk, and its volume will say why.
        sighting.fingerprint.reset();
    }
    return sighting;
}

}  // namespace

void survey_disks(const Exports& exports, const config::Config& next,
                  std::function<void(const Survey&)> done) {
    const disks::Services& services = exports.services();
    const auto progress = std::make_shared<SurveyInProgress>();
    progress->done = std::move(done);
    for (const config::Subsystem& subsystem : next.subsystems) {
        for (const config::Namespace& wanted : subsystem.namespaces) {
            const state::NamespaceId id{subsystem.nqn, wanted.nsid};
            const disks::Volume* volume = exports.disks().find(id);
            if (!state::keeps_data(wanted.type)) continue;
            if (volume && state::location_of(volume->wanted()) == state::location_of(wanted)) continue;

            ++progress->outstanding;
            const auto look = [&backends = services.backends, id, wanted,
                               identify = volume && volume->listed()] {
                return look_at(backends, id, wanted, identify);
            };
            disks::in_background(services.workers, services.loop, look, [progress, id](auto result) {
                const Sighting sighting = result.take();
                if (!sighting.place.empty()) progress->survey.places[id] = sighting.place;
                if (sighting.fingerprint) progress->survey.fingerprints[id] = *sighting.fingerprint;
                if (--progress->outstanding == 0) progress->finish();
            });
        }
    }
    if (!progress->outstanding) return progress->finish();
    services.loop.after(disks::disk_patience, [progress] { progress->finish(); });
}

}  // namespace nvmeofd::control
