#pragma once

#include "csi/calls.hpp"
#include "csi/host/fabric.hpp"

/// What the controller tells a node, by way of Kubernetes. So a node needs no access to remote management.
namespace nvmeofd::csi {

/// From the secrets "dhchap_key", "dhchap_ctrl_key" and "tls_key". Throws `bad_request`, without the key.
Keys keys_in(const Strings& secrets);

/// The volume's listeners of one transport that fit the keys. Without a `transport`, that is RDMA if it
/// listens and there is no TLS key. Throws if there is none.
std::vector<Endpoint> paths_to(const Json& volume, std::optional<Transport> transport, const Keys& keys);

void write_route(const Route& route, Strings& context);

/// Its values go into the kernel's list of options, so each is checked. Throws `bad_request`.
Route read_route(const Strings& context, const VolumeName& volume);

}  // namespace nvmeofd::csi
