// From a command line to a request of docs/control-protocol.md.

#include "config/keys.hpp"
#include "config/node.hpp"
#include "config/spelling.hpp"
#include "config/values.hpp"
#include "core/address.hpp"
#include "core/storage/nvme/binding.hpp"
#include "core/text.hpp"
#include "ctl/commands.hpp"

namespace nvmeofd::ctl {
namespace {

namespace fs = std::filesystem;

/// The last component stays as it is, as a link such as /dev/vg0/db is the stable name.
std::string absolute_path(const fs::path& path) {
    if (path.empty()) throw Refusal("usage", "the path is empty");
    if (path.is_absolute() && path == path.lexically_normal()) return path;
    return fs::weakly_canonical(fs::absolute(path).parent_path()) / path.filename();
}

/// An SSD that has been taken from the kernel goes by its PCI address, or by a path that it had.
std::string disk_name(const std::string& operand) {
    std::error_code ignored;
    if (fs::exists(operand, ignored)) return absolute_path(operand);
    if (const std::optional<config::Ssd> ssd = config::ssd_named(operand)) return ssd->text();
    const std::string path = absolute_path(operand);
    const auto taken = storage::nvme::taken_namespace_named(path);
    return taken ? config::Ssd{taken->address, taken->nsid}.text() : path;
}

/// An NQN need not have the specification's form, so a bare word is a path only if it exists.
bool is_path(const std::string& operand) {
    std::error_code ignored;
    return !operand.starts_with("nqn.") && (operand.find('/') != std::string::npos ||
                                            fs::exists(operand, ignored) || config::ssd_named(operand));
}

void name_namespace(const Invocation& call, Json& request) {
    if (call.nsid) {
        request["subsystem"] = call.target;
        request["nsid"] = *call.nsid;
    } else if (call.target.starts_with("nqn.")) {
        throw Refusal("usage", "give the namespace's NSID after the NQN, or give the disk's path instead");
    } else {
        request["path"] = disk_name(call.target);
    }
}

/// Turns an Error from `read` into a Refusal of that `kind` which names the option.
template <class Read>
auto for_option(std::string_view option, const char* kind, const Read& read) {
    try {
        return read();
    } catch (const Error& error) {
        throw Refusal(kind, fmt::format("{}: {}", option, error.what()));
    }
}

/// Keys come from files, as everyone on the machine can read a command line.
std::string read_key(std::string_view option, const std::string& file,
                     const auth::KeyFormat& format = auth::dhchap_format) {
    const std::string path = file == "-" ? "/dev/stdin" : file;
    return for_option(option, "failed", [&] { return config::read_key_file(path, format).reveal(); });
}

/// The daemon would refuse it too, but cannot name the option.
void check_new_nqn(std::string_view option, const std::string& nqn) {
    for_option(option, "invalid_config", [&] { config::check_nqn(nqn); });
}

Json listener_for(std::string_view text) {
    return for_option("--listen", "usage", [&] {
        const Transport transport = take_scheme(text);
        const Address address = Address::parse(text, default_port);
        Json listener{{"address", address.host()}, {"port", address.port()}};
        // Left out for RDMA, as a daemon that has not been restarted since an upgrade may not know it.
        if (transport != Transport::rdma) listener["transport"] = name_of(transport);
        return listener;
    });
}

void describe_export(const Invocation& call, Json& request) {
    for (const std::string& host : call.hosts) check_new_nqn("--host", host);
    if (call.subsystem) check_new_nqn("--subsystem", *call.subsystem);
    if (const uint32_t block = call.block_size.value_or(512); call.size && *call.size < block) {
        throw Refusal(*call.size ? "invalid_config" : "usage",
                      fmt::format("--size: {} bytes are less than one block of {}; give a unit, as in 10GiB",
                                  *call.size, block));
    }
    request["path"] = disk_name(call.target);
    if (call.nsid) request["nsid"] = *call.nsid;
    if (call.size) request["size"] = *call.size;
    if (call.block_size) request["block_size"] = *call.block_size;
    if (call.read_only) request["read_only"] = true;
    if (call.any_host) request["allow_any_host"] = true;
    if (call.only_hosts) request["only_hosts"] = true;
    if (!call.hosts.empty()) request["hosts"] = call.hosts;
    for (const std::string& text : call.listen) request["listen"].push_back(listener_for(text));
}

void name_subsystem(const std::string& operand, Json& request) {
    const bool by_path = is_path(operand);
    request[by_path ? "path" : "subsystem"] = by_path ? disk_name(operand) : operand;
}

Json setting_for(const std::string& word) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos || equals == 0)
        throw Refusal("usage", "expected KEY=VALUE, and not " + quote(word));
    const std::string key = word.substr(0, equals);
    std::string value = word.substr(equals + 1);
    // An unset variable in a script must not take a key or a mask away.
    if (value.empty())
        throw Refusal("usage", fmt::format("{0} has no value; to give it its default, use --clear {0}", key));
    if (config::folded(key).ends_with("_key") && value.starts_with('@'))
        value = read_key(key, value.substr(1),
                         config::folded(key) == "tls_key" ? auth::tls_format : auth::dhchap_format);
    return {{"key", key}, {"value", value}};
}

