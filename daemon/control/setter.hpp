#pragma once

#include "daemon/control/editor.hpp"

namespace nvmeofd::control {

struct SetRequest {
    enum class Kind { disk, host, subsystem, listener };

    Kind kind = Kind::disk;
    NamespaceName name;  ///< of the disk, or else of the subsystem
    std::string entry;   ///< the host's NQN, or the listener's name
    config::Settings settings;
    ChangeOptions options;
};

/// The command `set`.
class Setter {
public:
    Setter(Exports& exports, Editor& editor) : exports_(exports), editor_(editor) {}

    /// Run it through the ChangeQueue.
    Async<EditResult> set(const SetRequest& request);

private:
    Async<Edit> edit_for(const SetRequest& request) const;
    void edit_listener(const SetRequest& request, Edit& edit) const;
    void edit_disk(const SetRequest& request, const BackingDisk& disk, Edit& edit) const;

    /// For a request whose entry is not found: the edit, if the request has already renamed the entry.
    Async<std::optional<Edit>> find_repeat(SetRequest request) const;

    Exports& exports_;
    Editor& editor_;
};

}  // namespace nvmeofd::control
