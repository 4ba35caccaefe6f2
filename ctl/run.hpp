#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace nvmeofd::ctl {

enum ExitStatus : int {
    exit_ok = 0,
    exit_failed = 1,  ///< refused, unhealthy, or a check found an error
    exit_usage = 2,
    exit_unreachable = 3,
    exit_in_use = 4,  ///< connected hosts would lose something; --force overrides
};

struct Console {
    std::ostream& out;
    std::ostream& err;
    bool is_terminal = false;
};

/// All of nvmeofctl. `arguments` leaves out the program's name.
int run(const std::vector<std::string>& arguments, const Console& console);

}  // namespace nvmeofd::ctl
