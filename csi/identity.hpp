#pragma once

#include <registration.grpc.pb.h>

#include "csi/calls.hpp"

namespace nvmeofd::csi {

class Identity final : public v1::Identity::Service {
public:
    explicit Identity(std::string name) : name_(std::move(name)) {}

    grpc::Status GetPluginInfo(Context*, const v1::GetPluginInfoRequest* request,
                               v1::GetPluginInfoResponse* response) override;
    grpc::Status GetPluginCapabilities(Context*, const v1::GetPluginCapabilitiesRequest* request,
                                       v1::GetPluginCapabilitiesResponse* response) override;
    grpc::Status Probe(Context*, const v1::ProbeRequest* request, v1::ProbeResponse* response) override;

private:
    const std::string name_;
};

/// Tells kubelet of the driver, so that a node needs no registrar beside it.
class Registration final : public pluginregistration::Registration::Service {
public:
    /// `socket` is the driver's, as kubelet sees it.
    Registration(std::string name, std::string socket) : name_(std::move(name)), socket_(std::move(socket)) {}

    grpc::Status GetInfo(Context*, const pluginregistration::InfoRequest*,
                         pluginregistration::PluginInfo* response) override;
    grpc::Status NotifyRegistrationStatus(Context*, const pluginregistration::RegistrationStatus* request,
                                          pluginregistration::RegistrationStatusResponse*) override;

private:
    const std::string name_;
    const std::string socket_;
};

}  // namespace nvmeofd::csi
