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

bool is_dry_run(Arguments& arguments) {
    return arguments.flag("dry_run").value_or(false);
}

/// Runs the edit in its turn, and then waits until no write that it forbids can land.
Async<Json> edit(Service& service, Async<control::EditResult> steps, bool dry_run = false) {
    const control::EditResult result = co_await service.changes.run(std::move(steps));
    if (!dry_run) co_await control::await_withdrawal(service.exports, result.withdrawal);
    co_return outcome_view(result, dry_run);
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
    const std::optional<std::string> name = arguments.text("volume");
    arguments.finish();
    const std::set<std::string> wanted(listed.begin(), listed.end());
    Json volumes = Json::object();
    for (const config::Subsystem& subsystem : service.exports.config().subsystems) {
        if (!subsystem.volume.empty() && (subsystem.volume == name || wanted.contains(subsystem.nqn)))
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
    const Json result = co_await edit(service, service.volumes.serve(request));
    co_await service.volumes.await_online(request.subsystem, size);
    co_return result;
}

Async<Json> unserve_volume(Service& service, Arguments& arguments) {
    const std::string subsystem = arguments.required_text("subsystem");
    const bool dry_run = is_dry_run(arguments);
    const bool for_good = arguments.flag("for_good").value_or(false) && !dry_run;
    arguments.finish();
    const Json result = co_await edit(service, service.volumes.unserve(subsystem, dry_run), dry_run);
    if (for_good) co_await edit(service, service.volumes.forget(subsystem));
    co_return result;
}

Async<Json> attach_volume(Service& service, Arguments& arguments) {
    control::AttachRequest request{.subsystem = arguments.required_text("subsystem"),
                                   .host = arguments.keys(),
                                   .read_only = arguments.flag("read_only").value_or(false),
                                   .known_hosts = arguments.texts("known_hosts"),
                                   .dry_run = is_dry_run(arguments)};
    request.host.nqn = arguments.required_text("host");
    arguments.finish();
    co_return co_await edit(service, service.volumes.attach(request), request.dry_run);
}

Async<Json> detach_volume(Service& service, Arguments& arguments) {
    const std::string subsystem = arguments.required_text("subsystem");
    const std::optional<std::string> host = arguments.text("host");
    const bool dry_run = is_dry_run(arguments);
    arguments.finish();
    const Json result = co_await edit(service, service.volumes.detach(subsystem, host, dry_run), dry_run);
    if (!dry_run) co_await service.volumes.await_sole_use(subsystem);
    co_return result;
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
    const std::optional<std::string> pause = arguments.text("pause");
    arguments.finish();
    if (!pause) service.pauses.end_all();
    co_return Json{{"lasted", pause && service.pauses.end(*pause)}};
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
