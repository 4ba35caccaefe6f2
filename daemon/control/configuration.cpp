#include "daemon/control/configuration.hpp"

#include "config/keys.hpp"
#include "daemon/control/refusal.hpp"

namespace nvmeofd::control {
namespace {

[[noreturn]] void refuse_configuration(std::vector<std::string> mistakes) {
    const std::string summary = fmt::format("the configuration was refused: {} {}", mistakes.size(),
                                            mistakes.size() == 1 ? "mistake" : "mistakes");
    throw Refusal(Refusal::Kind::invalid_config, summary, std::move(mistakes));
}

std::optional<auth::Credentials> credentials_in(const Configuration& base, const std::string& subsystem_nqn,
                                                const config::Host& host) {
    const auto held = base.credentials.find({subsystem_nqn, host.nqn});
    if (held == base.credentials.end()) return std::nullopt;
    if (*base.config.find_subsystem(subsystem_nqn)->find_host(host.nqn) != host) return std::nullopt;
    return held->second;
}

}  // namespace

Configuration read_configuration(const Locations& locations) {
    std::vector<config::Source> sources;
    try {
        sources = config::read_sources(locations.file);
    } catch (const Error& error) {
        refuse_configuration({error.what()});
    }
    return amend_configuration({}, std::move(sources), locations);
}

Configuration amend_configuration(const Configuration& base, std::vector<config::Source> sources,
                                  const Locations& locations) {
    config::Loaded loaded = config::merge(sources);
    Configuration result{.sources = std::move(sources), .config = std::move(loaded.config)};
    for (const config::Problem& warning : loaded.warnings) result.warnings.push_back(warning.text());

    std::vector<std::string> mistakes;
    mistakes.reserve(loaded.errors.size());
    for (const config::Problem& error : loaded.errors) mistakes.push_back(error.text());
    for (const config::Subsystem& subsystem : result.config.subsystems) {
        for (const config::Host& host : subsystem.hosts) {
            try {
                std::optional<auth::Credentials> keys = credentials_in(base, subsystem.nqn, host);
                if (!keys) keys = config::read_credentials(host, locations.credentials);
                if (keys) result.credentials.emplace(std::pair(subsystem.nqn, host.nqn), *keys);
            } catch (const Error& error) {
                mistakes.emplace_back(error.what());
            }
        }
    }
    if (!mistakes.empty()) refuse_configuration(std::move(mistakes));
    return result;
}

}  // namespace nvmeofd::control
