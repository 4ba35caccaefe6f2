#include "daemon/control/configuration.hpp"

#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "daemon/control/refusal.hpp"
#include "daemon/state/drop_in_names.hpp"

namespace nvmeofd::control {
namespace {

[[noreturn]] void refuse_configuration(std::vector<std::string> mistakes) {
    const std::string summary = fmt::format("the configuration was refused: {} {}", mistakes.size(),
                                            mistakes.size() == 1 ? "mistake" : "mistakes");
    throw Refusal(Refusal::Kind::invalid_config, summary, std::move(mistakes));
}

std::optional<config::HostKeys> credentials_in(const Configuration& base, const std::string& subsystem_nqn,
                                               const config::Host& host) {
    const auto held = base.credentials.find({subsystem_nqn, host.nqn});
    if (held == base.credentials.end()) return std::nullopt;
    if (*base.config.find_subsystem(subsystem_nqn)->find_host(host.nqn) != host) return std::nullopt;
    return held->second;
}

/// The entries of `all` that belong to the subsystem `nqn`.
template <class Credentials>
auto credentials_of(Credentials& all, const std::string& nqn) {
    return std::pair(all.lower_bound({nqn, ""}), all.lower_bound({nqn + '\0', ""}));
}

Configuration validate(const Configuration& base, config::Files files, const Locations& locations,
                       const config::KeyFiles& key_files = {}) {
    config::Loaded loaded = files.merge(base.scope);
    Configuration result{.files = std::move(files),
                         .scope = base.scope,
                         .config = std::move(loaded.config),
                         .warnings = texts_of(loaded.warnings)};
    std::vector<std::string> mistakes = texts_of(loaded.errors);
    for (const config::Subsystem& subsystem : result.config.subsystems) {
        for (const config::Host& host : subsystem.hosts) {
            if (!host.has_key()) continue;
            try {
                const std::optional<config::HostKeys> held = credentials_in(base, subsystem.nqn, host);
                result.credentials.emplace(
                    std::pair(subsystem.nqn, host.nqn),
                    held ? *held : config::read_keys(host, locations.credentials, key_files));
            } catch (const Error& error) {
                mistakes.emplace_back(error.what());
            }
        }
    }
    if (!mistakes.empty()) refuse_configuration(std::move(mistakes));
    return result;
}

}  // namespace

config::KeyFiles Configuration::key_files() const {
    config::KeyFiles all;
    for (const config::Subsystem& subsystem : config.subsystems) {
        for (const config::Host& host : subsystem.hosts) {
            if (host.has_key())
                all.merge(config::key_files_of(host, credentials.at({subsystem.nqn, host.nqn})));
        }
    }
    return all;
}

Configuration Configuration::part(const config::Scope& wanted) const {
    config::Loaded loaded = files.merge(wanted);
    const auto [first, last] =
        wanted ? credentials_of(credentials, *wanted) : std::pair(credentials.begin(), credentials.end());
    return {files, wanted, std::move(loaded.config), {first, last}, texts_of(loaded.warnings)};
}

void Configuration::replace(Configuration part) {
    if (!part.scope) {
        *this = std::move(part);
        return;
    }
    files = std::move(part.files);
    const auto [first, last] = credentials_of(credentials, *part.scope);
    credentials.erase(first, last);
    credentials.merge(part.credentials);

    std::vector<config::Subsystem>& all = config.subsystems;
    auto place = std::ranges::find(all, *part.scope, &config::Subsystem::nqn);
    if (part.config.subsystems.empty()) {
        if (place != all.end()) all.erase(place);
        return;
    }
    config::Subsystem& next = part.config.subsystems.front();
    if (place == all.end()) {
        // Where a reload would put it: drop-ins follow the main file, in name order.
        const auto comes_later = [&](const config::Subsystem& other) {
            return other.origin.file > next.origin.file && files.find_drop_in(other.origin.file);
        };
        place = all.emplace(std::ranges::find_if(all, comes_later));
    }
    *place = std::move(next);
}

Configuration read_configuration(const Locations& locations, const std::filesystem::path& candidate) {
    std::vector<config::Source> sources;
    try {
        sources = config::read_sources(locations.file, candidate);
    } catch (const Error& error) {
        refuse_configuration({error.what()});
    }
    return validate({}, config::Files(sources), locations);
}

Configuration configuration_of(const backup::SavedConfiguration& saved, const Locations& locations) {
    return validate({}, config::Files(saved.sources_at(locations.file)), locations, saved.key_files);
}

Configuration amend_configuration(const Configuration& base, const std::vector<FileEdit>& edits,
                                  const Locations& locations) {
    config::Files files = base.files;
    for (const FileEdit& edit : edits) files.replace(edit.file, edit.after);
    // The next start would refuse them. A denial adds a few bytes, and must not fail for that.
    const auto grows = [](const FileEdit& edit) {
        return edit.after.value_or("").size() > edit.before.value_or("").size() &&
               edit.file.filename() != state::denials_drop_in;
    };
    if (std::ranges::any_of(edits, grows) && !files.are_within_limits()) {
        refuse_configuration({fmt::format("the configuration would pass its limit of {} drop-ins or {}",
                                          config::max_drop_ins, format_bytes(config::max_total_bytes))});
    }
    Configuration result = validate(base, std::move(files), locations);
    const std::set<std::string> known(base.warnings.begin(), base.warnings.end());
    std::erase_if(result.warnings, [&](const std::string& warning) { return known.contains(warning); });
    return result;
}

}  // namespace nvmeofd::control
