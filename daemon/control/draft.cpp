#include "daemon/control/draft.hpp"

#include <algorithm>

#include "config/serialize.hpp"
#include "core/text.hpp"
#include "daemon/control/refusal.hpp"

namespace nvmeofd::control {
namespace {

constexpr std::string_view deny_all_hint =
    "; `nvmeofctl deny HOST --all` keeps a host out of every subsystem at once";

/// A renamed subsystem leaves one file and enters another. A crash between those two steps would lose it, or
/// declare its disks twice. So the old file gets the new text, and then the new name.
std::vector<state::Replacement> replacements_for(const std::vector<FileEdit>& edits) {
    const auto find_subsystem_file = [&](std::optional<std::string> FileEdit::*absent) {
        return std::ranges::find_if(edits, [&](const FileEdit& edit) {
            return !(edit.*absent) && edit.file.filename() != state::listeners_drop_in &&
                   edit.file.filename() != state::denials_drop_in;
        });
    };
    const auto left = find_subsystem_file(&FileEdit::after);
    const auto entered = find_subsystem_file(&FileEdit::before);
    const bool renames = left != edits.end() && entered != edits.end();
    std::vector<state::Replacement> replacements;
    if (renames) replacements = {{left->file, entered->after}, {entered->file, entered->after, left->file}};
    for (auto edit = edits.begin(); edit != edits.end(); ++edit) {
        if (!renames || (edit != left && edit != entered)) replacements.push_back({edit->file, edit->after});
    }
    return replacements;
}

}  // namespace

Draft::Draft(const Configuration& base, const Locations& locations)
    : base_(&base), directory_(config::drop_in_directory(locations.file)) {}

void Draft::declare_subsystem(const std::string& nqn, const std::string& serial, const std::string& volume) {
    if (base_->config.find_subsystem(nqn)) return;
    entry_of(nqn).serial = serial;
    entry_of(nqn).volume = volume;
    withdraw_from_listeners(nqn);  // which still have it if its drop-in was deleted by hand
}

void Draft::set_any_host(const std::string& nqn, bool allowed) {
    if (allowed && needs_keys(nqn)) {
        throw Error(quote(nqn) + R"( is under "require_authentication", so it cannot be open to any host; )"
                                 "allow each host with --dhchap-key-file");
    }
    if (const config::Subsystem* present = base_->config.find_subsystem(nqn)) {
        if (present->allow_any_host == allowed) return;
        require_ours(present->origin, nqn, "subsystem " + quote(nqn));
    }
    entry_of(nqn).allow_any_host = allowed;
}

void Draft::allow(const std::string& nqn, const config::Host& host) {
    if (base_->config.denies(host.nqn))
        throw Error(quote(host.nqn) +
                    " is denied on every subsystem; lift that first, with `nvmeofctl allow HOST --all`");
    const config::Subsystem* subsystem = base_->config.find_subsystem(nqn);
    const config::Host* listed = subsystem ? subsystem->find_host(host.nqn) : nullptr;
    if (host.tls_derivation && !host.tls_key && !(listed && listed->tls_key)) {
        throw Refusal(
            Refusal::Kind::invalid_config,
            fmt::format("{} has no TLS key to derive from; give --tls-key-file too", quote(host.nqn)));
    }
    if (!host.dhchap_key && !(listed && listed->dhchap_key)) {
        if (needs_keys(nqn) && !host.tls_key && !(listed && listed->tls_key)) {
            throw Error(
                fmt::format(R"({} needs a key, as "require_authentication" is set; give --dhchap-key-file)",
                            quote(host.nqn)));
        }
        if (host.dhchap_ctrl_key) {
            throw Refusal(Refusal::Kind::invalid_config,
                          fmt::format("{} has no key of its own, which a controller key needs; give "
                                      "--dhchap-key-file too",
                                      quote(host.nqn)));
        }
    }
    if (listed && repeats_keys(nqn, *listed, host)) return;
    if (listed) require_ours(listed->origin, nqn, "host " + quote(host.nqn));
    std::vector<config::Host>& hosts = entry_of(nqn).hosts;
    config::Host* present = config::find_by(hosts, &config::Host::nqn, host.nqn);
    if (!present) return hosts.push_back(host);
    if (host.dhchap_key) present->dhchap_key = host.dhchap_key;
    if (host.dhchap_ctrl_key) present->dhchap_ctrl_key = host.dhchap_ctrl_key;
    if (host.tls_key) present->tls_key = host.tls_key;
    if (host.tls_derivation) present->tls_derivation = host.tls_derivation;
}

void Draft::deny(const std::string& nqn, const std::string& host_nqn) {
    const config::Subsystem& subsystem = *base_->config.find_subsystem(nqn);
    if (subsystem.allow_any_host && !needs_keys(nqn) && !base_->config.denies(host_nqn)) {
        throw Refusal(
            is_ours(subsystem.origin, nqn) ? Refusal::Kind::failed : Refusal::Kind::not_ours,
            fmt::format(
                "{} allows any host ({}), so denying one would not keep it out; turn that off first{}",
                quote(nqn), subsystem.origin.text(), deny_all_hint));
    }
    const config::Host* present = subsystem.find_host(host_nqn);
    if (!present) return;
    if (!is_ours(present->origin, nqn)) {
        if (base_->config.denies(host_nqn)) return;
        refuse_foreign(present->origin, "host " + quote(host_nqn), deny_all_hint);
    }
    std::erase_if(entry_of(nqn).hosts, [&](const config::Host& host) { return host.nqn == host_nqn; });
    drop_if_empty(nqn);
}

void Draft::set_denied_everywhere(const std::string& host, bool denied) {
    if (base_->config.denies(host) == denied) return;
    const std::filesystem::path file = directory_ / state::denials_drop_in;
    if (denied) return open(file).denied_hosts.push_back(host);
    for (const config::Source& source : base_->files.sources()) {
        if (source.name == file.native()) continue;
        const bool is_main = !base_->files.find_drop_in(source.name);
        if ((is_main ? config::parse(source) : config::parse_drop_in(source)).config.denies(host))
            refuse_foreign({source.name, "denied_hosts"}, "the denial of " + quote(host));
    }
    std::erase(open(file).denied_hosts, host);
}

void Draft::put_namespace(const std::string& nqn, const config::Namespace& wanted) {
    const config::Subsystem* subsystem = base_->config.find_subsystem(nqn);
    if (const config::Namespace* present = subsystem ? subsystem->find_namespace(wanted.nsid) : nullptr) {
        if (*present == wanted) return;
        require_same_volume(nqn, *present, wanted);
        require_ours(present->origin, nqn, state::NamespaceId{nqn, wanted.nsid}.text());
    }
    std::vector<config::Namespace>& namespaces = entry_of(nqn).namespaces;
    const auto present = std::ranges::find(namespaces, wanted.nsid, &config::Namespace::nsid);
    if (present == namespaces.end()) return namespaces.push_back(wanted);
    *present = wanted;
}

void Draft::remove_namespace(const state::NamespaceId& id) {
    const config::Subsystem& subsystem = *base_->config.find_subsystem(id.subsystem);
    require_ours(subsystem.find_namespace(id.nsid)->origin, id.subsystem, id.text());
    std::erase_if(entry_of(id.subsystem).namespaces,
                  [&](const config::Namespace& wanted) { return wanted.nsid == id.nsid; });

    const auto ours = [&](const auto& entry) { return is_ours(entry.origin, id.subsystem); };
    if (subsystem.namespaces.size() > 1 || !ours(subsystem) || !std::ranges::all_of(subsystem.hosts, ours)) {
        return drop_if_empty(id.subsystem);
    }
    open(file_of(id.subsystem)) = {};
    if (base_->config.subsystems.size() == 1) open(listeners_file()) = {};
    withdraw_from_listeners(id.subsystem);
}

void Draft::revert(const std::vector<FileEdit>& edits) {
    for (const FileEdit& edit : edits)
        open(edit.file) =
            edit.before ? config::parse_drop_in({edit.file, *edit.before}).config : config::Config{};
}

std::filesystem::path Draft::file_of(const std::string& nqn) const {
    return directory_ / state::subsystem_drop_in(nqn);
}

std::vector<FileEdit> Draft::edits() const {
    std::vector<FileEdit> edits;
    for (const auto& [file, contents] : files_) {
        FileEdit edit{.file = file};
        if (const config::Source* source = base_->files.find_drop_in(file)) {
            if (config::parse_drop_in(*source).config == contents) continue;
            edit.before = source->text;
        }
        if (contents != config::Config{}) edit.after = config::serialize(contents, config::Secrets::reveal);
        if (edit.before != edit.after) edits.push_back(std::move(edit));
    }
    return edits;
}

config::Scope Draft::scope() const {
    std::set<std::string> named;
    for (const FileEdit& edit : edits()) {
        for (const std::optional<std::string>& text : {edit.before, edit.after}) {
            const config::Loaded contents = config::parse_drop_in({edit.file, text.value_or("{}")});
            if (!contents.ok() || !contents.config.listeners.empty() || !contents.config.denied_hosts.empty())
                return std::nullopt;
            for (const config::Subsystem& subsystem : contents.config.subsystems) named.insert(subsystem.nqn);
        }
    }
    return named.size() == 1 ? config::Scope(*named.begin()) : std::nullopt;
}

config::Config& Draft::open(const std::filesystem::path& file) {
    const auto [entry, added] = files_.try_emplace(file);
    const config::Source* source = added ? base_->files.find_drop_in(file) : nullptr;
    if (source) entry->second = config::parse_drop_in(*source).config;
    return entry->second;
}

config::Subsystem& Draft::entry_of(const std::string& nqn) {
    std::vector<config::Subsystem>& subsystems = open(file_of(nqn)).subsystems;
    const auto entry = std::ranges::find(subsystems, nqn, &config::Subsystem::nqn);
    return entry != subsystems.end() ? *entry : subsystems.emplace_back(config::Subsystem{.nqn = nqn});
}

bool Draft::is_ours(const config::Origin& origin, const std::string& nqn) const {
    return origin.file == file_of(nqn).native();
}

void Draft::require_ours(const config::Origin& origin, const std::string& nqn,
                         const std::string& what) const {
    if (!is_ours(origin, nqn)) refuse_foreign(origin, what);
}

void Draft::refuse_foreign(const config::Origin& origin, const std::string& what, std::string_view hint) {
    throw Refusal(Refusal::Kind::not_ours,
                  fmt::format("{} is set in {}, which nvmeofctl does not write; edit it there, and reload{}",
                              what, origin.text(), hint));
}

bool Draft::repeats_keys(const std::string& nqn, const config::Host& listed,
                         const config::Host& given) const {
    const auto repeats = [](const std::optional<config::KeySource>& source,
                            const std::optional<auth::Key>& held) {
        return !source || (held && *source == config::KeySource(*held));
    };
    const auto [dhchap, tls] =
        listed.has_key() ? base_->credentials.at({nqn, listed.nqn}) : config::HostKeys{};
    return repeats(given.dhchap_key, dhchap ? std::optional(dhchap->host_key) : std::nullopt) &&
           repeats(given.dhchap_ctrl_key, dhchap ? dhchap->controller_key : std::nullopt) &&
           repeats(given.tls_key, tls ? std::optional(tls->key) : std::nullopt) &&
           (!given.tls_derivation || (tls && tls->derivation == given.tls_derivation));
}

bool Draft::needs_keys(const std::string& nqn) const {
    const config::Subsystem* subsystem = base_->config.find_subsystem(nqn);
    return subsystem ? base_->config.requires_authentication(*subsystem)
                     : base_->config.require_authentication;
}

void Draft::drop_if_empty(const std::string& nqn) {
    if (is_ours(base_->config.find_subsystem(nqn)->origin, nqn)) return;
    std::erase(open(file_of(nqn)).subsystems, config::Subsystem{.nqn = nqn});
}

void write_edits(const std::vector<FileEdit>& edits, state::Cancellation& cancellation) {
    for (const FileEdit& edit : edits) {
        const std::optional<std::string> present = state::read_file(edit.file);
        if (present == edit.before || present == edit.after) continue;
        throw Error(fmt::format("{} has been changed since it was last read; reload first",
                                printable(edit.file.native())));
    }
    state::replace_durably(replacements_for(edits), &cancellation);
}

}  // namespace nvmeofd::control
