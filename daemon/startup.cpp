#include "daemon/startup.hpp"

#include "core/text.hpp"
#include "daemon/control/plan.hpp"
#include "daemon/control/refusal.hpp"

namespace nvmeofd::program {
namespace {

/// A daemon that was killed takes a moment to release its lock.
constexpr std::chrono::seconds lock_timeout(5);

/// Where systemd puts the credentials while the service runs.
constexpr const char* service_credentials = "/run/credentials/nvmeofd.service";

control::Locations locations_of(const Options& options, const char* default_credentials = "") {
    const char* credentials = std::getenv("CREDENTIALS_DIRECTORY");
    return {std::filesystem::absolute(options.config_file), credentials ? credentials : default_credentials};
}

/// Anybody may try the daemon out, or check a file, without access to the system's state.
bool can_do_without_state(const Options& options, const Error& error) {
    return options.state_directory == state::default_directory &&
           (error.code() == EACCES || error.code() == EPERM || error.code() == EROFS);
}

void print_line(std::string_view label, std::string_view text) {
    fmt::print(stderr, "{}: {}\n", label, printable(text));
}

/// Sets the locations and the configuration.
Startup configure(const Options& options, const control::Locations& locations) {
    const state::Directory directory(options.state_directory);
    Startup startup{.locations = locations};
    std::optional<control::Configuration> on_disk;
    try {
        on_disk = control::read_configuration(locations, options.candidate);
    } catch (const control::Refusal& refusal) {
        if (!options.last_good) throw;
        for (const std::string& mistake : refusal.details()) log::warning("{}", mistake);
    }
    if (!options.last_good) return {locations, std::move(*on_disk)};
    try {
        const std::optional<backup::SavedConfiguration> saved =
            backup::load_last_good(directory, locations.file);
        if (!saved && on_disk) return {locations, std::move(*on_disk)};
        if (!saved)
            throw Error(
                "no configuration has been in force with this state directory, so there is no last good one");
        startup.configuration = control::configuration_of(*saved, locations);
    } catch (const Error& error) {
        throw control::Refusal::from(error);
    }
    startup.is_last_good = !on_disk || on_disk->config != startup.configuration.config ||
                           on_disk->credentials != startup.configuration.credentials;
    if (!startup.is_last_good) startup.configuration = std::move(*on_disk);
    return startup;
}

void check_state(const Options& options, const config::Config& config) {
    const state::Directory directory(options.state_directory);
    state::State stored;
    try {
        stored = directory.load();
    } catch (const Error& error) {
        if (!can_do_without_state(options, error)) throw;
        return print_line("warning", fmt::format("the state was not checked: {}", error.what()));
    }
    control::check_identities(stored, config);
    for (const auto& [id, disk] : stored.disks) {
        try {
            if (!disk.retired) directory.load_record(disk.identity);
        } catch (const Error& error) {
            // A damaged record keeps its namespace offline under any release, so it need not stop an upgrade.
            if (error.code() != EBADMSG) throw;
            print_line("warning", fmt::format("{} would stay offline: {}", id.text(), error.what()));
        }
    }
}

}  // namespace

Startup prepare(const Options& options) {
    Startup startup = configure(options, locations_of(options));

    const state::Directory directory(std::filesystem::absolute(options.state_directory));
    try {
        startup.lock = directory.lock(lock_timeout);
        startup.state = directory.load();
        startup.directory = directory;
    } catch (const Error& error) {
        if (error.code() == EBADMSG || error.code() == ENOTSUP) throw control::Refusal::from(error);
        if (error.code() == EBUSY) throw;
        startup.directory_problem =
            fmt::format("{}; choose a usable state directory with --state-dir", error.what());
        if (!can_do_without_state(options, error)) throw Error(startup.directory_problem);
        startup.lock = {};
    }
    control::check_identities(startup.state, startup.configuration.config);
    return startup;
}

bool check(const Options& options) {
    try {
        const control::Configuration configuration =
            configure(options, locations_of(options, service_credentials)).configuration;
        for (const std::string& warning : configuration.warnings) print_line("warning", warning);
        check_state(options, configuration.config);
    } catch (const Error& error) {
        const control::Refusal refusal = control::Refusal::from(error);
        for (const std::string& detail : refusal.details()) print_line("error", detail);
        print_line("nvmeofd", refusal.what());
        return false;
    }
    fmt::print("{} is valid\n",
               printable(options.candidate.empty() ? options.config_file : options.candidate));
    return true;
}

}  // namespace nvmeofd::program
