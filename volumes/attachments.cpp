// The daemon's configuration says which hosts are attached, and the record on what terms.

#include "config/values.hpp"
#include "volumes/provisioner.hpp"

namespace nvmeofd::volumes {
namespace {

constexpr size_t most_attached_hosts = 256;

std::string hosts_of(const VolumeName& name) {
    return "the hosts of " + name.text();
}

void check_may_attach(const AttachRequest& request, const Record& record, const Json& attached) {
    const std::string volume = request.name.text();
    for (const Json& host : attached) {
        if (host.at("nqn") != request.host.nqn) continue;
        if (host.at("read_only") == request.read_only && record.terms_of(request.host.nqn) == request.terms)
            return;
        throw Refusal(Refusal::Kind::exists,
                      fmt::format("{} is attached to {} on other terms; detach it first", volume,
                                  quote(request.host.nqn)));
    }
    for (const Json& host : attached) {
        const std::string nqn = host.at("nqn");
        if (request.terms.shared && record.terms_of(nqn).shared) continue;
        throw Refusal(Refusal::Kind::in_use,
                      fmt::format("{} is attached to {}; detach it first, or attach each host as shared",
                                  volume, quote(nqn)));
    }
    if (attached.size() >= most_attached_hosts)
        throw Refusal(Refusal::Kind::out_of_range,
                      fmt::format("{} has {} hosts, which is the limit", volume, attached.size()));
}

Json keys_of(const config::Host& host) {
    const auto reveal = [](const std::optional<config::KeySource>& key) {
        return key ? Json(std::get<auth::Key>(*key).reveal()) : Json();
    };
    return {{"dhchap_key", reveal(host.dhchap_key)},
            {"dhchap_ctrl_key", reveal(host.dhchap_ctrl_key)},
            {"tls_key", reveal(host.tls_key)},
            {"tls_derivation", host.tls_derivation ? Json(config::keyword(*host.tls_derivation)) : Json()}};
}

}  // namespace

bool Provisioner::attach(const AttachRequest& request) {
    pools_.require(request.name.pool);
    const auto claim = claims_.claim({hosts_of(request.name)});
    const Record record = require_ready(request.name);
    const Json attached = daemon_.served(std::vector{record})
                              .value(record.subsystem, Json::object())
                              .value("hosts", Json::array());
    check_may_attach(request, record, attached);

    // The terms first, so that no host is ever attached without them.
    const auto note_terms = [&](Record& stored) {
        if (stored.disk != record.disk) return;
        std::erase_if(stored.terms, [&](const auto& entry) {
            return std::ranges::none_of(attached,
                                        [&](const Json& host) { return host.at("nqn") == entry.first; });
        });
        stored.terms[request.host.nqn] = request.terms;
    };
    if (!request.dry_run) catalog_.update(request.name, note_terms);
    Json arguments = keys_of(request.host);
    arguments.update(
        {{"subsystem", record.subsystem},
         {"host", request.host.nqn},
         {"read_only", request.read_only},
         {"known_hosts", rpc::list_of(attached, [](const Json& host) { return host.at("nqn"); })},
         {"dry_run", request.dry_run}});
    return daemon_.ask("attach_volume", std::move(arguments)).at("changed");
}

bool Provisioner::detach(const VolumeName& name, const std::optional<std::string>& host, bool dry_run) {
    pools_.require(name.pool);
    const auto claim = claims_.claim({hosts_of(name)});
    // A fence must work even if the record is lost.
    std::optional<std::string> subsystem = daemon_.subsystem_of(name);
    if (!subsystem) subsystem = require_ready(name).subsystem;
    return daemon_
        .ask("detach_volume", {{"subsystem", *subsystem}, {"host", rpc::or_null(host)}, {"dry_run", dry_run}})
        .at("changed");
}

}  // namespace nvmeofd::volumes
