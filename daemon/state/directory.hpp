#pragma once

#include <filesystem>

#include "core/clock.hpp"
#include "core/file_descriptor.hpp"
#include "daemon/state/durable_file.hpp"
#include "daemon/state/formats.hpp"

namespace nvmeofd::state {

inline constexpr const char* default_directory = "/var/lib/nvmeofd";

/// The files of a state directory. Everything here blocks, and throws Error naming the remedy. The
/// code is EBADMSG for a damaged file and ENOTSUP for one from a later release.
class Directory {
public:
    explicit Directory(std::filesystem::path path) : path_(std::move(path)) {}

    const std::filesystem::path& path() const { return path_; }

    /// Creates the directory if need be, and locks it while the result stays open. Waits up to `timeout` for
    /// another daemon to release the lock, then throws with EBUSY.
    FileDescriptor lock(Duration timeout) const;

    /// An empty state if none has been saved.
    State load() const;
    void save(const State& state) const;
    void save(const State& state, StateEncoder& encoder, Cancellation* cancellation) const;

    /// Copies a state file that load() has refused to state.json.bak.
    void keep_damaged_state() const;

    /// Nothing if none has been saved. A record goes with the identity, wherever that is served.
    std::optional<target::NamespaceRecord> load_record(const target::Identity& identity) const;
    void save_record(const target::Identity& identity, const target::NamespaceRecord& record,
                     Cancellation* cancellation = nullptr) const;
    std::filesystem::path record_file(const target::Identity& identity) const;

    /// The identifiers that records are named after, as identifiers_of() writes them.
    std::vector<std::string> record_names() const;
    void remove_record(const std::string& name) const;

private:
    std::filesystem::path path_;
};

}  // namespace nvmeofd::state
