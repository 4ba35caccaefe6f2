#pragma once

#include "config/node.hpp"

/// The part of the configuration that is about Ceph: images, and the gateways that share them.
namespace nvmeofd::config {

/// The keys of an rbd namespace's `entry`. In one of another type they are mistakes.
Image read_image(const Node& entry, NamespaceType type);

std::optional<Gateway> read_gateway(const Node& object);

/// Refuses what several gateways cannot serve safely, and moves the other gateways' listeners from
/// Config::listeners to Config::peer_listeners.
void arrange_gateways(Loaded& loaded);

}  // namespace nvmeofd::config
