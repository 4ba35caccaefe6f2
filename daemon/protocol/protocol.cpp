#include "daemon/protocol/protocol.hpp"

#include "config/serialize.hpp"
#include "config/spelling.hpp"
#include "config/values.hpp"
#include "core/text.hpp"
#include "daemon/protocol/views.hpp"
#include "daemon/protocol/volume_commands.hpp"
#include "daemon/state/identity.hpp"
#include "daemon/state/reconcile.hpp"

namespace nvmeofd::protocol {
namespace {

using control::Async;
using rpc::bad_request;
using rpc::parse_argument;

/// One request, from its arguments to its result.
class Request {
public:
    Request(control::Service& service, Arguments arguments)
        : service_(service), arguments_(std::move(arguments)) {}

    Async<Json> dispatch() {
        const std::string command = arguments_.required_text("command");
        if (command == "status") return look(status_view);
        if (command == "health") return show_health();
        if (command == "connections") return look(connections_view);
        if (command == "statistics") return look(statistics_view);
        if (command == "config") return show_config();
        if (command == "backup") return make_backup();
        if (const VolumeCommand run = find_volume_command(command)) return run(service_, arguments_);

        options_.dry_run = flag("dry_run");
        if (command == "reload") return reload();
        if (command == "restore") return restore();
        if (command == "set") return set();
        if (command == "unlisten") return unlisten();
        if (command == "export") return add_export();
        if (command == "unexport") return remove_export();
        if (command == "allow" || command == "deny") return set_access(command == "allow");
        if (command == "disable" || command == "enable") return set_disabled(command == "disable");
        if (command == "adopt") return adopt();
        if (command == "drain" || command == "undrain") return set_drained(command == "drain");
        if (command == "disconnect") return disconnect();
        bad_request("unknown command " + quote(config::shown_name(command)));
    }

private:
    /// Runs `steps` through the ChangeQueue. Call it after reading all arguments.
    template <class T>
    Async<T> change(Async<T> steps) {
        arguments_.finish();
        return service_.changes.run(std::move(steps));
    }

    /// Also takes "force".
    control::ChangeOptions forcible() {
        options_.force = flag("force");
        return options_;
    }

    Async<Json> report(const control::Outcome& outcome) {
        const Json result = outcome_view(outcome, options_.dry_run);
        if (options_.dry_run) co_return result;
        co_return co_await when_withdrawn(result, outcome.withdrawal);
    }

    Async<Json> report_edit(const control::EditResult& edit) {
        const Json result = options_.dry_run ? outcome_view(edit, true) : edit_view(edit);
        if (options_.dry_run) co_return result;
        co_return co_await when_withdrawn(result, edit.withdrawal);
    }

    /// Returns `result` once no write that the change forbids can land.
    Async<Json> when_withdrawn(const Json& result, const control::Withdrawal& withdrawal) {
        try {
            co_await control::await_withdrawal(service_.exports, withdrawal);
        } catch (control::Refusal& refusal) {
            for (const char* member : {"effects", "warnings"}) {
                for (const Json& line : result.value(member, Json::array())) refusal.add_detail(line);
            }
            throw;
        }
        co_return result;
    }

    Async<Json> look(Json (*view)(const control::Service&, const control::Observation&)) {
        arguments_.finish();
        const control::Observation* seen = nullptr;
        const auto observe = [&](const control::Callback& observed) {
            service_.observer.observe([&seen, observed](const control::Observation& latest) {
                seen = &latest;
                observed();
            });
        };
        co_await control::with_timeout(control::no_timeout, observe);
        co_return view(service_, *seen);
    }

    Async<Json> show_health() {
        co_await service_.reloader.file_check().refresh();
        co_return co_await look(health_view);
    }

    Async<Json> make_backup() {
        const std::string text = co_await change(service_.backups.make());
        co_await service_.reloader.file_check().refresh();
        std::vector<std::string> warnings = backup::left_out_of_backup(service_.exports.config());
        if (!service_.reloader.file_check().mistakes().empty())
            warnings.emplace_back(
                "the files on disk are broken, and the backup has the configuration that is in force");
        co_return Json{{"text", text}, {"warnings", warnings}};
    }

    Async<Json> restore() {
        const std::string file = arguments_.required_text("file");
        if (!file.starts_with('/')) bad_request("\"file\" has to be absolute");
        const control::Outcome outcome = co_await change(service_.backups.restore(file, forcible()));
        co_return co_await report(outcome);
    }

    Async<Json> set() {
        const control::SetRequest request = set_request();
        const control::EditResult result = co_await change(service_.setter.set(request));
        co_return co_await report_edit(result);
    }

