#include "daemon/control/draft.hpp"

#include <algorithm>

#include "config/serialize.hpp"
#include "core/text.hpp"
#include "daemon/control/refusal.hpp"
#include "daemon/state/durable_file.hpp"

namespace nvmeofd::control {
namespace {

/// The NQN's last part, as far as it is harmless in a file's name.
std::string file_label(std::string_view nqn) {
    constexpr size_t longest = 40;
    std::string label(nqn.substr(nqn.rfind(':') + 1).substr(0, longest));
    std::ranges::replace_if(
        label, [](unsigned char letter) { return !std::isalnum(letter) && letter != '-'; }, '_');
    return label;
}

void put_file(const std::filesystem::path& file, const std::optional<std::string>& contents) {
    if (contents) return state::write_durably(file, *contents);
    state::remove_durably(file);
}

}  // namespace

Draft::Draft(std::shared_ptr<const Configuration> base, const Locations& locations)
    : base_(std::move(base)), directory_(config::drop_in_directory(locations.file)) {}

void Draft::declare_subsystem(const std::string& nqn, const std::string& serial) {
    if (!base_->config.find_subsystem(nqn)) entry_of(nqn).serial = serial;
}

void Draft::set_any_host(const std::string& nqn, bool allowed) {
    if (const config::Subsystem* present = base_->config.find_subsystem(nqn)) {
        if (present->allow_any_host == allowed) return;
        insist_on_ours(present->origin, nqn, "subsystem " + quote(nqn));
    }
    entry_of(nqn).allow_any_host = allowed;
}

void Draft::allow(const std::string& nqn, const config::Host& host) {
    const config::Subsystem* subsystem = base_->config.find_subsystem(nqn);
    if (const config::Host* present = subsystem ? subsystem->find_host(host.nqn) : nullptr) {
        insist_on_ours(present->origin, nqn, "host " + quote(host.nqn));
    }
    std::vector<config::Host>& hosts = entry_of(nqn).hosts;
    const auto present = std::ranges::find(hosts, host.nqn, &config::Host::nqn);
    if (present == hosts.end()) return hosts.push_back(host);
    if (host.dhchap_key) present->dhchap_key = host.dhchap_key;
    if (host.dhchap_ctrl_key) present->dhchap_ctrl_key = host.dhchap_ctrl_key;
}

void Draft::deny(const std::string& nqn, const std::string& host_nqn) {
    const config::Subsystem& subsystem = *base_->config.find_subsystem(nqn);
    if (subsystem.allow_any_host) {
        throw Refusal(
            is_ours(subsystem.origin, nqn) ? Refusal::Kind::failed : Refusal::Kind::not_ours,
            fmt::format("{} allows any host ({}), so denying one would not keep it out; turn that off first",
                        quote(nqn), subsystem.origin.text()));
    }
    const config::Host* present = subsystem.find_host(host_nqn);
    if (!present) return;
    insist_on_ours(present->origin, nqn, "host " + quote(host_nqn));
    std::erase_if(entry_of(nqn).hosts, [&](const config::Host& host) { return host.nqn == host_nqn; });
    drop_if_empty(nqn);
}

void Draft::put_namespace(const std::string& nqn, const config::Namespace& wanted) {
    const config::Subsystem* subsystem = base_->config.find_subsystem(nqn);
    if (const config::Namespace* present = subsystem ? subsystem->find_namespace(wanted.nsid) : nullptr) {
        insist_on_ours(present->origin, nqn, state::NamespaceId{nqn, wanted.nsid}.text());
    }
    std::vector<config::Namespace>& namespaces = entry_of(nqn).namespaces;
    const auto present = std::ranges::find(namespaces, wanted.nsid, &config::Namespace::nsid);
    if (present == namespaces.end()) return namespaces.push_back(wanted);
    *present = wanted;
}

void Draft::remove_namespace(const state::NamespaceId& id) {
    const config::Subsystem& subsystem = *base_->config.find_subsystem(id.subsystem);
    insist_on_ours(subsystem.find_namespace(id.nsid)->origin, id.subsystem, id.text());
    std::erase_if(entry_of(id.subsystem).namespaces,
                  [&](const config::Namespace& wanted) { return wanted.nsid == id.nsid; });

    const auto ours = [&](const auto& entry) { return is_ours(entry.origin, id.subsystem); };
    if (subsystem.namespaces.size() > 1 || !ours(subsystem) || !std::ranges::all_of(subsystem.hosts, ours)) {
        return drop_if_empty(id.subsystem);
    }
    open(file_of(id.subsystem)) = {};
    if (base_->config.subsystems.size() == 1) open(listeners_file()) = {};
}

void Draft::add_listener(const config::Endpoint& endpoint) {
    const auto has_it = [&](const config::Config& config) {
        return std::ranges::find(config.listeners, endpoint, &config::Listener::endpoint) !=
               config.listeners.end();
    };
    if (has_it(base_->config) || has_it(open(listeners_file()))) return;
    open(listeners_file()).listeners.push_back({.name = endpoint.text(), .endpoint = endpoint});
}

std::filesystem::path Draft::file_of(const std::string& nqn) const {
    return directory_ / fmt::format("nvmeofctl-{}-{}.json", file_label(nqn), state::short_digest(nqn));
}

std::filesystem::path Draft::listeners_file() const {
    return directory_ / "nvmeofctl-listeners.json";
}

std::vector<FileEdit> Draft::edits() const {
    std::vector<FileEdit> edits;
    for (const auto& [file, contents] : files_) {
        FileEdit edit{.file = file};
        if (const config::Source* source = source_of(file)) {
            if (config::parse_drop_in(*source).config == contents) continue;
            edit.before = source->text;
        }
        if (contents != config::Config{}) edit.after = config::serialize(contents, config::Secrets::reveal);
        if (edit.before != edit.after) edits.push_back(std::move(edit));
    }
    return edits;
}

std::vector<config::Source> Draft::sources() const {
    std::vector<config::Source> sources = base_->sources;
    for (const FileEdit& edit : edits()) {
        std::erase_if(sources,
                      [&](const config::Source& source) { return source.name == edit.file.native(); });
        if (edit.after) sources.push_back({edit.file, *edit.after});
    }
    std::ranges::sort(sources.begin() + 1, sources.end(), {}, &config::Source::name);
    return sources;
}

config::Config& Draft::open(const std::filesystem::path& file) {
    const auto [entry, added] = files_.try_emplace(file);
    const config::Source* source = added ? source_of(file) : nullptr;
    if (source) entry->second = config::parse_drop_in(*source).config;
    return entry->second;
}

config::Subsystem& Draft::entry_of(const std::string& nqn) {
    std::vector<config::Subsystem>& subsystems = open(file_of(nqn)).subsystems;
    const auto entry = std::ranges::find(subsystems, nqn, &config::Subsystem::nqn);
    return entry != subsystems.end() ? *entry : subsystems.emplace_back(config::Subsystem{.nqn = nqn});
}

const config::Source* Draft::source_of(const std::filesystem::path& file) const {
    const auto source = std::ranges::find(base_->sources, file.native(), &config::Source::name);
    return source == base_->sources.end() ? nullptr : &*source;
}

bool Draft::is_ours(const config::Origin& origin, const std::string& nqn) const {
    return origin.file == file_of(nqn).native();
}

void Draft::insist_on_ours(const config::Origin& origin, const std::string& nqn,
                           const std::string& what) const {
    if (is_ours(origin, nqn)) return;
    throw Refusal(Refusal::Kind::not_ours,
                  fmt::format("{} is set in {}, which nvmeofctl does not write; edit it there, and reload",
                              what, origin.text()));
}

void Draft::drop_if_empty(const std::string& nqn) {
    if (is_ours(base_->config.find_subsystem(nqn)->origin, nqn)) return;
    std::erase(open(file_of(nqn)).subsystems, config::Subsystem{.nqn = nqn});
}

void write_edits(const std::vector<FileEdit>& edits) {
    for (const FileEdit& edit : edits) {
        const std::optional<std::string> present = state::read_file(edit.file);
        if (present == edit.before || present == edit.after) continue;
        throw Error(fmt::format("{} has been changed since it was last read; reload first",
                                printable(edit.file.native())));
    }
    for (size_t done = 0; done < edits.size(); ++done) {
        try {
            put_file(edits[done].file, edits[done].after);
        } catch (const Error&) {
            while (done--) put_file(edits[done].file, edits[done].before);
            throw;
        }
    }
}

}  // namespace nvmeofd::control
