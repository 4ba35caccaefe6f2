#pragma once

#include "config/import.hpp"
#include "config/node.hpp"

namespace nvmeofd::config {

/// What the importers share: the result so far, and readers for settings that nvmet and SPDK have in common.
class ImportBuilder {
public:
    explicit ImportBuilder(const ImportOptions& options) : options_(options) {}

    Node root(const Json* json, std::string name) { return {json, {std::move(name)}, result_}; }
    Config& config() { return result_.config; }
    const ImportOptions& options() const { return options_; }

    void fail(const Origin& where, std::string message) {
        add_problem(result_.errors, where, std::move(message));
    }
    void leave_out(const Node& node, std::string what);

    /// Lists the members of `object` that are not among `used`, and refuses repeated ones.
    void leave_out_others(const Node& object, const std::vector<std::string_view>& used);

    /// From trtype, adrfam, traddr and trsvcid. One that is not RDMA or TCP over IP is listed as left out.
    std::optional<Endpoint> endpoint(const Node& address);

    /// The listener on `endpoint`, new or not.
    Listener& listener(const Endpoint& endpoint, const Origin& origin);
    void add_referral(const Node& address);

    /// Sets the path and type. Returns what is known of the disk, if it is on this machine.
    std::optional<DiskInfo> set_path(Namespace& space, const std::string& path) const;

    Imported finish() &&;

private:
    const ImportOptions& options_;
    Imported result_;
};

/// An absent node for a null, or for a string that is empty or blank.
Node unless_blank(const Node& node);

/// A boolean, or a number or string that is 0 or 1. Absent is false.
bool read_flag(const Node& node);

/// Both targets write zeroes for an identifier that a namespace lacks.
template <class Identifier>
std::optional<Identifier> read_nonzero(const Node& node, Identifier (*parse)(std::string_view)) {
    const auto identifier = unless_blank(node).parsed(parse);
    return identifier == Identifier{} ? std::nullopt : identifier;
}

/// Adds a listener to those of an imported subsystem, which starts with none.
void serve_on(Subsystem& subsystem, const Listener& listener);

void import_nvmet(const Node& root, ImportBuilder& builder);
void import_spdk(const Node& root, ImportBuilder& builder);

}  // namespace nvmeofd::config
