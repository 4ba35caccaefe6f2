#pragma once

#include "daemon/control/backups.hpp"
#include "daemon/control/lookup.hpp"
#include "daemon/control/reloader.hpp"

namespace nvmeofd::control {

struct AccessRequest {
    NamespaceName subsystem;           ///< its NSID is ignored
    std::optional<config::Host> host;  ///< nothing for "any host"
    bool allowed = false;
    ChangeOptions options;
};

struct Edit {
    Draft draft;
    NamespaceId
        id;  ///< the NQN is empty unless it is about one subsystem, and the NSID 0 unless about one namespace
    ChangeOptions options;
    Guard guard = Guard::disks;
    bool lists_changes = false;  ///< its effects begin with the changes, as a reload words them
    Reloader::Prepare prepare;
    std::vector<std::string> warnings;
    Withdrawal withdrawal;                ///< derived from the request, so that repeating it waits again
    std::vector<backup::Denial> denials;  ///< to be logged
};

struct EditResult : Outcome {
    std::filesystem::path file;
    NamespaceId id;
};

/// Changes the configuration through drop-ins, and reports the effects. Run each coroutine through the
/// ChangeQueue.
class Editor {
public:
    Editor(Exports& exports, Reloader& reloader, Backups& backups)
        : exports_(exports), reloader_(reloader), backups_(backups) {}

    Draft new_draft() const { return {exports_.configuration(), reloader_.locations()}; }
    Async<EditResult> apply(const Edit& edit);

    Async<EditResult> remove_export(const NamespaceName& name, ChangeOptions options);
    Async<EditResult> remove_listener(const std::string& name, ChangeOptions options);
    Async<EditResult> set_access(const AccessRequest& request);
    Async<EditResult> set_access_everywhere(const AccessRequest& request);

private:
    Async<EditResult> find_closing(const NamespaceName& name);
    Edit access_edit(const AccessRequest& request, const config::Subsystem& subsystem) const;

    Exports& exports_;
    Reloader& reloader_;
    Backups& backups_;
};

}  // namespace nvmeofd::control
