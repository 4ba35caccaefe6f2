#pragma once

#include "config/edit.hpp"
#include "daemon/control/configuration.hpp"
#include "daemon/state/drop_in_names.hpp"
#include "daemon/state/durable_file.hpp"
#include "daemon/state/state.hpp"

namespace nvmeofd::control {

/// Edits to the drop-ins that the daemon owns: one for each subsystem, one for listeners and one for denied
/// hosts. An edit that would change an entry in any other file throws a Refusal that names the place.
class Draft {
public:
    /// It refers to `base`, so it is out of date once a change has been committed.
    Draft(const Configuration& base, const Locations& locations);

    /// Does nothing if the subsystem exists.
    void declare_subsystem(const std::string& nqn, const std::string& serial, const std::string& volume = {});
    void set_any_host(const std::string& nqn, bool allowed);

    /// Keys that `host` leaves out stay as they are.
    void allow(const std::string& nqn, const config::Host& host);
    void deny(const std::string& nqn, const std::string& host_nqn);

    /// The host's entries stay, so lifting the denial gives it back what it had.
    void set_denied_everywhere(const std::string& host, bool denied);

    /// Adds it, or replaces the one with its NSID.
    void put_namespace(const std::string& nqn, const config::Namespace& wanted);

    /// The last namespace also takes away the subsystem and the listeners that nvmeofctl added for it.
    void remove_namespace(const state::NamespaceId& id);

    // These are in draft_settings.cpp. `entry` is one of the base's. They return it, or its name, as it will
    // be.

    config::Subsystem set(const config::Subsystem& entry, const config::Settings& settings);
    uint32_t set(const std::string& nqn, const config::Namespace& entry, const config::Settings& settings);
    std::string set(const std::string& nqn, const config::Host& entry, const config::Settings& settings);
    Endpoint set(const config::Listener& entry, const config::Settings& settings);

    // These are in draft_listeners.cpp.

    void remove_listener(const config::Listener& entry);

    /// If the listener on `wildcard` is as serve_by_default() adds it, `endpoints` take over its subsystems.
    /// Returns whether they did.
    bool replace_default_listener(const Endpoint& wildcard, const std::vector<Endpoint>& endpoints);

    /// Returns whether that is new. A TCP listener that this adds serves only the subsystems that ask for it
    /// here, so that opening a port for one disk exposes no other.
    bool serve_on(const std::string& nqn, const Endpoint& endpoint);

    /// If no listener would serve it, the RDMA listeners do, or a new one on `fallback` if there is none.
    void serve_by_default(const std::string& nqn, const Endpoint& fallback);

    /// Does nothing if it is not ours, or if a subsystem other than `nqn` would be left without a listener.
    void remove_unneeded_listener(const Endpoint& endpoint, const std::string& nqn);

    /// Restores the files to their contents before `edits`.
    void revert(const std::vector<FileEdit>& edits);

    std::filesystem::path file_of(const std::string& nqn) const;

    /// Leaves out files whose contents do not change.
    std::vector<FileEdit> edits() const;

    /// The one subsystem that the edits concern, if they concern nothing else.
    config::Scope scope() const;

private:
    config::Config& open(const std::filesystem::path& file);
    config::Subsystem& entry_of(const std::string& nqn);
    bool is_ours(const config::Origin& origin, const std::string& nqn) const;
    void require_ours(const config::Origin& origin, const std::string& nqn, const std::string& what) const;
    void require_ours(const config::Listener& listener) const;
    [[noreturn]] static void refuse_foreign(const config::Origin& origin, const std::string& what,
                                            std::string_view hint = {});

    /// Refuses to change the disk or the identity of a volume, which the volume service has recorded.
    void require_same_volume(const std::string& nqn, const config::Namespace& entry,
                             config::Namespace changed) const;
    void rename_subsystem(const config::Subsystem& entry, const std::string& nqn);

    /// Whether `given` has no key but those in force for `listed`, which may have come from files.
    bool repeats_keys(const std::string& nqn, const config::Host& listed, const config::Host& given) const;
    bool needs_keys(const std::string& nqn) const;
    std::vector<config::Listener> listeners();
    bool serves(const config::Listener& listener, const std::string& nqn) const;
    std::optional<std::vector<std::string>> subsystems_for_rdma(const std::string& nqn) const;
    void withdraw_from_listeners(const std::string& nqn);
    void drop_if_empty(const std::string& nqn);
    std::filesystem::path listeners_file() const { return directory_ / state::listeners_drop_in; }

    const Configuration* base_;
    std::filesystem::path directory_;
    std::map<std::filesystem::path, config::Config> files_;
};

/// Makes all the edits durable or none: see state::replace_durably(). It refuses to overwrite a file that
/// is not as `before` says. Blocks.
void write_edits(const std::vector<FileEdit>& edits, state::Cancellation& cancellation);

}  // namespace nvmeofd::control
