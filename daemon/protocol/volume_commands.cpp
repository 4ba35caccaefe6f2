#include "daemon/protocol/volume_commands.hpp"

#include "config/serialize.hpp"
#include "config/values.hpp"

namespace nvmeofd::protocol {
namespace {

using control::Async;
using control::Service;

template <class Parse>
auto required(Arguments& arguments, const std::string& name, Parse parse) {
    return rpc::parse_argument(name, arguments.required_text(name), parse);
}

control::ChangeOptions options_of(Arguments& arguments) {
    return {.dry_run = arguments.flag("dry_run").value_or(false)};
}

/// Runs the edit in its turn, and then waits until no write that it forbids can land.
Async<Json> edit(Service& service, Async<control::EditResult> steps, control::ChangeOptions options) {
    const control::EditResult result = co_await service.changes.run(std::move(steps));
    if (!options.dry_run) co_await control::await_withdrawal(service.exports, result.withdrawal);
    co_return outcome_view(result, options.dry_run);
}

Async<Json> volume_settings(Service& service, Arguments& arguments) {
    arguments.finish();
    const config::Config& all = service.exports.config();
    const config::Config part{
        .log_level = all.log_level, .pools = all.pools, .remote_management = all.remote_management};
    const state::Directory* const directory = service.exports.store().directory();
    co_return Json{
        {"text", config::serialize(part, config::Secrets::redact)},
        {"state_directory", directory ? Json(std::filesystem::absolute(directory->path()).native()) : Json()},
        {"epoch",
         fmt::format("{}.{}", service.started.time_since_epoch().count(), service.backups.restores())}};
}

Async<Json> served_volumes(Service& service, Arguments& arguments) {
    const std::vector<std::string> listed = arguments.texts("subsystems");
    arguments.finish();
    const std::set<std::string> wanted(listed.begin(), listed.end());
    Json volumes = Json::object();
    for (const config::Subsystem& subsystem : service.exports.config().subsystems) {
        if (!subsystem.volume.empty() && wanted.contains(subsystem.nqn))
            volumes[subsystem.nqn] = volume_view(service.exports, subsystem);
    }
    co_return Json{{"volumes", std::move(volumes)}};
}

Async<Json> serve_volume(Service& service, Arguments& arguments) {
    const control::ServeRequest request{
        .volume = required(arguments, "volume", config::VolumeName::parse_volume),
        .subsystem = arguments.required_text("subsystem"),
        .disk = required(arguments, "disk", config::parse_plain_name),
        .uuid = required(arguments, "uuid", config::parse_uuid),
        .block_size = arguments.block_size()};
    const uint64_t size = arguments.size("size").value_or(0);
    arguments.finish();
    const control::ChangeOptions options;
    const Json result = co_await edit(service, service.volumes.serve(request), options);
    co_await service.volumes.await_online(request.subsystem, size);
    co_return result;
}

Async<Json> unserve_volume(Service& service, Arguments& arguments) {
    const std::string subsystem = arguments.required_text("subsystem");
    const control::ChangeOptions options = options_of(arguments);
    arguments.finish();
    co_return co_await edit(service, service.volumes.unserve(subsystem, options), options);
}

Async<Json> attach_volume(Service& service, Arguments& arguments) {
    const std::string subsystem = arguments.required_text("subsystem");
    config::Host host = arguments.keys();
    host.nqn = arguments.required_text("host");
    const bool read_only = arguments.flag("read_only").value_or(false);
    const control::ChangeOptions options = options_of(arguments);
    arguments.finish();
    co_await service.volumes.await_online(subsystem, 0);
    co_return co_await edit(service, service.volumes.attach(subsystem, host, read_only, options), options);
}

Async<Json> detach_volume(Service& service, Arguments& arguments) {
    const std::string subsystem = arguments.required_text("subsystem");
    const std::optional<std::string> host = arguments.text("host");
    const control::ChangeOptions options = options_of(arguments);
    arguments.finish();
    co_return co_await edit(service, service.volumes.detach(subsystem, host, options), options);
}

Async<Json> pause_writes(Service& service, Arguments& arguments) {
    const std::vector<std::string> subsystems = arguments.texts("subsystems");
    arguments.finish();
    if (std::set(subsystems.begin(), subsystems.end()).size() != subsystems.size())
        rpc::bad_request(R"("subsystems" names one twice)");
    const std::string pause = co_await service.pauses.begin(subsystems);
    co_return Json{{"pause", pause}};
}

Async<Json> resume_writes(Service& service, Arguments& arguments) {
    const std::string pause = arguments.required_text("pause");
    arguments.finish();
    co_return Json{{"lasted", service.pauses.end(pause)}};
}

Async<Json> report_pools(Service& service, Arguments& arguments) {
    std::vector<rpc::PoolReport> pools;
    for (Arguments& pool : arguments.objects("pools")) pools.push_back(rpc::PoolReport::read(pool));
    std::optional<std::string> problem = arguments.text("problem");
    arguments.finish();
    service.exports.pools().store(std::move(pools), std::move(problem));
    co_return Json::object();
}

}  // namespace

VolumeCommand find_volume_command(std::string_view name) {
    static const std::map<std::string_view, VolumeCommand> commands{
        {"volume_settings", volume_settings}, {"served_volumes", served_volumes},
        {"serve_volume", serve_volume},       {"unserve_volume", unserve_volume},
        {"attach_volume", attach_volume},     {"detach_volume", detach_volume},
        {"pause_writes", pause_writes},       {"resume_writes", resume_writes},
        {"report_pools", report_pools}};
    const auto found = commands.find(name);
    return found == commands.end() ? nullptr : found->second;
}

}  // namespace nvmeofd::protocol
