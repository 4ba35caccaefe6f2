#include "daemon/control/paths.hpp"

namespace nvmeofd::control {

std::map<std::pair<std::string, std::string>, size_t> count_paths(const Exports& exports) {
    std::set<std::tuple<std::string, std::string, target::PortId, std::string>> paths;
    for (const target::ControllerInfo& controller : exports.data_plane().controllers(std::nullopt)) {
        const std::string address = controller.peer.substr(0, controller.peer.rfind(':'));
        if (controller.io_queues)
            paths.emplace(controller.subsystem, controller.host.nqn, controller.port, address);
    }
    std::map<std::pair<std::string, std::string>, size_t> counts;
    for (const auto& [subsystem, host, port, address] : paths) ++counts[{subsystem, host}];
    return counts;
}

}  // namespace nvmeofd::control
