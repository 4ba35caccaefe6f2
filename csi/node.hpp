#pragma once

#include "csi/calls.hpp"
#include "csi/host/fabric.hpp"

namespace nvmeofd::csi {

/// CSI's Node service. It keeps nothing: the mount table and sysfs say what is staged and published.
///
/// A filesystem is staged at the staging path, and a raw block volume as the file "device" in it.
class Node final : public v1::Node::Service {
public:
    explicit Node(std::string id) : id_(std::move(id)) {}

    grpc::Status NodeGetInfo(Context*, const v1::NodeGetInfoRequest* request,
                             v1::NodeGetInfoResponse* response) override;
    grpc::Status NodeGetCapabilities(Context*, const v1::NodeGetCapabilitiesRequest* request,
                                     v1::NodeGetCapabilitiesResponse* response) override;
    grpc::Status NodeStageVolume(Context*, const v1::NodeStageVolumeRequest* request,
                                 v1::NodeStageVolumeResponse* response) override;
    grpc::Status NodeUnstageVolume(Context*, const v1::NodeUnstageVolumeRequest* request,
                                   v1::NodeUnstageVolumeResponse* response) override;
    grpc::Status NodePublishVolume(Context*, const v1::NodePublishVolumeRequest* request,
                                   v1::NodePublishVolumeResponse* response) override;
    grpc::Status NodeUnpublishVolume(Context*, const v1::NodeUnpublishVolumeRequest* request,
                                     v1::NodeUnpublishVolumeResponse* response) override;
    grpc::Status NodeGetVolumeStats(Context*, const v1::NodeGetVolumeStatsRequest* request,
                                    v1::NodeGetVolumeStatsResponse* response) override;
    grpc::Status NodeExpandVolume(Context*, const v1::NodeExpandVolumeRequest* request,
                                  v1::NodeExpandVolumeResponse* response) override;

private:
    void disconnect_if_unused(const VolumeName& volume) const;

    const std::string id_;
    rpc::Claims claims_;
};

}  // namespace nvmeofd::csi
