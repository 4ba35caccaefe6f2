// backup and restore. A daemon that runs does the work. One that cannot start needs them most, so they also
// work on its files.

#include "daemon/backup/backup.hpp"

#include "config/diff.hpp"
#include "core/resource_limits.hpp"
#include "core/text.hpp"
#include "ctl/commands.hpp"
#include "daemon/backup/formats.hpp"
#include "daemon/backup/restore_files.hpp"
#include "daemon/backup/restore_state.hpp"
#include "daemon/state/reconcile.hpp"

namespace nvmeofd::ctl {
namespace {

std::filesystem::path config_file_of(const Invocation& call) {
    return std::filesystem::absolute(call.config_file.value_or(default_config_file));
}

state::Directory state_directory_of(const Invocation& call) {
    return state::Directory(
        std::filesystem::absolute(call.state_directory.value_or(state::default_directory)));
}

/// Nothing if the command is to work on files. The default files are never taken for another socket's
/// daemon's.
std::optional<Json> ask_if_running(const Context& context) {
    const Invocation& call = context.call;
    if (call.config_file.has_value() != call.state_directory.has_value())
        throw Refusal("usage", "give both --config and --state-dir, or neither");
    if (call.config_file) return std::nullopt;
    try {
        return context.ask();
    } catch (const Refusal& refusal) {
        const bool is_stopped = refusal.code() == ENOENT || refusal.code() == ECONNREFUSED;
        if (!is_stopped || call.socket != default_socket) throw;
        return std::nullopt;
    }
}

Json backup_of_files(const Invocation& call) {
    const std::vector<config::Source> sources = config::read_sources(config_file_of(call));
    const config::Loaded loaded = config::merge(sources);
    if (!loaded.ok()) throw Refusal("invalid_config", "no backup was made", texts_of(loaded.errors));
    config::KeyFiles key_files;
    config::for_each_key(loaded.config, [&](const config::KeySource& source, const auth::KeyFormat& format) {
        if (const auto* const file = std::get_if<config::KeyFile>(&source))
            key_files[file->path] = config::read_key_file(file->path, format).reveal();
    });
    const state::Directory directory = state_directory_of(call);
    if (!std::filesystem::is_directory(directory.path()))
        throw_errno("cannot read " + printable(directory.path().native()), ENOENT);
    const auto configuration = backup::SavedConfiguration::of(sources, std::move(key_files));
    return {{"text", backup::encode(backup::make_backup(directory, configuration, directory.load()))},
            {"warnings", backup::left_out_of_backup(loaded.config)}};
}

/// Files with mistakes say reliably only whom they deny. The rest is what was last in force, if that is
/// known.
backup::Present present_config(const std::filesystem::path& file, const state::Directory& directory) {
    config::Loaded loaded = config::load(file);
    if (loaded.ok()) return {std::move(loaded.config)};
    backup::Present present{.as_of = backup::time_of_last_good(directory)};
    try {
        if (const auto saved = backup::load_last_good(directory, file))
            present.config = config::merge(saved->sources_at(file)).config;
    } catch (const Error& error) {
        if (error.code() != EBADMSG) throw;
    }
    for (const std::string& host : loaded.config.denied_hosts) {
        if (!present.config.denies(host)) present.config.denied_hosts.push_back(host);
    }
    return present;
}

/// The order of the writes is that of daemon/control/backups.hpp.
Json restore_to_files(const Invocation& call) {
    const backup::Backup saved = backup::read_backup(call.target);
    const std::filesystem::path file = config_file_of(call);
    const state::Directory directory = state_directory_of(call);
    const FileDescriptor lock = call.dry_run ? FileDescriptor() : directory.lock({});

    const backup::Present present = present_config(file, directory);
    const backup::RestoredFiles files = backup::plan_files(saved, file, present, directory);
    const config::Config next = config::merge(files.configuration.sources_at(file)).config;
    const backup::RestoredState restored(saved, next, directory);

    std::vector<std::string> warnings = files.notes;
    std::optional<state::State> stored;
    try {
        stored = directory.load();
    } catch (const Error& error) {
        if (error.code() != EBADMSG) throw;
        warnings.emplace_back(
            "the state was damaged or missing, so later disks, switches and failed flushes are forgotten");
    }
    const state::State before = stored.value_or(state::State());
    state::State merged = before;
    restored.merge_into(merged);
    if (auto clashes = state::identity_clashes(merged, next); !clashes.empty())
        throw Refusal("invalid_config", "nothing was restored", std::move(clashes));

    auto effects =
        config::collect<std::string>(config::diff(present.config, next), &config::Change::description);
    std::ranges::move(restored.effects(before, merged), std::back_inserter(effects));
    std::ranges::move(files.effects(), std::back_inserter(effects));
    std::ranges::move(restored.notes(merged), std::back_inserter(warnings));
    if (!call.dry_run) {
        if (!stored) directory.keep_damaged_state();
        if (merged != stored) directory.save(merged);
        restored.write_records();
        backup::merge_denials(directory, files.denials);
        raise_soft_limit(RLIMIT_NOFILE);  // each file that is replaced stays open until all are
        state::replace_durably(files.writes);
        warnings.emplace_back("nvmeofd is not running; start it to serve what was restored");
    }
    return {{"changed", !effects.empty() || merged != stored},
            {"dry_run", call.dry_run},
            {"effects", effects},
            {"warnings", warnings},
            {"problems", Json::array()}};
}

}  // namespace

int make_backup(const Context& context) {
    const std::optional<Json> answer = ask_if_running(context);
    const Json made = answer ? *answer : backup_of_files(context.call);
    backup::write_backup(context.call.target, made.at("text"));
    if (context.printed_as_json({{"file", context.call.target}, {"warnings", made.at("warnings")}}))
        return exit_ok;
    for (const Json& warning : made.at("warnings")) context.warn("warning: " + cell(warning));
    context.say(fmt::format(
        "Done: {} has the configuration, keys, identities and reservations, and no disk's contents",
        context.call.target));
    return exit_ok;
}

int restore_backup(const Context& context) {
    // The daemon opens it by its name, and a pipe has none there.
    if (!std::filesystem::is_regular_file(context.call.target))
        throw Error(fmt::format("there is no file {}", quote(context.call.target)));
    const std::optional<Json> answer = ask_if_running(context);
    return print_outcome(context, answer ? *answer : restore_to_files(context.call));
}

}  // namespace nvmeofd::ctl
