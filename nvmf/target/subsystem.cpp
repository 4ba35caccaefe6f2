#include "nvmf/target/subsystem.hpp"

#include "nvmf/target/admin.hpp"
#include "nvmf/target/limits.hpp"
#include "nvmf/target/queue.hpp"

namespace nvmeofd::target {
namespace {

Access access_for(const NamespaceSettings& settings, const std::string& host) {
    if (!settings.hosts) return Access::read_write;
    const auto found = settings.hosts->find(host);
    return found == settings.hosts->end() ? Access::none : found->second;
}

}  // namespace

Subsystem::Subsystem(std::string nqn, uint16_t random, const std::vector<Shard*>& shards)
    : nqn_(std::move(nqn)), shards_(shards), id_rotation_(random) {}

Subsystem::Description Subsystem::description() const {
    const std::lock_guard lock(mutex_);
    return {settings_.serial, settings_.model, settings_.io_queues};
}

Subsystem::Entry Subsystem::carry_over(const NamespaceSettings& settings) {
    auto listing = std::make_shared<Listing>(Listing{settings, nullptr});
    Entry entry{listing, settings.record};
    const auto old = namespaces_.find(settings.nsid);
    const NamespaceSettings* const before =
        old == namespaces_.end() ? nullptr : &old->second.listing->settings;
    if (!before || before->identity != settings.identity || before->block_size != settings.block_size) {
        listing->shared = std::make_shared<Namespace>(nqn_, settings.nsid);
        return entry;
    }
    listing->shared = old->second.listing->shared;
    if (!settings.disk || settings.disk == before->disk) entry.record = old->second.record;
    if (settings.limits != before->limits) listing->shared->timetable.clear();
    return entry;
}

void Subsystem::apply(const SubsystemSettings& settings, const std::vector<PortSettings>& ports) {
    std::map<uint32_t, Entry> entries;  // ends up with the old ones, to be freed outside the lock
    const std::lock_guard lock(mutex_);
    for (const NamespaceSettings& wanted : settings.namespaces) entries[wanted.nsid] = carry_over(wanted);

    for (const auto& [nsid, old] : namespaces_) {
        const auto kept = entries.find(nsid);
        if (kept != entries.end() && kept->second.listing->shared == old.listing->shared) continue;
        for (const auto& [id, controller] : controllers_) {
            if (view_of(*controller, old))
                controller->vacancies_[nsid] = {old.listing->settings.identity,
                                                old.listing->settings.block_size};
        }
    }
    namespaces_.swap(entries);
    settings_ = settings;
    settings_.namespaces.clear();
    ana_.clear();
    for (const PortSettings& port : ports) ana_[port.id] = port.ana;

    for (auto next = controllers_.begin(); next != controllers_.end();) {
        const std::shared_ptr<Controller> controller = (next++)->second;
        if (const auto objection = objection_to(*controller)) end_locked(*controller, *objection);
    }
    ++generation_;
}

std::optional<Ending> Subsystem::objection_to(const Controller& controller) const {
    const auto host = settings_.hosts.find(controller.host.nqn);
    if (!ana_.contains(controller.port)) return Ending{EndReason::listener_removed, ""};
    if (!settings_.ports.contains(controller.port)) {
        return Ending{EndReason::access_withdrawn, "the subsystem is no longer served on this listener"};
    }
    if (host == settings_.hosts.end()) {
        if (settings_.allow_any_host) return std::nullopt;
        return Ending{EndReason::access_withdrawn, "the host is no longer allowed"};
    }
    if (host->second && !controller.authenticates) {
        return Ending{EndReason::access_withdrawn, "the host now has to authenticate"};
    }
    return std::nullopt;
}

Subsystem::Admission Subsystem::admit(const std::shared_ptr<Controller>& controller) {
    const std::lock_guard lock(mutex_);
    if (!settings_.ports.contains(controller->port)) return Admission::not_on_this_port;
    const auto host = settings_.hosts.find(controller->host.nqn);
    const bool listed = host != settings_.hosts.end();
    if (!listed && !settings_.allow_any_host) return Admission::host_not_allowed;

    const uint32_t ids = settings_.last_controller_id - settings_.first_controller_id + 1;
    for (uint32_t tried = 0; tried < ids; ++tried) {
        const auto id = static_cast<uint16_t>(settings_.first_controller_id + id_rotation_++ % ids);
        if (!controllers_.emplace(id, controller).second) continue;
        controller->id = id;
        controller->authenticates = listed && host->second;
        controller->io_queue_limit_ = settings_.io_queues;
        return Admission::admitted;
    }
    return Admission::no_controller_id;
}

std::optional<auth::Credentials> Subsystem::credentials(const std::string& host) const {
    const std::lock_guard lock(mutex_);
    const auto found = settings_.hosts.find(host);
    return found == settings_.hosts.end() ? std::nullopt : found->second;
}

void Subsystem::close_io_queues(Controller& controller, const Ending& ending) {
    for (const auto& [id, queue] : std::exchange(controller.io_queues_, {})) queue.close(ending);
}

void Subsystem::set_enabled(Controller& controller, bool enabled) {
    const std::lock_guard lock(mutex_);
    controller.enabled_ = enabled;
    if (enabled) return;
    controller.io_queue_limit_ = settings_.io_queues;
    close_io_queues(controller, {EndReason::controller_ended, "the host reset or shut down its controller"});
}

bool Subsystem::limit_io_queues(Controller& controller, uint16_t count) {
    const std::lock_guard lock(mutex_);
    if (!controller.io_queues_.empty()) return false;
    controller.io_queue_limit_ = count;
    return true;
}

Subsystem::Joining Subsystem::join(uint16_t controller_id, const HostIdentity& host, PortId port,
                                   uint16_t queue_id, QueueAddress queue,
                                   std::shared_ptr<Controller>& controller) {
    const std::lock_guard lock(mutex_);
    const auto found = controllers_.find(controller_id);
    if (found == controllers_.end()) return Joining::no_controller;
    Controller& wanted = *found->second;
    if (wanted.host != host || wanted.port != port) return Joining::wrong_host;
    if (!wanted.enabled_) return Joining::not_enabled;
    if (queue_id > wanted.io_queue_limit_) return Joining::bad_queue_id;
    if (!wanted.io_queues_.emplace(queue_id, queue).second) return Joining::queue_id_in_use;
    controller = found->second;
    return Joining::joined;
}

void Subsystem::leave(Controller& controller, uint16_t queue_id, uint64_t address_id) {
    const std::lock_guard lock(mutex_);
    const auto found = controller.io_queues_.find(queue_id);
    if (found != controller.io_queues_.end() && found->second.id == address_id)
        controller.io_queues_.erase(found);
}

std::optional<QueueAddress> Subsystem::io_queue(const Controller& controller, uint16_t queue_id) const {
    const std::lock_guard lock(mutex_);
    const auto found = controller.io_queues_.find(queue_id);
    return found == controller.io_queues_.end() ? std::nullopt : std::optional(found->second);
}

void Subsystem::end_locked(Controller& controller, const Ending& ending) {
    if (controller.ended) return;
    controller.ending = ending;
    controller.ended = true;
    close_io_queues(controller, ending);
    controller.admin.close(ending);
    controllers_.erase(controller.id);
    ++generation_;
}

bool Subsystem::end(uint16_t controller_id, const Ending& ending) {
    const std::lock_guard lock(mutex_);
    const auto found = controllers_.find(controller_id);
    if (found == controllers_.end()) return false;
    end_locked(*std::shared_ptr(found->second), ending);
    return true;
}

void Subsystem::end(Controller& controller, const Ending& ending) {
    const std::lock_guard lock(mutex_);
    end_locked(controller, ending);
}

std::vector<ControllerInfo> Subsystem::controllers() const {
    const std::lock_guard lock(mutex_);
    std::vector<ControllerInfo> all;
    all.reserve(controllers_.size());
    for (const auto& [id, controller] : controllers_) {
        all.push_back({.subsystem = nqn_,
                       .id = id,
                       .host = controller->host,
                       .port = controller->port,
                       .peer = controller->peer,
                       .io_queues = static_cast<unsigned>(controller->io_queues_.size()),
                       .authenticated = controller->authenticates && controller->enabled_,
                       .since = controller->since});
    }
    return all;
}

uint16_t Subsystem::controller_of(const HostIdentity& host) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, controller] : controllers_) {
        if (controller->host == host) return id;
    }
    return spec::any_controller;
}

