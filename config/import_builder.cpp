#include "config/import_builder.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "config/cross_check.hpp"
#include "config/serialize.hpp"
#include "config/spelling.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {

Node unless_blank(const Node& node) {
    const bool blank =
        node.is(Json::Kind::null) || (node.is(Json::Kind::string) && trimmed(node.raw()).empty());
    return blank ? node.absent() : node;
}

bool read_flag(const Node& node) {
    if (node.raw() == "0" || node.raw() == "1") return node.raw() == "1";
    return node.boolean().value_or(false);
}

void serve_on(Subsystem& subsystem, const Listener& listener) {
    if (!subsystem.listeners) subsystem.listeners.emplace();
    if (!contains(*subsystem.listeners, listener.name)) subsystem.listeners->push_back(listener.name);
}

void ImportBuilder::leave_out(const Node& node, std::string what) {
    // Not add_problem(), which truncates: this list must be complete.
    result_.left_out.push_back({node.origin(), std::move(what)});
}

void ImportBuilder::leave_out_others(const Node& object, const std::vector<std::string_view>& used) {
    std::set<std::string_view> seen;
    std::vector<std::string_view> others;
    for (const Node& member : unless_blank(object).members()) {
        if (!seen.insert(member.key()).second) member.fail("repeated key; give it once");
        if (!contains(used, member.key())) others.push_back(shown_name(member.key()));
    }
    if (!others.empty()) leave_out(object, fmt::format("no such settings here: {}", fmt::join(others, ", ")));
}

std::optional<Endpoint> ImportBuilder::endpoint(const Node& address) {
    if (!address.is_object()) return std::nullopt;
    const std::string transport = unless_blank(address["trtype"]).text(32).value_or("");
    const bool is_tcp = folded(transport) == "tcp";
    if (!is_tcp && folded(transport) != "rdma") {
        leave_out(address,
                  fmt::format("its transport is {}, and only RDMA and TCP are served", quote(transport)));
        return std::nullopt;
    }
    if (folded(address["adrfam"].raw()) == "ib" || !unless_blank(address["traddr"])) {
        leave_out(address, "it has no IP address");
        return std::nullopt;
    }
    const auto host = address["traddr"].parsed(parse_address);
    if (!host) return std::nullopt;
    const auto port = unless_blank(address["trsvcid"]).integer(1, UINT16_MAX);
    return Endpoint{*host, static_cast<uint16_t>(port.value_or(default_port)),
                    is_tcp ? Transport::tcp : Transport::rdma};
}

Listener& ImportBuilder::listener(const Endpoint& endpoint, const Origin& origin) {
    if (Listener* const known = find_by(config().listeners, &Listener::endpoint, endpoint)) return *known;
    Listener& added = config().listeners.emplace_back(Listener{endpoint.text(), endpoint, {}, origin});
    if (endpoint.is_tcp()) {
        // An import opens only the ports that were open, and a later export does not use them unasked.
        added.discovery_port = 0;
        added.subsystems.emplace();
    }
    return added;
}

void ImportBuilder::add_referral(const Node& address) {
    const auto referral = endpoint(address);
    if (!referral || contains(config().referrals, *referral)) return;
    if (referral->is_wildcard()) return leave_out(address, "no host can follow a referral to a wildcard");
    config().referrals.push_back(*referral);
}

std::optional<DiskInfo> ImportBuilder::set_path(Namespace& space, const std::string& path) const {
    space.path = path;
    const auto disk = path.empty() ? std::nullopt : options_.inspect(path);
    const bool device_path = path.starts_with("/dev/") && !path.starts_with("/dev/shm/");
    space.type = disk ? disk->type : (device_path ? NamespaceType::block : NamespaceType::file);
    return disk;
}

Imported ImportBuilder::finish() && {
    for (Subsystem& subsystem : config().subsystems) {
        if (!subsystem.listeners) {
            subsystem.listeners.emplace();
            result_.left_out.push_back(
                {subsystem.origin,
                 fmt::format(R"({} was on no RDMA or TCP listener, so its "listeners" is empty)",
                             quote(subsystem.nqn))});
        } else if (subsystem.listeners->size() == config().listeners.size() &&
                   std::ranges::none_of(config().listeners, &Endpoint::is_tcp, &Listener::endpoint)) {
            subsystem.listeners.reset();
        }
    }
    cross_check(result_);

    // Parse the result, so that an import never produces a file that the daemon refuses.
    if (result_.ok()) result_.errors = parse({"the result", serialize(config(), Secrets::reveal)}).errors;
    return std::move(result_);
}

}  // namespace nvmeofd::config
