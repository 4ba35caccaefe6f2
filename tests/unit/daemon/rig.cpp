#include "tests/unit/daemon/rig.hpp"

#include <csignal>
#include <fstream>

#include "daemon/protocol/protocol.hpp"
#include "daemon/state/durable_file.hpp"

namespace nvmeofd::test {
namespace {

Task take_first(std::deque<Task>& tasks) {
    Task task = std::move(tasks.front());
    tasks.pop_front();
    return task;
}

Json merged(Json object, const Json& more) {
    object.merge_patch(more);
    return object;
}

}  // namespace

std::string contents_of(const fs::path& file) {
    return state::read_file(file).value_or("");
}

void put_file(const fs::path& file, const std::string& contents) {
    fs::create_directories(file.parent_path());
    std::ofstream(file) << contents;
}

target::NamespaceRecord reserved_by(const std::string& host) {
    return {.reservations = {.generation = 1, .type = 1, .registrants = {{{host, {1}}, 0xab, true}}}};
}

NoRoom::NoRoom() {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit tiny{.rlim_cur = 64, .rlim_max = before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &tiny);
}

NoRoom::~NoRoom() {
    setrlimit(RLIMIT_FSIZE, &before_);
}

Scratch::Scratch() {
    log::set_sink([this](log::Level, std::string_view line) { logged.append(line).append("\n"); });
}

Scratch::~Scratch() {
    log::set_sink({});
    if (HasFailure()) std::cerr << logged.substr(0, 8 * KiB);
}

bool Scheduler::run_until(const std::function<bool()>& done, Duration limit) {
    const Time end = now_ + limit;
    while (!done()) {
        if (!posted_.empty()) {
            take_first(posted_)();
        } else if (!jobs_.empty()) {
            run_job();
        } else if (!timers_.empty() && timers_.begin()->first <= end) {
            now_ = timers_.begin()->first;
            timers_.extract(timers_.begin()).mapped()();
        } else {
            now_ = end;
            return false;
        }
    }
    return true;
}

void Scheduler::run_job() {
    take_first(jobs_)();
    if (!hang_when_ || !hang_when_()) return;
    hang_when_ = nullptr;
    while (!posted_.empty()) hung_.push_back(take_first(posted_));
}

void Scheduler::unhang() {
    for (Task& task : std::exchange(hung_, {})) post(std::move(task));
}

void Scheduler::drop_everything() {
    unhang();
    timers_.clear();
    while (!posted_.empty()) take_first(posted_);
    while (!jobs_.empty()) take_first(jobs_);
}

void Plane::apply(const target::Update& update, std::function<void()> applied) {
    target_.apply(update);
    settings.apply(update);
    for (const target::SubsystemSettings& subsystem : update.changed) updated.insert(subsystem.nqn);
    if (on_apply) on_apply();
    if (applied) applied();
}

void Plane::listen(std::vector<transport::ListenerSettings> listeners, std::function<void(Listeners)> done) {
    if (on_listen) on_listen();
    Listeners states;
    states.reserve(listeners.size());
    for (const auto& listener : listeners) states.push_back({.port = listener.port, .listening = true});
    done(states);
}

std::vector<target::ControllerInfo> Plane::controllers(const std::optional<std::string>& subsystem) const {
    std::vector<target::ControllerInfo> found = connected;
    std::erase_if(found,
                  [&](const auto& controller) { return !config::covers(subsystem, controller.subsystem); });
    return found;
}

bool Plane::disconnect(const std::string& subsystem, uint16_t controller_id) {
    return std::erase_if(connected, [&](const target::ControllerInfo& controller) {
        return controller.subsystem == subsystem && controller.id == controller_id;
    });
}

void Plane::when_drained(std::function<void()> done, const target::DrainScope& scope) {
    const auto covers = [&](auto member) {
        return !(scope.*member) || scope.*member == (*held_write).*member;
    };
    using Scope = target::DrainScope;
    if (held_write && covers(&Scope::subsystem) && covers(&Scope::host) && covers(&Scope::nsid) &&
        covers(&Scope::port))
        return draining_.push_back(std::move(done));
    done();
}

void Plane::land_held_write() {
    held_write.reset();
    for (const auto& done : std::exchange(draining_, {})) done();
}

void Plane::collect_usage(std::function<void(std::vector<target::Usage>)> done) {
    if (!wedged) done(usage);
}

std::vector<control::PollerState> Plane::pollers() const {
    return {{.name = "0", .is_io = true, .cpu = 1, .responsive = !wedged}};
}

std::multimap<std::string, FileDescriptor> Descriptors::inherit(std::string_view prefix) {
    std::multimap<std::string, FileDescriptor> copies;
    for (const auto& [name, descriptor] : kept) {
        if (name.starts_with(prefix)) copies.emplace(name, FileDescriptor(dup(descriptor.get())));
    }
    return copies;
}

void Descriptors::keep(const std::string& name, const FileDescriptor& descriptor) {
    kept[name] = FileDescriptor(dup(descriptor.get()));
}

Daemon::Daemon(const fs::path& folder, Random& random, Descriptors& descriptors)
    : state_store(scheduler, scheduler, state::Directory(folder / "state"),
                  state::Directory(folder / "state").load()),
      backends(scheduler, scheduler, random, descriptors),
      plane(scheduler, random),
      service({scheduler, scheduler, random, state_store, backends}, plane, {folder / "config.json"}) {}

/// Whatever holds a disk has to go before its backing disk does.
Daemon::~Daemon() {
    plane.on_apply = nullptr;
    plane.apply(update_between(plane.settings, {}), {});
    scheduler.drop_everything();
}

void Rig::configure(const std::vector<Json>& namespaces, const Json& more) {
    const Json subsystem{
        {"nqn", nqn}, {"hosts", Json::array({{{"nqn", host1}}})}, {"namespaces", namespaces}};
    const Json listeners{{{"name", "a"}, {"address", "192.0.2.1"}},
                         {{"name", "b"}, {"address", "192.0.2.2"}}};
    put_file(config_file,
             Json{{"listeners", listeners}, {"subsystems", Json::array({merged(subsystem, more)})}}.dump());
}

Json Rig::file_disk(uint32_t nsid, const std::string& name, const Json& more) const {
    return merged({{"nsid", nsid}, {"type", "file"}, {"path", folder / name}, {"size", "1MiB"}}, more);
}

Json Rig::memory_disk(uint32_t nsid, const std::string& type, const std::string& size) {
    return {{"nsid", nsid}, {"type", type}, {"size", size}};
}

/// Made beside the file that it replaces, so that it cannot get the same inode.
std::string Rig::make_image(const std::string& name, uint64_t size) const {
    put_file(folder / "new-image", "");
    fs::resize_file(folder / "new-image", size);
    fs::rename(folder / "new-image", folder / name);
    return folder / name;
}

void Rig::start() {
    daemon.reset();
    daemon = std::make_unique<Daemon>(folder, random, descriptors);
    control::Service& service = daemon->service;
    const control::Configuration first = control::read_configuration({config_file});
    control::check_identities(service.exports.state(), first.config);
    bool ready = false;
    const auto starting = [&]() -> control::Async<> {
        co_await service.changes.run(service.reloader.start(first));
        ready = true;
    };
    control::spawn(daemon->scheduler, starting());
    if (!daemon->scheduler.run_until([&] { return ready; }, 10s)) throw Error("the daemon did not start");
}

void Rig::pass(Duration time) {
    daemon->scheduler.run_until([] { return false; }, time);
}

Json Rig::reply_to(const std::string& line) {
    const auto reply = std::make_shared<std::string>();
    protocol::handle(daemon->service, line, [reply](std::string text) { *reply = std::move(text); });
    if (!daemon->scheduler.run_until([&] { return !reply->empty(); }, 1min))
        throw Error("no reply to " + line);
    return Json::parse(*reply);
}

Json Rig::ask(const std::string& command, const Json& arguments) {
    Json reply = reply_to(merged(arguments, {{"command", command}}).dump());
    if (reply.at("ok") != true) throw Error(command + " failed: " + reply.dump());
    return std::move(reply.at("result"));
}

std::string Rig::refusal(const std::string& command, const Json& arguments) {
    const Json reply = reply_to(merged(arguments, {{"command", command}}).dump());
    if (reply.at("ok") == true) return "no refusal";
    const Json& error = reply.at("error");
    std::string text = error.at("code").get<std::string>() + ": " + error.at("message").get<std::string>();
    for (const Json& detail : error.at("details")) text += "; " + detail.get<std::string>();
    return text;
}

Json Rig::named(uint32_t nsid, const Json& more) {
    return merged({{"subsystem", nqn}, {"nsid", nsid}}, more);
}

Json Rig::status_of(uint32_t nsid) {
    const Json status = ask("status");
    for (const Json& subsystem : status.at("subsystems")) {
        for (const Json& space : subsystem.at("namespaces")) {
            if (subsystem.at("nqn") == nqn && space.at("nsid") == nsid) return space;
        }
    }
    return nullptr;
}

const target::NamespaceSettings* Rig::given(uint32_t nsid) const {
    for (const target::SubsystemSettings& subsystem : daemon->plane.settings.subsystems) {
        for (const target::NamespaceSettings& space : subsystem.namespaces) {
            if (subsystem.nqn == nqn && space.nsid == nsid) return &space;
        }
    }
    return nullptr;
}

void Rig::connect(const std::string& host, target::PortId port) {
    std::vector<target::ControllerInfo>& connected = daemon->plane.connected;
    const auto id = static_cast<uint16_t>(connected.size() + 1);
    connected.push_back({.subsystem = nqn, .id = id, .host = {host}, .port = port, .io_queues = 1});
}

}  // namespace nvmeofd::test