std::shared_ptr<const Listing> Subsystem::listing(uint32_t nsid) const {
    const std::lock_guard lock(mutex_);
    const auto found = namespaces_.find(nsid);
    return found == namespaces_.end() ? nullptr : found->second.listing;
}

std::optional<NamespaceView> Subsystem::view_of(const Controller& controller, const Entry& entry) const {
    const NamespaceSettings& settings = entry.listing->settings;
    const Access granted = access_for(settings, controller.host.nqn);
    const auto vacancy = controller.vacancies_.find(settings.nsid);
    const bool mistakable =
        vacancy != controller.vacancies_.end() &&
        (vacancy->second.identity != settings.identity || vacancy->second.block_size != settings.block_size);
    if (granted == Access::none || mistakable) return std::nullopt;

    NamespaceView view{.listing = entry.listing, .ana_group = settings.ana_group, .granted = granted};
    if (const auto port = ana_.find(controller.port); port != ana_.end()) {
        const auto state = port->second.find(settings.ana_group);
        if (state != port->second.end()) view.ana_state = state->second;
    }
    if (settings.standby && !view.path_status()) view.ana_state = AnaState::inaccessible;
    if (!settings.disk && !view.path_status()) {
        view.ana_group = limits::offline_ana_group;
        view.ana_state = AnaState::inaccessible;
    }
    if (settings.reservations) view.reserved = access_under(entry.record.reservations, controller.host);
    view.write_protected = settings.read_only || settings.geometry.read_only ||
                           granted == Access::read_only ||
                           (entry.record.write_protected && !settings.standby);
    return view;
}