    control::SetRequest set_request() {
        using Kind = control::SetRequest::Kind;
        const auto parse_kind = [](const std::string& word) {
            return static_cast<Kind>(config::Keywords{{"disk", "host", "subsystem", "listener"}}.parse(word));
        };
        control::SetRequest request{
            .kind = parse_argument("kind", arguments_.required_text("kind"), parse_kind),
            .options = forcible()};
        if (request.kind != Kind::listener)
            request.name = request.kind == Kind::disk ? namespace_name() : subsystem_name();
        if (request.kind == Kind::host) request.entry = arguments_.required_text("host");
        if (request.kind == Kind::listener) request.entry = arguments_.required_text("listener");
        for (Arguments& setting : arguments_.objects("settings")) {
            request.settings.push_back({setting.required_text("key"), setting.secret("value")});
            setting.finish();
        }
        if (request.settings.empty()) bad_request(R"("settings" is required)");
        return request;
    }

    Async<Json> unlisten() {
        const std::string listener = arguments_.required_text("listener");
        const control::EditResult result =
            co_await change(service_.editor.remove_listener(listener, forcible()));
        co_return co_await report_edit(result);
    }

    Async<Json> show_config() {
        const auto secrets = flag("secrets") ? config::Secrets::reveal : config::Secrets::redact;
        arguments_.finish();
        const auto filled = state::with_identities(service_.exports.config(), service_.exports.state());
        co_return Json{{"text", config::serialize(filled, secrets)}};
    }

    Async<Json> reload() {
        const control::ReloadResult result = co_await change(service_.reloader.reload(forcible()));
        co_return co_await when_withdrawn(reload_view(result), result.withdrawal);
    }

    Async<Json> add_export() {
        const control::ExportRequest request = export_request();
        const control::EditResult result = co_await change(service_.exporter.add_export(request));
        if (options_.dry_run) co_return outcome_view(result, true);
        co_return co_await when_withdrawn(export_view(service_.exports, result), result.withdrawal);
    }

    control::ExportRequest export_request() {
        control::ExportRequest request{.path = absolute_path(arguments_.required_text("path")),
                                       .subsystem = arguments_.text("subsystem"),
                                       .nsid = arguments_.number("nsid", 1, spec::max_nsid),
                                       .size = arguments_.size("size"),
                                       .block_size = arguments_.block_size(),
                                       .read_only = arguments_.flag("read_only"),
                                       .allow_any_host = flag("allow_any_host"),
                                       .only_hosts = flag("only_hosts"),
                                       .options = forcible()};
        request.ssd = config::ssd_named(request.path);
        if (request.ssd) request.ssd->serial = arguments_.text("device_serial").value_or("");
        for (std::string& host : arguments_.texts("hosts")) request.hosts.push_back({.nqn = std::move(host)});
        if (request.only_hosts && request.hosts.empty()) bad_request(R"("only_hosts" needs "hosts")");
        read_keys(request.hosts.size() == 1 ? request.hosts.data() : nullptr, R"(exactly one in "hosts")");
        for (Arguments& listener : arguments_.objects("listen")) {
            request.listen.push_back(
                {parse_argument("address", listener.required_text("address"), config::parse_address),
                 static_cast<uint16_t>(listener.number("port", 1, UINT16_MAX).value_or(default_port)),
                 listener.parsed("transport", config::parse_keyword<Transport>).value_or(Transport::rdma)});
            listener.finish();
        }
        return request;
    }

    Async<Json> remove_export() {
        const control::NamespaceName name = namespace_name();
        const control::EditResult result = co_await change(service_.editor.remove_export(name, forcible()));
        co_return co_await report_edit(result);
    }

    Async<Json> set_access(bool allowed) {
        control::AccessRequest request{.allowed = allowed, .options = options_};
        if (flag("all")) {
            request.host = {.nqn = arguments_.required_text("host")};
            const control::EditResult result =
                co_await change(service_.editor.set_access_everywhere(request));
            co_return co_await report_edit(result);
        }
        request.subsystem = subsystem_name();
        if (const std::optional<std::string> host = arguments_.text("host")) request.host = {.nqn = *host};
        if (allowed) read_keys(request.host ? &*request.host : nullptr, R"("host")");
        if (flag("any_host") == request.host.has_value()) bad_request(R"(give either "host" or "any_host")");
        const control::EditResult result = co_await change(service_.editor.set_access(request));
        co_return co_await report_edit(result);
    }

    Async<Json> set_disabled(bool disabled) {
        if (!disabled && flag("all")) {
            const control::Outcome outcome =
                co_await change(service_.maintenance.enable_all(options_.dry_run));
            co_return co_await report(outcome);
        }
        const control::NamespaceName name = namespace_name();
        const control::DiskChange result =
            co_await change(service_.maintenance.set_disabled(name, disabled, options_.dry_run));
        if (!options_.dry_run) co_return disk_view(result.changed, *result.disk);
        co_return rpc::forecast(result.changed,
                                (disabled ? "disable " : "enable ") + result.disk->id().text());
    }

