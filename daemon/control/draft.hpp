#pragma once

#include "daemon/control/configuration.hpp"
#include "daemon/state/state.hpp"

namespace nvmeofd::control {

struct FileEdit {
    std::filesystem::path file;
    std::optional<std::string> before;  ///< nothing where the file is absent
    std::optional<std::string> after;
};

/// Edits to the drop-ins that the daemon owns: one for each subsystem, and one for listeners. An edit
/// that would touch an entry in any other file throws a Refusal that names the place.
class Draft {
public:
    Draft(std::shared_ptr<const Configuration> base, const Locations& locations);

    /// Does nothing if the subsystem exists.
    void declare_subsystem(const std::string& nqn, const std::string& serial);
    void set_any_host(const std::string& nqn, bool allowed);

    /// Keys that `host` leaves out stay as they are.
    void allow(const std::string& nqn, const config::Host& host);
    void deny(const std::string& nqn, const std::string& host_nqn);

    /// Adds it, or replaces the one with its NSID.
    void put_namespace(const std::string& nqn, const config::Namespace& wanted);

    /// With the subsystem and the listeners that were there for its sake.
    void remove_namespace(const state::NamespaceId& id);

    /// Does nothing if there is one on that endpoint.
    void add_listener(const config::Endpoint& endpoint);

    std::filesystem::path file_of(const std::string& nqn) const;

    /// Only those that change something.
    std::vector<FileEdit> edits() const;

    /// All of the configuration's files, as they would be.
    std::vector<config::Source> sources() const;

private:
    config::Config& open(const std::filesystem::path& file);
    config::Subsystem& entry_of(const std::string& nqn);
    const config::Source* source_of(const std::filesystem::path& file) const;
    bool is_ours(const config::Origin& origin, const std::string& nqn) const;
    void insist_on_ours(const config::Origin& origin, const std::string& nqn, const std::string& what) const;
    void drop_if_empty(const std::string& nqn);
    std::filesystem::path listeners_file() const;

    std::shared_ptr<const Configuration> base_;
    std::filesystem::path directory_;
    std::map<std::filesystem::path, config::Config> files_;
};

/// Makes the edits durable, or throws and puts back what it can. It refuses to overwrite a file that
/// is not as `before` says. Blocks.
void write_edits(const std::vector<FileEdit>& edits);

}  // namespace nvmeofd::control
