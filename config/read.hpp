#pragma once

#include "config/node.hpp"

/// From JSON to the model, checking each entry by itself. What is wrong is left empty or zero.
namespace nvmeofd::config {

struct Document {
    Config config;

    /// For each subsystem, whether its entry has keys that only a declaration may have.
    std::vector<bool> declares;
};

enum class FileRole { main, drop_in };

Document read_document(const Node& root, FileRole role);

std::string read_nqn(const Node& node);
std::string read_path(const Node& node);
std::optional<std::string> read_serial(const Node& node);
std::optional<std::string> read_model(const Node& node);
std::optional<uint32_t> read_block_size(const Node& node);
ControllerIds read_controller_ids(const Node& min, const Node& max);

}  // namespace nvmeofd::config
