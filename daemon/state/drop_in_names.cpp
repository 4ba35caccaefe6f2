#include "daemon/state/drop_in_names.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "daemon/state/durable_file.hpp"

namespace nvmeofd::state {

/// The last part of the NQN, shortened and made safe for a file name, and a digest of all of it.
std::string subsystem_drop_in(std::string_view nqn) {
    constexpr size_t longest = 40;
    std::string label(nqn.substr(nqn.rfind(':') + 1).substr(0, longest));
    std::ranges::replace_if(
        label, [](unsigned char letter) { return !std::isalnum(letter) && letter != '-'; }, '_');
    return fmt::format("nvmeofctl-{}-{}.json", label, short_digest(nqn));
}

}  // namespace nvmeofd::state
