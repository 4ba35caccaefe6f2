#pragma once

#include "config/node.hpp"

/// From JSON to the model, checking each entry by itself. What is wrong is left empty or zero.
namespace nvmeofd::config {

inline constexpr size_t max_serial_bytes = 20;
inline constexpr size_t max_model_bytes = 40;

struct Document {
    Config config;

    /// For each subsystem, whether its entry has keys that only a declaration may have.
    std::vector<bool> declares;
};

enum class FileRole { main, drop_in };

Document read_document(const Node& root, FileRole role);

/// The field tables' checks.
void check_listener(const Node& entry, Listener& listener);
void check_referral(const Node& entry, Endpoint& referral);
void check_host(const Node& entry, Host& host);
void check_namespace(const Node& entry, Namespace& space);
void check_pool(const Node& entry, Pool& pool);

/// Returns `bytes`, or reports to `node` that it is too small.
std::optional<uint64_t> at_least(const Node& node, std::optional<uint64_t> bytes, uint64_t least);

std::optional<std::string> read_ascii(const Node& node, size_t max_bytes);
std::string read_nqn(const Node& node);
std::string read_path(const Node& node);
std::string read_folder(const Node& node);
std::optional<uint32_t> read_block_size(const Node& node);
ControllerIds read_controller_ids(const Node& min, const Node& max);

}  // namespace nvmeofd::config
