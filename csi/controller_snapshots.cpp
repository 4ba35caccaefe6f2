// The Controller service's calls on snapshots.

#include "csi/controller.hpp"

namespace nvmeofd::csi {
namespace {

void describe(const Json& view, v1::Snapshot& snapshot) {
    snapshot.set_snapshot_id(view.at("id"));
    snapshot.set_source_volume_id(view.at("source"));
    snapshot.set_size_bytes(view.at("size"));
    snapshot.mutable_creation_time()->set_seconds(view.at("created"));
    snapshot.set_ready_to_use(true);
}

}  // namespace

grpc::Status Controller::CreateSnapshot(Context*, const v1::CreateSnapshotRequest* request,
                                        v1::CreateSnapshotResponse* response) {
    return answer(__func__, request->name(), [&] {
        const std::string name = plain_name_for(required(request->name(), "name"));
        const std::string& source = required(request->source_volume_id(), "source_volume_id");
        check_parameters(request->parameters(), {});

        const auto claim = claims_.claim({"the snapshot " + name});
        const Json namesakes = server_.ask("snapshot/list", {{"name", name}}).at("snapshots");
        const auto is_it = [&](const Json& other) { return other.at("source") == source; };
        if (std::ranges::none_of(namesakes, is_it) && std::ranges::any_of(namesakes, is_finished))
            throw Refusal(Refusal::Kind::exists, name + " exists, and is of another volume");
        const Json made =
            server_.ask("snapshot/create",
                        {{"snapshots", Json::array({require_name(source, false).text() + '@' + name})}});
        describe(made.at("snapshots").at(0), *response->mutable_snapshot());
    });
}

grpc::Status Controller::DeleteSnapshot(Context*, const v1::DeleteSnapshotRequest* request,
                                        v1::DeleteSnapshotResponse*) {
    return answer(__func__, request->snapshot_id(),
                  [&] { remove(required(request->snapshot_id(), "snapshot_id"), true); });
}

grpc::Status Controller::ListSnapshots(Context*, const v1::ListSnapshotsRequest* request,
                                       v1::ListSnapshotsResponse* response) {
    return answer(__func__, {}, [&] {
        Json arguments = page_arguments(request->max_entries(), request->starting_token(), true);
        const std::string& source = request->source_volume_id();
        if (!source.empty()) {
            if (!name_in(source, false)) return;
            arguments["volume"] = source;
        }
        if (!request->snapshot_id().empty()) {
            const std::optional<VolumeName> name = name_in(request->snapshot_id(), true);
            if (!name || (!source.empty() && source != name->volume().text())) return;
            arguments.update({{"volume", name->volume().text()}, {"name", name->snapshot}});
        }
        const Json page = server_.ask("snapshot/list", arguments);
        for (const Json& snapshot : page.at("snapshots")) {
            if (is_finished(snapshot)) describe(snapshot, *response->add_entries()->mutable_snapshot());
        }
        if (!page.at("next").is_null()) response->set_next_token(page.at("next"));
    });
}

}  // namespace nvmeofd::csi