void describe_volume_request(const Invocation& call, Json& request) {
    request["command"] = call.command + '_' + call.action;
    if (call.size && *call.size < MiB)
        throw Refusal(
            "usage", fmt::format("{} bytes are less than the smallest volume, 1MiB; give a unit, as in 10GiB",
                                 *call.size));
    if (call.action == "list") {
        if (!call.target.empty())
            request[call.target.find('/') == std::string::npos ? "pool" : "volume"] = call.target;
    } else if (!call.operands.empty()) {
        request["snapshots"] = call.operands;
    } else {
        request[call.command] = call.target;
    }
    if (call.size) request["size"] = *call.size;
    if (call.source) request["from"] = *call.source;
    if (call.block_size) request["block_size"] = *call.block_size;
    if (call.read_only) request["read_only"] = true;
    if (call.shared) request["shared"] = true;
    if (call.all) request["all"] = true;
}

/// A name may hold "=", so its kind says how many words it has.
void describe_settings(Invocation call, Json& request) {
    std::span<const std::string> words = call.operands;
    const auto take = [&](const char* what) {
        if (words.empty() || words.front().empty())
            throw Refusal("usage", fmt::format("{} is required", what));
        return std::exchange(words, words.subspan(1)).front();
    };
    request["kind"] = call.kind;
    if (call.kind == "listener") {
        request["listener"] = take("LISTENER");
    } else if (call.kind == "disk") {
        call.target = take("DISK");
        if (!words.empty() && config::whole_number(words.front()))
            call.nsid = std::min<uint64_t>(*config::whole_number(take("NSID")), UINT32_MAX);
        name_namespace(call, request);
    } else {
        name_subsystem(take("SUBSYSTEM"), request);
        if (call.kind == "host") request["host"] = take("HOST");
    }
    for (const std::string& word : words) request["settings"].push_back(setting_for(word));
    for (const std::string& key : call.cleared)
        request["settings"].push_back({{"key", key}, {"value", nullptr}});
    if (!request.contains("settings")) throw Refusal("usage", "give KEY=VALUE or --clear KEY after the name");
}

}  // namespace

Json request_for(const Invocation& call) {
    const std::string& command = call.command;
    Json request{{"command", command}};
    if (call.subsystem) request["subsystem"] = *call.subsystem;
    if (call.host) request["host"] = *call.host;
    if (call.controller_id) request["controller_id"] = *call.controller_id;
    if (call.dry_run) request["dry_run"] = true;
    if (call.force) request["force"] = true;
    if (call.secrets) request["secrets"] = true;
    if (call.key_file) request["dhchap_key"] = read_key("--dhchap-key-file", *call.key_file);
    if (call.controller_key_file)
        request["dhchap_ctrl_key"] = read_key("--dhchap-ctrl-key-file", *call.controller_key_file);
    if (call.tls_key_file)
        request["tls_key"] = read_key("--tls-key-file", *call.tls_key_file, auth::tls_format);
    if (call.tls_derivation) request["tls_derivation"] = config::keyword(*call.tls_derivation);

    if (command == "pool" || command == "volume" || command == "snapshot") {
        describe_volume_request(call, request);
    } else if (call.all) {
        if (command == "deny") check_new_nqn("HOST", *call.host);
        request["all"] = true;
    } else if (command == "export") {
        describe_export(call, request);
    } else if (command == "set") {
        describe_settings(call, request);
    } else if (command == "restore") {
        request["file"] = fs::canonical(call.target);
    } else if (command == "allow" || command == "deny") {
        if (command == "allow" && call.host) check_new_nqn("HOST", *call.host);
        name_subsystem(call.target, request);
        if (call.any_host) request["any_host"] = true;
    } else if (command == "drain" || command == "undrain" || command == "unlisten") {
        request["listener"] = call.target;
    } else if (command == "unexport" || command == "disable" || command == "enable" || command == "adopt") {
        name_namespace(call, request);
        if (command == "adopt") request["identity"] = call.new_identity ? "new" : "keep";
    }
    return request;
}

}  // namespace nvmeofd::ctl
