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

/// The keys that files held at some time, by path.
using KeyFiles = std::map<std::string, std::string>;

/// A host's keys, with credentials, and files that are not in `saved`, read afresh. `credentials_directory`
/// is $CREDENTIALS_DIRECTORY, or empty when that is unset. Throws Error, naming the entry and the file but
/// never the key.
HostKeys read_keys(const Host& host, const std::filesystem::path& credentials_directory,
                   const KeyFiles& saved = {});

/// Those of the host's `keys` that come from files.
KeyFiles key_files_of(const Host& host, const HostKeys& keys);

/// Calls `visit(source, format)` for each key of each host.
template <class Visit>
void for_each_key(const Config& config, Visit visit) {
    for (const Subsystem& subsystem : config.subsystems) {
        for (const Host& host : subsystem.hosts) {
            if (host.dhchap_key) visit(*host.dhchap_key, auth::dhchap_format);
            if (host.dhchap_ctrl_key) visit(*host.dhchap_ctrl_key, auth::dhchap_format);
            if (host.tls_key) visit(*host.tls_key, auth::tls_format);
        }
    }
}

}  // namespace nvmeofd::config
