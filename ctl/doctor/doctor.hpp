#pragma once

#include "config/load.hpp"
#include "ctl/doctor/machine.hpp"

/// Looks for what keeps a machine from serving its configuration, or from serving it well.
namespace nvmeofd::doctor {

/// An error keeps something from being served or endangers data. A warning costs speed or resilience.
enum class Level { ok, note, warning, error };

std::string_view to_string(Level level);

struct Finding {
    Level level;
    std::string check;  ///< a fixed word, for scripts
    std::string message;
    std::string remedy;  ///< empty only where the level is ok
};

/// The status of a running daemon. It has the disks open exclusively, so the checks cannot open them.
struct Daemon {
    struct Disk {
        std::string path;
        std::string state;
        std::string problem;
    };

    int pid = 0;
    std::vector<unsigned> poller_cpus;
    std::vector<Disk> disks;
};

std::vector<Finding> run_checks(const Machine& machine, const config::Loaded& loaded,
                                const std::optional<Daemon>& daemon);

}  // namespace nvmeofd::doctor
