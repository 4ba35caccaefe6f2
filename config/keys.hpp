#pragma once

#include <filesystem>

#include "config/model.hpp"

namespace nvmeofd::config {

/// A host's keys, with files and credentials read afresh; nothing for a host without a key.
/// `credentials_directory` is $CREDENTIALS_DIRECTORY, or empty when that is unset. Throws Error,
/// naming the entry and the file but never the key.
std::optional<auth::Credentials> read_credentials(const Host& host,
                                                  const std::filesystem::path& credentials_directory);

}  // namespace nvmeofd::config
