#include "daemon/protocol/protocol.hpp"

#include "config/serialize.hpp"
#include "config/values.hpp"
#include "core/text.hpp"
#include "daemon/protocol/views.hpp"
#include "daemon/state/reconcile.hpp"

namespace nvmeofd::protocol {
namespace {

constexpr uint64_t protocol_version = 1;

/// A host's name need not be UTF-8.
std::string to_line(const Json& reply) {
    return reply.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string result_reply(Json result) {
    return to_line({{"ok", true}, {"result", std::move(result)}});
}

template <class Parse>
auto parse_argument(const std::string& name, const std::string& text, Parse parse) {
    try {
        return parse(text);
    } catch (const Error& error) {
        bad_request(fmt::format("{}: {}", quote(name), error.what()));
    }
}

/// One request, from its arguments to its reply. Nothing that runs later may refer to it.
class Request {
public:
    Request(control::Service& service, Arguments arguments, const Reply& reply)
        : service_(service), arguments_(std::move(arguments)), reply_(reply) {}

    void dispatch() {
        if (arguments_.number("version", 0, UINT32_MAX).value_or(protocol_version) != protocol_version) {
            bad_request(
                fmt::format("this daemon speaks version {} of the control protocol", protocol_version));
        }
        const std::string command = arguments_.required_text("command");
        if (command == "status") return look(status_view);
        if (command == "health") return look(health_view);
        if (command == "connections") return look(connections_view);
        if (command == "statistics") return look(statistics_view);
        if (command == "config") return show_config();
        if (command == "reload") return reload();
        if (command == "export") return add_export();
        if (command == "unexport") return remove_export();
        if (command == "allow" || command == "deny") return set_access(command == "allow");
        if (command == "disable" || command == "enable") return set_disabled(command == "disable");
        if (command == "adopt") return adopt();
        if (command == "drain" || command == "undrain") return set_drained(command == "drain");
        if (command == "disconnect") return disconnect();
        bad_request("unknown command " + quote(command.substr(0, 40)));
    }

private:
    using Finish = std::function<void(Json)>;

    void look(Json (*view)(const control::Service&, const control::Observation&)) {
        arguments_.finish();
        service_.observer.observe(
            [&service = service_, view, reply = reply_](const control::Observation& seen) {
                reply(result_reply(view(service, seen)));
            });
    }

    /// Queues `step`, which ends its errand by calling the Finish that it is given.
    void change(const std::function<void(control::Service&, const Finish&)>& step,
                const control::Errands::Failed& failed = {}) {
        arguments_.finish();
        const Finish finish = [&errands = service_.errands, reply = reply_](Json result) {
            std::string line = result_reply(std::move(result));
            errands.finish();
            reply(std::move(line));
        };
        service_.errands.add([&service = service_, step, finish] { step(service, finish); },
                             [failed, reply = reply_](const control::Refusal& refusal) {
                                 if (failed) failed(refusal);
                                 reply(error_reply(refusal));
                             });
    }

    void show_config() {
        const auto secrets = flag("secrets") ? config::Secrets::reveal : config::Secrets::redact;
        arguments_.finish();
        const config::Config filled =
            state::with_identities(service_.exports.config(), service_.exports.state());
        reply_(result_reply({{"text", config::serialize(filled, secrets)}}));
    }

    void reload() {
        const control::ReloadOptions options{.dry_run = flag("dry_run"), .force = flag("force")};
        const auto step = [options](control::Service& service, const Finish& finish) {
            service.reloader.reload(
                options, [finish](const control::ReloadResult& result) { finish(reload_view(result)); });
        };
        change(step, [&reloader = service_.reloader, options](const control::Refusal& refusal) {
            if (!options.dry_run) reloader.note_refusal(refusal);
        });
    }

    void add_export() {
        control::ExportRequest request{.path = absolute_path(arguments_.required_text("path")),
                                       .subsystem = arguments_.text("subsystem"),
                                       .nsid = arguments_.number("nsid", 1, config::max_nsid),
                                       .size = arguments_.size("size"),
                                       .block_size = arguments_.number("block_size", 512, 4096),
                                       .read_only = arguments_.flag("read_only"),
                                       .hosts = arguments_.texts("hosts"),
                                       .allow_any_host = flag("allow_any_host")};
        if (request.block_size.value_or(512) != 512 && request.block_size != 4096U)
            bad_request("\"block_size\" has to be 512 or 4096");
        for (Arguments& listener : arguments_.objects("listen")) {
            request.listen.push_back(
                {parse_argument("address", listener.required_text("address"), config::parse_address),
                 static_cast<uint16_t>(
                     listener.number("port", 1, UINT16_MAX).value_or(config::default_port))});
            listener.finish();
        }
        change([request](control::Service& service, const Finish& finish) {
            service.editor.add_export(request, [&service, finish](const control::EditResult& result) {
                finish(export_view(service.exports, result));
            });
        });
    }

    void remove_export() {
        change([name = namespace_name(), force = flag("force")](control::Service& service,
                                                                const Finish& finish) {
            service.editor.remove_export(name, force, edit_done(finish));
        });
    }

    void set_access(bool allowed) {
        control::AccessRequest request{.subsystem = subsystem_name(), .allowed = allowed};
        if (const std::optional<std::string> host = arguments_.text("host")) {
            request.host = {.nqn = *host};
            if (allowed) request.host->dhchap_key = key("dhchap_key");
            if (allowed) request.host->dhchap_ctrl_key = key("dhchap_ctrl_key");
        }
        if (flag("any_host") == request.host.has_value()) bad_request(R"(give either "host" or "any_host")");
        change([request](control::Service& service, const Finish& finish) {
            service.editor.set_access(request, edit_done(finish));
        });
    }

    void set_disabled(bool disabled) {
        change([name = namespace_name(), disabled](control::Service& service, const Finish& finish) {
            service.maintenance.set_disabled(name, disabled, volume_done(finish));
        });
    }

    void adopt() {
        const std::string identity = arguments_.required_text("identity");
        if (identity != "keep" && identity != "new") bad_request(R"("identity" has to be "keep" or "new")");
        const control::AdoptRequest request{namespace_name(), identity == "keep", flag("force")};
        change([request](control::Service& service, const Finish& finish) {
            service.maintenance.adopt(request, volume_done(finish));
        });
    }

    void set_drained(bool drained) {
        const std::string listener = arguments_.required_text("listener");
        change([listener, drained, force = flag("force")](control::Service& service, const Finish& finish) {
            service.maintenance.set_drained(
                listener, drained, force, [drained, finish](bool changed, const control::Port& port) {
                    finish({{"changed", changed}, {"listener", port.listener.name}, {"drained", drained}});
                });
        });
    }

    void disconnect() {
        const control::ControllerFilter filter{
            arguments_.text("host"), arguments_.text("subsystem"),
            arguments_.number("controller_id", 1, config::max_controller_id)};
        arguments_.finish();
        if (!filter.subsystem && (filter.id || !filter.host)) {
            bad_request(R"(give "host", "subsystem", or "subsystem" and "controller_id")");
        }
        const size_t count = control::disconnect_controllers(service_.exports.data_plane(), filter);
        reply_(result_reply({{"changed", count != 0}, {"disconnected", count}}));
    }

    static control::Editor::Done edit_done(const Finish& finish) {
        return [finish](const control::EditResult& result) { finish(edit_view(result)); };
    }

    static control::Maintenance::VolumeDone volume_done(const Finish& finish) {
        return [finish](bool changed, const disks::Volume& volume) { finish(volume_view(changed, volume)); };
    }

    static std::string absolute_path(const std::string& path) {
        if (!path.starts_with('/')) bad_request("\"path\" has to be absolute");
        return path;
    }

    bool flag(const std::string& name) { return arguments_.flag(name).value_or(false); }

    std::optional<config::KeySource> key(const std::string& name) {
        const std::optional<std::string> text = arguments_.text(name);
        if (!text) return std::nullopt;
        return parse_argument(name, *text, auth::Key::parse);
    }

    control::NamespaceName subsystem_name() {
        const std::optional<std::string> path = arguments_.text("path");
        const std::optional<std::string> subsystem = arguments_.text("subsystem");
        if (path.has_value() == subsystem.has_value()) bad_request(R"(give either "subsystem" or "path")");
        return {.id = {subsystem.value_or("")}, .path = path ? absolute_path(*path) : ""};
    }

    control::NamespaceName namespace_name() {
        control::NamespaceName name = subsystem_name();
        name.id.nsid = arguments_.number("nsid", 1, config::max_nsid).value_or(0);
        if (name.path.empty() != (name.id.nsid != 0))
            bad_request(R"(give "subsystem" and "nsid", or "path")");
        return name;
    }

    control::Service& service_;
    Arguments arguments_;
    const Reply& reply_;
};

}  // namespace

void handle(control::Service& service, std::string_view request, const Reply& reply) {
    try {
        Request(service, Arguments::parse(request), reply).dispatch();
    } catch (const std::exception& error) {
        reply(error_reply(control::Refusal::from(error)));
    }
}

std::string error_reply(const control::Refusal& refusal) {
    constexpr std::array codes{"bad_request", "not_found", "invalid_config", "in_use", "not_ours", "failed"};
    const Json error{{"code", codes.at(static_cast<size_t>(refusal.kind()))},
                     {"message", refusal.what()},
                     {"details", refusal.details()}};
    return to_line({{"ok", false}, {"error", error}});
}

}  // namespace nvmeofd::protocol
