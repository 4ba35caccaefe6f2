// From a command line to a request of docs/control-protocol.md.

#include <fstream>

#include "config/model.hpp"
#include "core/text.hpp"
#include "daemon/ctl/commands.hpp"
#include "rdma/address.hpp"

namespace nvmeofd::ctl {
namespace {

namespace fs = std::filesystem;

/// The last component stays as it is, as a link such as /dev/vg0/db is the stable name.
std::string absolute_path(const fs::path& path) {
    if (path.empty()) throw Refusal("usage", "the path is empty");
    if (path.is_absolute() && path == path.lexically_normal()) return path;
    return fs::weakly_canonical(fs::absolute(path).parent_path()) / path.filename();
}

/// An NQN need not have the specification's form, so a bare word is a path only if it exists.
bool is_path(const std::string& operand) {
    std::error_code ignored;
    return !operand.starts_with("nqn.") &&
           (operand.find('/') != std::string::npos || fs::exists(operand, ignored));
}

void name_subsystem(const Invocation& call, Json& request) {
    if (is_path(call.target)) {
        request["path"] = absolute_path(call.target);
    } else {
        request["subsystem"] = call.target;
    }
}

void name_namespace(const Invocation& call, Json& request) {
    if (call.nsid) {
        request["subsystem"] = call.target;
        request["nsid"] = *call.nsid;
    } else if (call.target.starts_with("nqn.")) {
        throw Refusal("usage", "give the namespace's NSID after the NQN, or give the disk's path instead");
    } else {
        request["path"] = absolute_path(call.target);
    }
}

/// Keys come from files, as everyone on the machine can read a command line.
std::string read_key(const std::string& file) {
    constexpr int longer_than_any_key = 256;
    std::ifstream stream(file == "-" ? "/dev/stdin" : file);
    if (!stream) throw_errno("cannot read " + quote(file));
    std::string key;
    stream.width(longer_than_any_key);
    if (!(stream >> key)) throw Error(quote(file) + " holds no key; make one with `nvme gen-dhchap-key`");
    return key;
}

Json listener_for(const std::string& text) {
    try {
        const rdma::Address address = rdma::Address::parse(text, config::default_port);
        return {{"address", address.host()}, {"port", address.port()}};
    } catch (const Error& error) {
        throw Refusal("usage", fmt::format("--listen: {}", error.what()));
    }
}

void describe_export(const Invocation& call, Json& request) {
    request["path"] = absolute_path(call.target);
    if (call.nsid) request["nsid"] = *call.nsid;
    if (call.size) request["size"] = *call.size;
    if (call.block_size) request["block_size"] = *call.block_size;
    if (call.read_only) request["read_only"] = true;
    if (call.any_host) request["allow_any_host"] = true;
    if (!call.hosts.empty()) request["hosts"] = call.hosts;
    for (const std::string& text : call.listen) request["listen"].push_back(listener_for(text));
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
    if (call.key_file) request["dhchap_key"] = read_key(*call.key_file);
    if (call.controller_key_file) request["dhchap_ctrl_key"] = read_key(*call.controller_key_file);

    if (command == "export") {
        describe_export(call, request);
    } else if (command == "allow" || command == "deny") {
        name_subsystem(call, request);
        if (call.any_host) request["any_host"] = true;
    } else if (command == "drain" || command == "undrain") {
        request["listener"] = call.target;
    } else if (command == "unexport" || command == "disable" || command == "enable" || command == "adopt") {
        name_namespace(call, request);
        if (command == "adopt") request["identity"] = call.new_identity ? "new" : "keep";
    }
    return request;
}

}  // namespace nvmeofd::ctl
