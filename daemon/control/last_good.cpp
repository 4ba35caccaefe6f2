#include "daemon/control/last_good.hpp"

namespace nvmeofd::control {

void LastGood::update() {
    if (writing_ || (idle() && !failed_)) return;
    tried_ = exports_.commits();
    const state::Directory* const directory = exports_.store().directory();
    if (!directory) return;
    writing_ = true;
    const Configuration& in_force = exports_.configuration();
    const auto write = [directory, files = in_force.files, key_files = in_force.key_files()] {
        backup::save_last_good(*directory, backup::SavedConfiguration::of(files.sources(), key_files));
        return true;
    };
    disks::in_background(
        exports_.services().workers, exports_.loop(), write, [this](disks::Result<bool> written) {
            writing_ = false;
            try {
                failed_ = !written.take();
            } catch (const std::exception& error) {
                if (!std::exchange(failed_, true))
                    log::warning("the copy for --last-good is out of date: {}", error.what());
            }
        });
}

}  // namespace nvmeofd::control
