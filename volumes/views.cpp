#include "volumes/views.hpp"

namespace nvmeofd::volumes {
namespace {

Json unless_remote(const Json& text, const Caller& caller, const Json& instead = {}) {
    return caller.client && !text.is_null() ? instead : text;
}

Json common_view(const Record& record) {
    return {{"id", record.name.text()},
            {"pool", record.name.pool},
            {"state", state::name_of(record.stage)},
            {"size", record.size},
            {"block_size", rpc::or_null(record.block_size)},
            {"created", record.created},
            {"source", rpc::or_null(record.source)}};
}

Json listeners_view(const Json& listeners, const Caller& caller) {
    Json list = Json::array();
    for (Json listener : listeners) {
        const Endpoint endpoint{listener.at("address")};
        if (caller.client && endpoint.is_wildcard()) {
            if (Endpoint{caller.local_address}.is_ipv6() != endpoint.is_ipv6()) continue;
            listener["address"] = caller.local_address;
        }
        list.push_back(std::move(listener));
    }
    return list;
}

}  // namespace

Json volume_view(const Record& record, const Json& served, const Caller& caller) {
    const auto from_daemon = [&](const char* key, const Json& otherwise) {
        return served.is_null() ? otherwise : served.at(key);
    };
    const auto host_view = [&](Json host) {
        const state::AttachmentTerms terms = record.terms_of(host.at("nqn"));
        host.update({{"shared", terms.shared}, {"label", rpc::or_null(terms.label)}});
        return host;
    };
    Json view = common_view(record);
    if (record.is_ready()) view["state"] = from_daemon("state", "waiting");
    view.update({{"name", record.name.name},
                 {"problem", unless_remote(from_daemon("problem", {}), caller, see_the_server)},
                 {"label", rpc::or_null(record.label)},
                 {"path", unless_remote(from_daemon("path", {}), caller)},
                 {"subsystem", record.subsystem},
                 {"nsid", config::volume_nsid},
                 {"uuid", uuid_text(record.uuid)},
                 {"hosts", rpc::list_of(from_daemon("hosts", Json::array()), host_view)},
                 {"listeners", listeners_view(from_daemon("listeners", Json::array()), caller)}});
    return view;
}

Json snapshot_view(const Record& record) {
    Json view = common_view(record);
    view["name"] = record.name.snapshot;
    return view;
}

Json pool_view(const ManagedPool& pool, const Caller& caller) {
    Json view = pool.report().json();
    view["location"] = unless_remote(pool.settings().location(), caller);
    view["problem"] = unless_remote(view["problem"], caller, see_the_server);
    view["warning"] = unless_remote(view["warning"], caller);
    return view;
}

}  // namespace nvmeofd::volumes