std::optional<NamespaceView> Subsystem::view(const Controller& controller, uint32_t nsid) const {
    const std::lock_guard lock(mutex_);
    const auto found = namespaces_.find(nsid);
    return found == namespaces_.end() ? std::nullopt : view_of(controller, found->second);
}

std::vector<NamespaceView> Subsystem::views(const Controller& controller) const {
    const std::lock_guard lock(mutex_);
    std::vector<NamespaceView> all;
    for (const auto& [nsid, entry] : namespaces_) {
        if (auto seen = view_of(controller, entry)) all.push_back(std::move(*seen));
    }
    return all;
}

std::optional<NamespaceView> Subsystem::use(Controller& controller, uint32_t nsid) {
    const std::lock_guard lock(mutex_);
    const auto found = namespaces_.find(nsid);
    if (found == namespaces_.end()) return std::nullopt;
    auto seen = view_of(controller, found->second);
    if (seen && !seen->write_status()) controller.used_namespaces_.insert(nsid);
    return seen;
}

std::vector<std::shared_ptr<const Listing>> Subsystem::used(const Controller& controller) const {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<const Listing>> all;
    for (const uint32_t nsid : controller.used_namespaces_) {
        const auto found = namespaces_.find(nsid);
        if (found != namespaces_.end() && found->second.listing->settings.disk)
            all.push_back(found->second.listing);
    }
    return all;
}

bool Subsystem::notice_vacancies(Controller& controller, uint32_t first, uint32_t last) {
    const std::lock_guard lock(mutex_);
    bool news = false;
    for (auto& [nsid, vacancy] : controller.vacancies_) {
        if (nsid >= first && nsid <= last) news |= !std::exchange(vacancy.noticed, true);
    }
    return news;
}

void Subsystem::reopen_vacancies(Controller& controller) {
    const std::lock_guard lock(mutex_);
    std::erase_if(controller.vacancies_, [](const auto& vacancy) { return vacancy.second.noticed; });
    ++generation_;
}

std::optional<NamespaceRecord> Subsystem::record(uint32_t nsid) const {
    const std::lock_guard lock(mutex_);
    const auto found = namespaces_.find(nsid);
    return found == namespaces_.end() ? std::nullopt : std::optional(found->second.record);
}

bool Subsystem::publish(const Namespace& shared, NamespaceRecord record,
                        const std::vector<ReservationNotice>& notices) {
    const std::lock_guard lock(mutex_);
    const auto found = namespaces_.find(shared.nsid);
    if (found == namespaces_.end() || found->second.listing->shared.get() != &shared) return false;
    const bool protection_changed = record.write_protected != found->second.record.write_protected;
    found->second.record = std::move(record);
    ++generation_;

    for (const auto& [id, controller] : controllers_) {
        if (!view_of(*controller, found->second)) continue;
        for (const ReservationNotice& notice : notices) {
            if (notice.host != controller->host) continue;
            controller->admin.post([nsid = shared.nsid, type = notice.type](Queue* queue) {
                if (queue) queue->admin()->events().note_reservation(nsid, type);
            });
        }
        if (!protection_changed) continue;
        controller->admin.post([](Queue* queue) {
            if (queue) queue->refresh();
        });
    }
    return true;
}

}  // namespace nvmeofd::target
