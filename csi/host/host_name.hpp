#pragma once

#include <string>
#include <string_view>

/// A node has another host NQN for each publication of a volume: its id, ':' and eight random digits. So a
/// connection that was fenced never gets in again with its old writes, even if the volume returns to the
/// node.
namespace nvmeofd::csi {

/// Each returns `text`, or throws Error.
std::string parse_node_id(std::string_view text);
std::string parse_publication(std::string_view text);

std::string new_publication();
std::string host_of(const std::string& node, const std::string& publication);

/// A host that the driver did not attach is its own node, and has an empty publication.
std::string node_of(const std::string& host);
std::string publication_of(const std::string& host);

/// It follows from the NQN, as Linux refuses a host id that it already uses with another NQN, and the
/// reverse.
std::string host_id_of(const std::string& host);

}  // namespace nvmeofd::csi
