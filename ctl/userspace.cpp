// Moving SSDs between the kernel's driver and ours. The daemon's sandbox forbids that, so it is done here.

#include "config/values.hpp"
#include "core/storage/fingerprint.hpp"
#include "core/storage/nvme/binding.hpp"
#include "core/text.hpp"
#include "ctl/commands.hpp"
#include "ctl/doctor/subprocess.hpp"
#include "daemon/backup/saved_configuration.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::ctl {
namespace {

namespace nvme = storage::nvme;

void settle_udev() {
    doctor::run_system_tool("udevadm", "env PATH=/usr/bin:/bin udevadm settle --timeout 10 2>/dev/null");
}

void take_ssd(const nvme::PciFunction& function) {
    if (doctor::run_system_tool("modprobe", "modprobe -a vfio-pci vfio_iommu_type1").status != 0)
        throw Error("cannot load the kernel's VFIO modules");
    settle_udev();  // which may have the disk open, or be about to activate what is on it
    nvme::take_from_kernel(function);
}

/// Something else may have bound it, such as `driverctl`.
bool is_taken_already(const nvme::PciFunction& function, bool dry_run) {
    if (function.driver() != "vfio-pci") return false;
    if (!dry_run) nvme::keep_powered(function);
    return true;
}

void give_back_ssd(const nvme::PciFunction& function) {
    doctor::run_system_tool("modprobe", "modprobe nvme");
    nvme::return_to_kernel(function);
    settle_udev();  // the disk's stable name is one of its links
}

/// Disables the namespace at `path`, if there is one, so that its hosts wait while the SSD changes drivers.
class Pause {
public:
    Pause(const Context& context, const std::string& path) : context_(context) {
        try {
            disabled_ = disable_and_wait(context, {{"command", "disable"}, {"path", path}});
        } catch (const Refusal& refusal) {
            if (refusal.kind() != "not_found") throw;
        }
    }

    /// A namespace that was disabled before stays so.
    bool is_ours() const { return !disabled_.is_null() && disabled_.at("changed") == true; }

    /// Throws unless the disk is closed. Enabling it again would hide a failed flush.
    void check() const {
        if (disabled_.is_null()) return;
        if (disabled_.at("closed") == false) throw Error("the daemon has not closed the disk in time");
        if (disabled_.at("flush_failed") == true)
            throw Error("a flush has failed on the disk; check its data, and run `nvmeofctl enable`");
    }

