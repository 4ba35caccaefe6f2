#pragma once

#include "csi/management_client.hpp"

namespace nvmeofd::csi {

/// CSI's Controller service. It keeps nothing: each call becomes requests to the server.
class Controller final : public v1::Controller::Service {
public:
    explicit Controller(ManagementClient server) : server_(std::move(server)) {}

    grpc::Status ControllerGetCapabilities(Context*, const v1::ControllerGetCapabilitiesRequest* request,
                                           v1::ControllerGetCapabilitiesResponse* response) override;
    grpc::Status CreateVolume(Context*, const v1::CreateVolumeRequest* request,
                              v1::CreateVolumeResponse* response) override;
    grpc::Status DeleteVolume(Context*, const v1::DeleteVolumeRequest* request,
                              v1::DeleteVolumeResponse* response) override;
    grpc::Status ControllerPublishVolume(Context*, const v1::ControllerPublishVolumeRequest* request,
                                         v1::ControllerPublishVolumeResponse* response) override;
    grpc::Status ControllerUnpublishVolume(Context*, const v1::ControllerUnpublishVolumeRequest* request,
                                           v1::ControllerUnpublishVolumeResponse* response) override;
    grpc::Status ControllerExpandVolume(Context*, const v1::ControllerExpandVolumeRequest* request,
                                        v1::ControllerExpandVolumeResponse* response) override;
    grpc::Status ValidateVolumeCapabilities(Context*, const v1::ValidateVolumeCapabilitiesRequest* request,
                                            v1::ValidateVolumeCapabilitiesResponse* response) override;
    grpc::Status ListVolumes(Context*, const v1::ListVolumesRequest* request,
                             v1::ListVolumesResponse* response) override;
    grpc::Status GetCapacity(Context*, const v1::GetCapacityRequest* request,
                             v1::GetCapacityResponse* response) override;

    // In controller_snapshots.cpp.

    grpc::Status CreateSnapshot(Context*, const v1::CreateSnapshotRequest* request,
                                v1::CreateSnapshotResponse* response) override;
    grpc::Status DeleteSnapshot(Context*, const v1::DeleteSnapshotRequest* request,
                                v1::DeleteSnapshotResponse* response) override;
    grpc::Status ListSnapshots(Context*, const v1::ListSnapshotsRequest* request,
                               v1::ListSnapshotsResponse* response) override;

private:
    Json require_volume(const std::string& id) const;
    /// `volume` is null if the server does not list it.
    void detach(const std::string& id, const std::string& node, const Json& volume) const;
    void remove(const std::string& id, bool is_snapshot);

    const ManagementClient server_;
    rpc::Claims claims_;
};

/// The arguments that ask for one page of a list.
Json page_arguments(int32_t max_entries, const std::string& starting_token, bool of_snapshots);

/// Whether it is neither being made nor being deleted.
bool is_finished(const Json& volume_or_snapshot);

/// Kubernetes adds its own parameters, which start with "csi.storage.k8s.io/".
void check_parameters(const Strings& parameters, const std::vector<std::string_view>& known);

}  // namespace nvmeofd::csi
