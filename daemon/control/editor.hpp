#pragma once

#include "daemon/control/lookup.hpp"
#include "daemon/control/reloader.hpp"

namespace nvmeofd::control {

struct ExportRequest {
    std::string path;
    std::optional<std::string> subsystem;
    std::optional<uint32_t> nsid;
    std::optional<uint64_t> size;
    std::optional<uint32_t> block_size;
    std::optional<bool> read_only;
    std::vector<std::string> hosts;
    bool allow_any_host = false;
    std::vector<config::Endpoint> listen;
};

struct AccessRequest {
    NamespaceName subsystem;           ///< its NSID is ignored
    std::optional<config::Host> host;  ///< nothing for "any host"
    bool allowed = false;
};

struct EditResult {
    bool changed = false;
    std::filesystem::path file;
    state::NamespaceId id;  ///< of an export
    std::vector<std::string> warnings;
};

/// The commands that change the configuration through drop-ins. Each call is a step of an errand.
class Editor {
public:
    using Done = std::function<void(const EditResult&)>;

    Editor(Exports& exports, Errands& errands, Reloader& reloader)
        : exports_(exports), errands_(errands), reloader_(reloader) {}

    void add_export(const ExportRequest& request, const Done& done);
    void remove_export(const NamespaceName& name, bool force, const Done& done);
    void set_access(const AccessRequest& request, const Done& done);

private:
    void export_new(const ExportRequest& request, config::Namespace wanted, bool absent, const Done& done);
    void export_again(const ExportRequest& request, const disks::Volume& volume, const Done& done);
    Draft draft_export(const ExportRequest& request, const std::string& nqn,
                       const config::Namespace& wanted) const;
    void amend(const Draft& draft, const state::NamespaceId& id, bool force,
               const std::optional<NewFile>& new_file, const Done& done);

    Exports& exports_;
    Errands& errands_;
    Reloader& reloader_;
};

}  // namespace nvmeofd::control