    /// Returns why the namespace is not served, or nothing.
    std::string end() const {
        if (!is_ours() || disabled_.at("flush_failed") == true) return {};
        const Json result = context_.ask({{"command", "enable"},
                                          {"subsystem", disabled_.at("subsystem")},
                                          {"nsid", disabled_.at("nsid")}});
        return result.at("state") == "online" ? "" : cell(result, "problem");
    }

private:
    const Context& context_;
    Json disabled_;
};

/// `move` rebinds the SSD and completes the request. If the daemon refuses that, `undo` rebinds it again.
Json export_moved(const Context& context, const Pause& pause, const std::function<Json()>& move,
                  const std::function<void()>& undo) {
    Json result;
    try {
        pause.check();
        result = context.ask(move());
    } catch (const std::exception& error) {
        const auto* refusal = dynamic_cast<const Refusal*>(&error);
        if (refusal && refusal->kind() == "unreachable") throw;  // the export may have taken effect
        try {
            if (refusal && refusal->kind() == "in_flight") throw Error("the SSD has changed its driver");
            undo();
        } catch (const Error& second) {
            context.warn(fmt::format("nvmeofctl: {}", second.what()));
        }
        pause.end();
        throw;
    }
    if (!pause.is_ours()) return result;
    const std::string problem = pause.end();
    if (!problem.empty()) throw Error("the SSD has changed its driver, and is not served yet: " + problem);
    Json& warnings = result.at("warnings");
    const auto is_outdated = [](const Json& warning) { return cell(warning).starts_with("disabled"); };
    warnings.erase(std::remove_if(warnings.begin(), warnings.end(), is_outdated), warnings.end());
    return result;
}

bool is_exported(const Context& context, const std::string& path) {
    return context.ask({{"command", "unexport"}, {"path", path}, {"dry_run", true}, {"force", true}})
        .at("changed");
}

/// Each namespace of the type "nvme", with its state.
std::vector<std::pair<config::Ssd, std::string>> exported_ssds(const Context& context) {
    std::vector<std::pair<config::Ssd, std::string>> ssds;
    const Json status = context.ask({{"command", "status"}});
    for (const Json& subsystem : status.at("subsystems")) {
        for (const Json& space : subsystem.at("namespaces")) {
            if (const auto ssd = config::ssd_named(cell(space, "path")))
                ssds.emplace_back(*ssd, cell(space, "state"));
        }
    }
    return ssds;
}

std::set<std::string> exported_addresses(const Context& context) {
    std::set<std::string> addresses;
    for (const auto& [ssd, state] : exported_ssds(context)) addresses.insert(ssd.pci_address);
    return addresses;
}

void refuse_if_another_namespace_is_served(const Context& context, const config::Ssd& moving) {
    for (const auto& [ssd, state] : exported_ssds(context)) {
        if (ssd.pci_address != moving.pci_address || ssd.nsid == moving.nsid || state != "online") continue;
        throw Refusal("in_use",
                      fmt::format("{0} is on the same SSD; run `nvmeofctl disable {0}` first", ssd.text()));
    }
}

/// The SSD in the slot may be another one, even the one that this machine runs from.
void check_is_expected(const nvme::PciFunction& function, const config::Namespace& wanted,
                       const state::KnownDisk* known) {
    const nvme::KernelNamespace found = nvme::await_kernel_namespace(function, wanted.ssd.nsid);
    if (!wanted.ssd.serial.empty()) {
        if (storage::is_same_serial(wanted.ssd.serial, found.serial)) return;
        throw Error(
            fmt::format("it has the serial number {}, and not {}; put the right SSD back, or correct {}",
                        quote(found.serial), quote(wanted.ssd.serial), wanted.origin.text()));
    }
    // Also after an edit of the address or the type, which may have a mistake in it.
    if (!known || known->retired || state::is_entry_of(*known, storage::fingerprint_at(found.node))) return;
    throw Error(
        fmt::format(R"(it has the serial number {}, and is not {}; to use it, set "device_serial" in {})",
                    quote(found.serial), known->description, wanted.origin.text()));
}

using Wanted = std::vector<std::pair<const config::Namespace*, const state::KnownDisk*>>;

/// Returns whether that changes anything.
bool bind_ssd(const nvme::PciFunction& function, const Wanted& namespaces, bool dry_run) {
    function.check_is_isolated_ssd();
    if (is_taken_already(function, dry_run)) return false;
    if (function.driver().empty() && dry_run) return true;
    if (function.driver().empty()) give_back_ssd(function);  // only the kernel's driver shows the serial
    for (const auto& [wanted, known] : namespaces) check_is_expected(function, *wanted, known);
    dry_run ? nvme::check_is_unused(function) : take_ssd(function);
    return true;
}

/// The daemon cannot look at the SSD through the other driver, so it is asked about the present one.
Json forecast_move(const Context& context, const Json& request, const std::string& effect) {
    Json result = context.ask(request);
    result["changed"] = true;
    result["effects"].push_back(effect);
    return result;
}

/// If the files are broken, the daemon can still start with --last-good, and then needs its SSDs.
config::Config config_to_bind(const Invocation& call, const state::Directory& directory,
                              std::vector<std::string>& problems) {
    const std::filesystem::path file = call.config_file.value_or(default_config_file);
    config::Loaded loaded = config::load(file);
    if (loaded.ok()) return std::move(loaded.config);
    const std::optional<backup::SavedConfiguration> saved = backup::load_last_good(directory, file);
    if (!saved) throw Refusal("invalid_config", "no SSD was moved", texts_of(loaded.errors));
    problems.push_back("the last good configuration was used: " + loaded.errors.front().text());
    return config::merge(saved->sources_at(file)).config;
}

}  // namespace

Json export_to_userspace(const Context& context) {
    Json request = request_for(context.call);
    std::string path = request.at("path");
    const FileDescriptor lock = nvme::lock_bindings();
    if (const std::optional<config::Ssd> ssd = config::ssd_named(path)) {
        const nvme::PciFunction function(ssd->pci_address);
        function.check_is_isolated_ssd();
        if (is_taken_already(function, context.call.dry_run)) return context.ask(request);
        path = nvme::await_kernel_namespace(function, ssd->nsid).node;
    }
    const nvme::KernelNamespace space = nvme::kernel_namespace_at(path);
    const nvme::PciFunction function(space.address);
    function.check_is_isolated_ssd();
    if (context.call.dry_run) {
        if (!is_exported(context, path)) nvme::check_is_unused(function);
        request["path"] = path;
        return forecast_move(context, request,
                             fmt::format("take the SSD at {} from the kernel", space.address));
    }
    request["path"] = config::Ssd{space.address, space.nsid}.text();
    if (!space.serial.empty()) request["device_serial"] = space.serial;
    const auto take = [&] { return take_ssd(function), request; };
    const auto undo = [&] {
        if (function.driver() != "nvme") give_back_ssd(function);
    };
    return export_moved(context, Pause(context, path), take, undo);
}

