#include "ctl/connect_lines.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ctl/doctor/inventory.hpp"
#include "ctl/doctor/subprocess.hpp"
#include "ctl/table.hpp"

namespace nvmeofd::ctl {
namespace {

std::string key_files(const KeyUse& keys) {
    std::vector<std::string_view> files;
    if (keys.host_key) files.emplace_back("its key in /etc/nvme/hostkey");
    if (keys.controller_key) files.emplace_back("the controller's in /etc/nvme/ctrlkey");
    if (keys.tls) files.emplace_back("its TLS key in /etc/nvme/tlskey");
    return files.empty() ? "" : fmt::format(", with {}", fmt::join(files, " and "));
}

/// nvme-cli takes a key only as an argument, so the shell reads it from a file.
std::string key_options(const KeyUse& keys) {
    return fmt::format("{}{}{}", keys.host_key ? R"sh( --dhchap-secret="$(cat /etc/nvme/hostkey)")sh" : "",
                       keys.controller_key ? R"sh( --dhchap-ctrl-secret="$(cat /etc/nvme/ctrlkey)")sh" : "",
                       keys.tls ? R"sh( --tls --tls-key="$(cat /etc/nvme/tlskey)")sh" : "");
}

std::vector<std::string> connect_commands(const Json& exported, const KeyUse& keys) {
    std::vector<std::string> commands;
    for (const Json& listener : exported.at("listeners")) {
        const Endpoint endpoint = endpoint_of(listener);
        if (endpoint.is_tcp() && listener.at("tls") == (keys.tls ? "off" : "required")) continue;
        // RDMA has no TLS, so there a TLS key does not authenticate its host.
        if (!endpoint.is_tcp() && keys.tls && !keys.host_key &&
            exported.value("require_authentication", false))
            continue;
        const KeyUse used{keys.host_key, keys.controller_key, keys.tls && endpoint.is_tcp()};
        std::vector<std::string> addresses{endpoint.address};
        if (endpoint.is_wildcard())
            addresses = doctor::reachable_addresses(*doctor::local_machine(), endpoint);
        for (const std::string& address : addresses) {
            commands.push_back(
                fmt::format("nvme connect -t {} -a {} -s {} -n {} --ctrl-loss-tmo=-1 --reconnect-delay=1{}",
                            name_of(endpoint.transport), doctor::shell_word(address), endpoint.port,
                            doctor::shell_word(cell(exported, "subsystem")), key_options(used)));
        }
    }
    return commands;
}

}  // namespace

std::vector<ConnectLines> connect_lines(const Json& exported, const std::vector<std::string>& named) {
    std::map<KeyUse, std::vector<std::string>> hosts;
    for (const Json& entry : exported.value("authentication", Json::array())) {
        const std::string host = entry.at("host");
        const KeyUse keys{entry.at("authentication") != "none", entry.at("authentication") == "mutual",
                          entry.value("tls", false)};
        if (named.empty() || std::ranges::find(named, host) != named.end()) hosts[keys].push_back(host);
    }
    if (hosts.empty() || (named.empty() && exported.at("allow_any_host") == true))
        hosts[{}] = {"any other host"};

    std::vector<ConnectLines> all;
    for (const auto& [keys, group] : hosts) {
        const std::string who = hosts.size() == 1 ? "the host" : fmt::to_string(fmt::join(group, ", "));
        all.push_back({fmt::format("On {}{}, run:", who, key_files(keys)), connect_commands(exported, keys)});
    }
    return all;
}

std::vector<std::string> commands_in(const std::vector<ConnectLines>& connect) {
    std::vector<std::string> all;
    for (const ConnectLines& lines : connect)
        all.insert(all.end(), lines.commands.begin(), lines.commands.end());
    return all;
}

void print_connect_lines(const Context& context, const std::vector<ConnectLines>& connect) {
    for (const ConnectLines& lines : connect) {
        context.say(lines.heading);
        if (lines.commands.empty())
            context.say(
                R"(  nothing yet: no listener has both an address that it can reach and a "tls" that fits its keys)");
        for (const std::string& command : lines.commands) context.say("  " + command);
    }
}

std::string key_advice(const KeyUse& keys) {
    return fmt::format("On the host{}, add to `nvme connect`:{}", key_files(keys), key_options(keys));
}

std::string tcp_export_command(const Json& exported) {
    const std::vector<std::string> addresses =
        doctor::reachable_addresses(*doctor::local_machine(), {"0.0.0.0", default_port, Transport::tcp});
    return fmt::format("nvmeofctl export {} --listen tcp://{}", doctor::shell_word(cell(exported, "path")),
                       addresses.size() == 1 ? addresses.front() : "ADDRESS");
}

}  // namespace nvmeofd::ctl
