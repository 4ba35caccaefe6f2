#pragma once

#include "daemon/control/editor.hpp"

namespace nvmeofd::control {

struct ExportRequest {
    std::string path;
    std::optional<std::string> subsystem;
    std::optional<uint32_t> nsid;
    std::optional<uint64_t> size;
    std::optional<uint32_t> block_size;
    std::optional<bool> read_only;
    std::vector<config::Host> hosts;
    bool allow_any_host = false;
    std::vector<Endpoint> listen;
    bool only_hosts = false;  ///< no other host of the subsystem sees it
    ChangeOptions options;
    std::optional<config::Ssd> ssd;  ///< if that is what `path` names
};

/// The command `export`. It ends with the disk served, or with everything as it was.
class Exporter {
public:
    Exporter(Exports& exports, ChangeQueue& changes, Editor& editor)
        : exports_(exports), changes_(changes), editor_(editor) {}

    /// Run it through the ChangeQueue.
    Async<EditResult> add_export(const ExportRequest& request);

private:
    Async<Edit> edit_for_new(const ExportRequest& request);
    Async<Edit> edit_for_exported(const ExportRequest& request, const BackingDisk& disk);
    Edit edit_in_place(const ExportRequest& request, const NamespaceId& id, config::Namespace wanted) const;
    Edit edit_for(const ExportRequest& request, const std::string& nqn, config::Namespace wanted) const;
    void choose_listeners(const ExportRequest& request, Edit& edit) const;
    Async<EditResult> serve(const ExportRequest& request, const Edit& edit);
    void check_served(const ExportRequest& request, EditResult& result) const;

    Async<> create_file(const NamespaceId& id, const config::Namespace& wanted);
    Async<> remove_late_file(Job<bool> creation, std::string path);
    Async<bool> remove_unless_exported(const std::string& path);

    Exports& exports_;
    ChangeQueue& changes_;
    Editor& editor_;
};

}  // namespace nvmeofd::control
