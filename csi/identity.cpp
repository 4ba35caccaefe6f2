#include "csi/identity.hpp"

#include "core/version/version.hpp"

namespace nvmeofd::csi {

grpc::Status Identity::GetPluginInfo(Context*, const v1::GetPluginInfoRequest*,
                                     v1::GetPluginInfoResponse* response) {
    response->set_name(name_);
    response->set_vendor_version(build_version());
    return grpc::Status::OK;
}

grpc::Status Identity::GetPluginCapabilities(Context*, const v1::GetPluginCapabilitiesRequest*,
                                             v1::GetPluginCapabilitiesResponse* response) {
    response->add_capabilities()->mutable_service()->set_type(
        v1::PluginCapability::Service::CONTROLLER_SERVICE);
    response->add_capabilities()->mutable_volume_expansion()->set_type(
        v1::PluginCapability::VolumeExpansion::ONLINE);
    return grpc::Status::OK;
}

/// It does not ask the server, as restarting the driver would not bring that back.
grpc::Status Identity::Probe(Context*, const v1::ProbeRequest*, v1::ProbeResponse* response) {
    response->mutable_ready()->set_value(true);
    return grpc::Status::OK;
}

grpc::Status Registration::GetInfo(Context*, const pluginregistration::InfoRequest*,
                                   pluginregistration::PluginInfo* response) {
    response->set_type("CSIPlugin");
    response->set_name(name_);
    response->set_endpoint(socket_);
    response->add_supported_versions("1.0.0");
    return grpc::Status::OK;
}

grpc::Status Registration::NotifyRegistrationStatus(Context*,
                                                    const pluginregistration::RegistrationStatus* request,
                                                    pluginregistration::RegistrationStatusResponse*) {
    if (request->plugin_registered()) {
        log::info("kubelet has registered the driver");
    } else {
        log::error("kubelet has not registered the driver, and will try again: {}", request->error());
    }
    return grpc::Status::OK;
}

}  // namespace nvmeofd::csi
