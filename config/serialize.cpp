#include "config/serialize.hpp"

#include "config/fields.hpp"

namespace nvmeofd::config {

std::string serialize(const Config& config, Secrets secrets) {
    // A file has all gateways' listeners in one list, and no default names.
    Config file = config;
    file.listeners.insert(file.listeners.end(), config.peer_listeners.begin(), config.peer_listeners.end());
    for (Listener& listener : file.listeners) {
        if (listener.name == listener.endpoint.text()) listener.name.clear();
    }
    Output out{{"version", format_version}};
    out.update(config_table.write(file, secrets));
    try {
        return out.dump(2) + '\n';
    } catch (const nlohmann::json::type_error&) {
        throw Error("a name or path is not UTF-8, which a configuration file cannot hold");
    }
}

}  // namespace nvmeofd::config
