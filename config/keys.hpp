#pragma once

#include <filesystem>

#include "config/model.hpp"

namespace nvmeofd::config {

/// The one key in a file. Throws Error, naming the file and the cause but never the key.
auth::Key read_key_file(const std::filesystem::path& file,
                        const auth::KeyFormat& format = auth::dhchap_format);

struct HostKeys {
    std::optional<auth::Credentials> dhchap;
    std::optional<auth::TlsCredentials> tls;

    bool operator==(const HostKeys&) const = default;
};

/// A host's keys, with files and credentials read afresh. `credentials_directory` is $CREDENTIALS_DIRECTORY,
/// or empty when that is unset. Throws Error, naming the entry and the file but never the key.
HostKeys read_keys(const Host& host, const std::filesystem::path& credentials_directory);

}  // namespace nvmeofd::config