    Async<Json> adopt() {
        if (flag("all")) {
            const control::Outcome outcome = co_await change(service_.maintenance.adopt_all(forcible()));
            co_return co_await report(outcome);
        }
        const std::string identity = arguments_.required_text("identity");
        if (identity != "keep" && identity != "new") bad_request(R"("identity" has to be "keep" or "new")");
        const control::AdoptRequest request{namespace_name(), identity == "keep", forcible()};
        const control::DiskChange result = co_await change(service_.maintenance.adopt(request));
        if (!options_.dry_run) co_return disk_view(result.changed, *result.disk);
        co_return rpc::forecast(
            result.changed,
            fmt::format("adopt {} for {}, with {} identity",
                        printable(state::location_of(result.disk->wanted())), result.disk->id().text(),
                        request.keep_identity ? "its old" : "a new"));
    }

    Async<Json> set_drained(bool drained) {
        const std::string listener = arguments_.required_text("listener");
        const auto done = co_await change(service_.maintenance.set_drained(listener, drained, forcible()));
        if (options_.dry_run)
            co_return rpc::forecast(done.changed,
                                    (drained ? "drain " : "undrain ") + quote(done.port.listener.name));
        const Json result{
            {"changed", done.changed}, {"listener", done.port.listener.name}, {"drained", drained}};
        control::Withdrawal withdrawal;
        if (drained) withdrawal.writes.push_back({.port = done.port.id});
        co_return co_await when_withdrawn(result, withdrawal);
    }

    Async<Json> disconnect() {
        const control::ControllerFilter filter{
            arguments_.text("host"), arguments_.text("subsystem"),
            arguments_.number("controller_id", 1, spec::max_controller_id)};
        arguments_.finish();
        if (!filter.subsystem && (filter.id || !filter.host)) {
            bad_request(R"(give "host", "subsystem", or "subsystem" and "controller_id")");
        }
        const control::Disconnected ended =
            control::disconnect_controllers(service_.exports, filter, options_.dry_run);
        if (options_.dry_run)
            co_return rpc::forecast(
                ended.count != 0,
                fmt::format("disconnect {} controller{}", ended.count, ended.count == 1 ? "" : "s"),
                ended.warnings);
        const Json result{
            {"changed", ended.count != 0}, {"disconnected", ended.count}, {"warnings", ended.warnings}};
        const control::Withdrawal withdrawal{
            .writes = {{.subsystem = filter.subsystem, .host = filter.host}}};
        co_return co_await when_withdrawn(result, withdrawal);
    }

    static std::string absolute_path(const std::string& path) {
        if (const std::optional<config::Ssd> ssd = config::ssd_named(path)) return ssd->text();
        if (!path.starts_with('/')) bad_request("\"path\" has to be absolute, or a PCI address");
        return path;
    }

    bool flag(const std::string& name) { return arguments_.flag(name).value_or(false); }

    /// `host` is null unless the request names exactly one, as `remedy` tells it to.
    void read_keys(config::Host* host, std::string_view remedy) {
        config::Host keys = arguments_.keys();
        if (keys == config::Host{}) return;
        if (!host) bad_request(fmt::format("a key belongs to one host; give {}", remedy));
        keys.nqn = host->nqn;
        *host = std::move(keys);
    }

    control::NamespaceName subsystem_name() {
        const std::optional<std::string> path = arguments_.text("path");
        const std::optional<std::string> subsystem = arguments_.text("subsystem");
        if (path.has_value() == subsystem.has_value()) bad_request(R"(give either "subsystem" or "path")");
        return {.id = {subsystem.value_or("")}, .path = path ? absolute_path(*path) : ""};
    }

    control::NamespaceName namespace_name() {
        control::NamespaceName name = subsystem_name();
        name.id.nsid = arguments_.number("nsid", 1, spec::max_nsid).value_or(0);
        if (name.path.empty() != (name.id.nsid != 0))
            bad_request(R"(give "subsystem" and "nsid", or "path")");
        return name;
    }

    control::Service& service_;
    Arguments arguments_;
    control::ChangeOptions options_;
};

Async<> answer(control::Service& service, std::string text, Reply reply) {
    std::string line;
    try {
        Request request(service, Arguments::parse(text));
        line = rpc::result_reply(co_await request.dispatch());
    } catch (const std::exception& error) {
        line = rpc::error_reply(control::Refusal::from(error));
    }
    reply(std::move(line));
}

}  // namespace

void handle(control::Service& service, std::string_view request, const Reply& reply) {
    control::spawn(service.exports.loop(), answer(service, std::string(request), reply));
}

}  // namespace nvmeofd::protocol
