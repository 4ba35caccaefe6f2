#pragma once

#include "tests/sim/control/disk_model.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::sim {

/// One seed's run of the control plane, over real files: commands, reloads and restarts, while disks
/// change their names and writes fail.
class Administrator final : test::Rig {
public:
    Administrator(uint64_t seed, Journal& journal);
    ~Administrator() override;

    void run();

private:
    using Json = test::Json;

    /// A namespace in the configuration file.
    struct Entry {
        std::string file;
        std::optional<Uuid> uuid;
        bool has_size = false;
    };
    using Entries = std::map<uint32_t, Entry>;

    struct Served {
        state::NamespaceId id;
        target::NamespaceSettings settings;
    };

    void TestBody() override {}

    void write_configuration(const Entries& entries);
    void start_daemon();
    void kill_daemon();
    /// The result, or nothing if it was refused.
    std::optional<Json> command(const std::string& name, Json arguments);
    void perhaps_fail_a_write();
    void trace_log();
    void check_configuration();
    void check_target_is_current();

    std::string any_file();
    std::optional<state::NamespaceId> any_namespace();
    std::optional<Served> any_served();
    const config::Namespace& wanted(const state::NamespaceId& id) const;
    std::optional<Uuid> listed_uuid(const state::NamespaceId& id) const;

    void edit(Entries& entries);
    void reconfigure();
    void export_file();
    void unexport();
    void change_access();
    void disable();
    void enable();
    bool set_disabled(const state::NamespaceId& id, bool disabled);
    void adopt();
    void swap_files();
    void fail_flush();
    void save_record();
    void hold_disk();
    void come_to_rest();
    void restart();
    void lose_state();

    Dice dice_;
    Journal& journal_;
    DiskModel model_;
    Entries entries_;
    Entries removed_;  ///< that may come back with their identity, by their last NSID
    std::vector<std::string> files_{"a", "b", "c", "d"};
    std::set<std::string> allowed_;                          ///< on the subsystem that `export` adds to
    std::vector<std::shared_ptr<storage::Disk>> in_flight_;  ///< as commands would hold them
    uint32_t records_saved_ = 0;
    size_t log_traced_ = 0;
};

}  // namespace nvmeofd::sim