Json export_to_kernel(const Context& context) {
    Json request = request_for(context.call);
    const std::optional<config::Ssd> ssd = config::ssd_named(cell(request, "path"));
    if (!ssd) return context.ask(request);
    const FileDescriptor lock = nvme::lock_bindings();
    const nvme::PciFunction function(ssd->pci_address);
    function.check_is_isolated_ssd();
    refuse_if_another_namespace_is_served(context, *ssd);
    const bool was_taken = function.driver() == "vfio-pci";
    if (context.call.dry_run) {
        if (!was_taken) request["path"] = nvme::await_kernel_namespace(function, ssd->nsid).node;
        return was_taken
                   ? forecast_move(context, request,
                                   fmt::format("give the SSD at {} back to the kernel", ssd->pci_address))
                   : context.ask(request);
    }
    const auto give_back = [&] {
        give_back_ssd(function);
        request["path"] = nvme::await_kernel_namespace(function, ssd->nsid).node;
        return request;
    };
    const auto undo = [&] {
        if (was_taken && function.driver() != "vfio-pci") take_ssd(function);
    };
    Json result = export_moved(context, Pause(context, ssd->text()), give_back, undo);
    if (exported_addresses(context).contains(ssd->pci_address))
        result["warnings"].push_back(
            "another namespace of this SSD still has the type \"nvme\"; move it too");
    return result;
}

Json unexport_and_give_back(const Context& context) {
    const Json request = request_for(context.call);
    if (context.call.dry_run || nvme::taken_addresses().empty()) return context.ask(request);
    const FileDescriptor lock = nvme::lock_bindings();
    std::set<std::string> addresses = exported_addresses(context);
    // A repeat finishes an unexport that was interrupted.
    if (const auto named = config::ssd_named(request.value("path", ""))) addresses.insert(named->pci_address);
    Json result = context.ask(request);
    for (const std::string& kept : exported_addresses(context)) addresses.erase(kept);
    for (const std::string& address : nvme::taken_addresses()) {
        if (!addresses.contains(address)) continue;
        give_back_ssd(nvme::PciFunction(address));
        result["changed"] = true;
        result["effects"].push_back(fmt::format("the kernel has the SSD at {} again", address));
    }
    return result;
}

int bind_ssds(const Context& context) {
    const FileDescriptor lock = nvme::lock_bindings();
    const bool dry_run = context.call.dry_run;
    const state::Directory directory(context.call.state_directory.value_or(state::default_directory));
    std::vector<std::string> problems;
    const config::Config config = config_to_bind(context.call, directory, problems);
    std::optional<state::State> stored;
    std::map<std::string, Wanted> by_address;
    state::for_each_namespace(config, [&](const state::NamespaceId& id, const config::Namespace& wanted) {
        if (wanted.type != config::NamespaceType::nvme) return;
        if (!stored) stored = directory.load();
        by_address[wanted.ssd.pci_address].emplace_back(&wanted, stored->find(id));
    });
    for (const std::string& address : nvme::taken_addresses()) by_address.try_emplace(address);

    std::vector<std::string> effects;
    for (const auto& [address, namespaces] : by_address) {
        try {
            if (namespaces.empty()) {
                if (!dry_run) give_back_ssd(nvme::PciFunction(address));
                effects.push_back(fmt::format("the kernel has the SSD at {} again", address));
            } else if (bind_ssd(nvme::PciFunction(address), namespaces, dry_run)) {
                effects.push_back(fmt::format("the SSD at {} is taken from the kernel", address));
            }
        } catch (const Error& error) {
            problems.push_back(fmt::format("the SSD at {} stays as it is: {}", address, error.what()));
        }
    }
    const Json result{{"changed", !effects.empty()},
                      {"dry_run", dry_run},
                      {"effects", effects},
                      {"warnings", Json::array()},
                      {"problems", problems}};
    if (dry_run) return print_outcome(context, result);
    if (!context.printed_as_json(result)) {
        if (effects.empty()) context.say("Nothing changed");
        for (const std::string& effect : effects) context.say("Done: " + effect);
        for (const std::string& problem : problems) context.warn("nvmeofctl: " + problem);
    }
    return problems.empty() ? exit_ok : exit_failed;
}

}  // namespace nvmeofd::ctl
