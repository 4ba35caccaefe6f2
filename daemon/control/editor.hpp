#pragma once

#include "daemon/control/lookup.hpp"
#include "daemon/control/reloader.hpp"

namespace nvmeofd::control {

struct AccessRequest {
    NamespaceName subsystem;           ///< its NSID is ignored
    std::optional<config::Host> host;  ///< nothing for "any host"
    bool allowed = false;
};

/// A change to one subsystem.
struct Edit {
    Draft draft;
    NamespaceId id;  ///< the NSID is 0 unless it is about one namespace
    bool force = false;
    Reloader::Prepare prepare;
    std::vector<std::string> warnings;
    Withdrawal withdrawal;  ///< derived from the request, so that repeating it waits again
};

struct EditResult {
    bool changed = false;
    std::filesystem::path file;
    NamespaceId id;
    std::vector<std::string> effects;
    std::vector<std::string> warnings;
    Withdrawal withdrawal;
};

/// Changes the configuration through drop-ins, and reports the effects. Run each coroutine through the
/// ChangeQueue.
class Editor {
public:
    Editor(Exports& exports, Reloader& reloader) : exports_(exports), reloader_(reloader) {}

    Draft new_draft() const { return {exports_.configuration(), reloader_.locations()}; }
    Async<EditResult> apply(const Edit& edit);

    Async<EditResult> remove_export(const NamespaceName& name, bool force);
    Async<EditResult> set_access(const AccessRequest& request);

private:
    Async<EditResult> find_closing(const NamespaceName& name);
    Edit access_edit(const AccessRequest& request, const std::string& nqn) const;

    Exports& exports_;
    Reloader& reloader_;
};

}  // namespace nvmeofd::control
