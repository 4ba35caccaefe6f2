#include "nvmf/target/subsystem.hpp"

#include <algorithm>

#include "nvmf/target/admin/admin.hpp"
#include "nvmf/target/limits.hpp"
#include "nvmf/target/queue.hpp"

namespace nvmeofd::target {
namespace {

Access access_for(const NamespaceSettings& settings, const std::string& host) {
    if (!settings.hosts) return Access::read_write;
    const auto found = settings.hosts->find(host);
    return found == settings.hosts->end() ? Access::none : found->second;
}

/// Whether a host that authenticated with `proven` would now fail with the same keys.
bool replaces_a_key(const auth::Credentials& configured, const auth::Credentials& proven) {
    return configured.host_key != proven.host_key ||
           (proven.controller_key && configured.controller_key != proven.controller_key);
}

}  // namespace

class Subsystem::RecordCell {
public:
    explicit RecordCell(const NamespaceRecord& record) : record_(std::make_shared<NamespaceRecord>(record)) {}

    std::shared_ptr<const NamespaceRecord> get() const {
        const std::lock_guard lock(mutex_);
        return record_;
    }

    void swap(std::shared_ptr<const NamespaceRecord>& record) {
        const std::lock_guard lock(mutex_);
        record_.swap(record);
    }

private:
    mutable std::mutex mutex_;
    std::shared_ptr<const NamespaceRecord> record_;
};

const Subsystem::Entry* Subsystem::Layout::find(uint32_t nsid) const {
    const auto found = namespaces.find(nsid);
    return found == namespaces.end() ? nullptr : &found->second;
}

const PortSettings* Subsystem::Layout::port(PortId id) const {
    const auto found = std::ranges::find(table->ports, id, &PortSettings::id);
    return found == table->ports.end() ? nullptr : &*found;
}

const auth::Credentials* Subsystem::Layout::credentials(const std::string& host) const {
    const auto found = subsystem.hosts.find(host);
    return found != subsystem.hosts.end() && found->second ? &*found->second : nullptr;
}

const auth::TlsCredentials* Subsystem::Layout::tls_credentials(const std::string& host) const {
    const auto found = subsystem.tls_hosts.find(host);
    return found == subsystem.tls_hosts.end() ? nullptr : &found->second;
}

bool Subsystem::Layout::has_current_tls_key(const Controller& controller) const {
    const auth::TlsCredentials* const configured = tls_credentials(controller.host.nqn);
    return configured && configured->key == controller.tls_key;
}

bool Subsystem::Layout::lacks_tls(const Controller& controller) const {
    if (controller.transport != Transport::tcp || controller.tls_key) return false;
    const PortSettings* const path = port(controller.port);
    return tls_credentials(controller.host.nqn) || (path && path->tls == Tls::required);
}

bool Subsystem::Layout::lacks_authentication(const Controller& controller) const {
    const std::string& host = controller.host.nqn;
    return subsystem.require_authentication && !credentials(host) &&
           !(controller.tls_key && tls_credentials(host));
}

std::optional<CloseReason> Subsystem::Layout::refusal_for(const Controller& controller) const {
    const auto withdrawn = [](const char* why) { return CloseReason{CloseCode::access_withdrawn, why}; };
    const std::string& host = controller.host.nqn;
    if (!port(controller.port)) return CloseReason{CloseCode::listener_removed, ""};
    if (!subsystem.ports.contains(controller.port))
        return withdrawn("the subsystem is no longer served on this listener");
    if (!subsystem.admits(host)) return withdrawn("the host is no longer allowed");
    if (credentials(host) && !controller.authenticates) return withdrawn("the host now has to authenticate");
    if (lacks_tls(controller)) return withdrawn("the host now has to use TLS");
    if (lacks_authentication(controller))
        return withdrawn("authentication is required, and the host has no key");
    return std::nullopt;
}

std::optional<NamespaceView> Subsystem::Layout::view_of(const Controller& controller,
                                                        const Tombstones& tombstones,
                                                        const Entry& entry) const {
    const NamespaceSettings& settings = entry.listing->settings;
    const Access granted = access_for(settings, controller.host.nqn);
    const auto tombstone = tombstones.find(settings.nsid);
    const bool mistakable = tombstone != tombstones.end() && tombstone->second.differs_from(settings);
    if (granted == Access::none || mistakable) return std::nullopt;

    NamespaceView view{.listing = entry.listing, .ana_group = settings.ana_group, .granted = granted};
    if (const PortSettings* const path = port(controller.port)) {
        const auto state = path->ana.find(settings.ana_group);
        if (state != path->ana.end()) view.ana_state = state->second;
    }
    if (settings.standby && !view.path_status()) view.ana_state = AnaState::inaccessible;
    if (!settings.disk && !view.path_status()) {
        view.ana_group = limits::offline_ana_group;
        view.ana_state = AnaState::inaccessible;
    }
    const auto record = entry.record->get();
    if (settings.reservations) view.reserved = access_under(record->reservations, controller.host);
    view.write_protected = settings.read_only || settings.geometry.read_only ||
                           granted == Access::read_only || (record->write_protected && !settings.standby);
    return view;
}

Subsystem::Subsystem(std::string nqn, uint16_t random, const std::vector<PollGroup*>& poll_groups)
    : nqn_(std::move(nqn)),
      poll_groups_(poll_groups),
      layout_(std::make_shared<Layout>()),
      id_rotation_(random) {}

std::shared_ptr<const Subsystem::Layout> Subsystem::layout() const {
    const std::lock_guard lock(mutex_);
    return layout_;
}

Subsystem::Description Subsystem::description() const {
    const auto now = layout();
    return {now->subsystem.serial, now->subsystem.model, now->subsystem.io_queues};
}

Subsystem::Entry Subsystem::carry_over(const NamespaceSettings& settings, const Entry* old) const {
    const NamespaceSettings* const before = old ? &old->listing->settings : nullptr;
    if (!before || before->identity != settings.identity || before->block_size != settings.block_size) {
        Listing added{settings, std::make_shared<Namespace>(nqn_, settings.nsid)};
        return {std::make_shared<Listing>(std::move(added)), std::make_shared<RecordCell>(settings.record)};
    }
    if (settings.limits != before->limits) old->listing->shared->rate_limiter.clear();
    const bool keeps_record = !settings.disk || settings.disk == before->disk;
    return {std::make_shared<Listing>(Listing{settings, old->listing->shared}),
            keeps_record ? old->record : std::make_shared<RecordCell>(settings.record)};
}

void Subsystem::apply(const SubsystemSettings& settings, const std::shared_ptr<const PortTable>& ports) {
    const auto old = layout();
    const auto next = std::make_shared<Layout>(Layout{.subsystem = settings, .table = ports});
    next->subsystem.namespaces = std::vector<NamespaceSettings>();
    for (const auto& [host, limits] : settings.host_limits) {
        const Rate before = host_rate(host);
        next->host_rates[host] =
            before.limits == limits ? before : Rate{limits, std::make_shared<RateLimiter>()};
    }
    for (const NamespaceSettings& wanted : settings.namespaces)
        next->namespaces[wanted.nsid] = carry_over(wanted, old->find(wanted.nsid));
    install(next);
}

Rate Subsystem::host_rate(const std::string& host) const {
    const auto now = layout();
    const auto found = now->host_rates.find(host);
    return found == now->host_rates.end() ? Rate{} : found->second;
}

void Subsystem::set_ports(const std::shared_ptr<const PortTable>& ports) {
    const auto old = layout();
    if (old->table != ports)
        install(std::make_shared<Layout>(Layout{old->subsystem, ports, old->namespaces, old->host_rates}));
}

void Subsystem::install(const std::shared_ptr<const Layout>& next) {
    const auto old = layout();  // so that it is freed outside the lock
    std::vector<const Entry*> removed;
    for (const auto& [nsid, entry] : old->namespaces) {
        const Entry* const kept = next->find(nsid);
        if (!kept || kept->listing->shared != entry.listing->shared) removed.push_back(&entry);
    }

    const std::lock_guard lock(mutex_);
    layout_ = next;
    for (auto each = controllers_.begin(); each != controllers_.end();) {
        const std::shared_ptr<Controller> controller = (each++)->second;
        if (const auto refusal = next->refusal_for(*controller)) {
            end_locked(*controller, *refusal);
            continue;
        }
        for (const Entry* entry : removed) {
            const NamespaceSettings& gone = entry->listing->settings;
            if (old->view_of(*controller, controller->tombstones_, *entry))
                controller->tombstones_[gone.nsid] = {gone.identity, gone.block_size};
        }
    }
    ++generation_;
}

Subsystem::Admission Subsystem::admit(const std::shared_ptr<Controller>& controller) {
    const std::lock_guard lock(mutex_);
    const SubsystemSettings& settings = layout_->subsystem;
    const bool has_key = layout_->credentials(controller->host.nqn) != nullptr;
    if (!settings.ports.contains(controller->port)) return Admission::not_on_this_port;
    if (!settings.admits(controller->host.nqn)) return Admission::host_not_allowed;
    if (layout_->lacks_tls(*controller)) return Admission::tls_required;
    if (controller->tls_key && !is_discovery() && !layout_->has_current_tls_key(*controller))
        return Admission::tls_key_replaced;
    if (layout_->lacks_authentication(*controller)) return Admission::host_without_key;

    const uint32_t ids = settings.last_controller_id - settings.first_controller_id + 1;
    for (uint32_t tried = 0; tried < ids; ++tried) {
        const auto id = static_cast<uint16_t>(settings.first_controller_id + id_rotation_++ % ids);
        if (!controllers_.try_emplace(id, controller).second) continue;
        controller->id = id;
        controller->authenticates = has_key;
        controller->io_queue_limit_ = settings.io_queues;
        return Admission::admitted;
    }
    return Admission::no_controller_id;
}

std::optional<auth::Credentials> Subsystem::credentials(const std::string& host) const {
    const auto now = layout();
    const auth::Credentials* const found = now->credentials(host);
    return found ? std::optional(*found) : std::nullopt;
}

std::optional<auth::TlsCredentials> Subsystem::tls_credentials(const std::string& host) const {
    const auto now = layout();
    const auth::TlsCredentials* const found = now->tls_credentials(host);
    return found ? std::optional(*found) : std::nullopt;
}

void Subsystem::note_authentication(Controller& controller, const auth::Credentials& credentials) {
    const std::lock_guard lock(mutex_);
    controller.proven_ = credentials;
}

void Subsystem::close_io_queues(Controller& controller, const CloseReason& reason) {
    for (const auto& [id, queue] : std::exchange(controller.io_queues_, {})) queue.close(reason);
}

void Subsystem::set_enabled(Controller& controller, bool enabled) {
    const std::lock_guard lock(mutex_);
    controller.enabled_ = enabled;
    if (enabled) return;
    controller.io_queue_limit_ = layout_->subsystem.io_queues;
    close_io_queues(controller, {CloseCode::controller_ended, "the host reset or shut down its controller"});
}

bool Subsystem::limit_io_queues(Controller& controller, uint16_t count) {
    const std::lock_guard lock(mutex_);
    if (!controller.io_queues_.empty()) return false;
    controller.io_queue_limit_ = count;
    return true;
}

Subsystem::Joining Subsystem::join(uint16_t controller_id, const Joiner& joiner, uint16_t queue_id,
                                   QueueAddress queue, std::shared_ptr<Controller>& controller) {
    const std::lock_guard lock(mutex_);
    const auto found = controllers_.find(controller_id);
    if (found == controllers_.end()) return Joining::no_controller;
    Controller& wanted = *found->second;
    if (wanted.host != joiner.host || wanted.port != joiner.port) return Joining::wrong_host;
    // The key may have been rotated between the two handshakes.
    const auth::TlsCredentials* const configured = layout_->tls_credentials(joiner.host.nqn);
    const bool has_new_key = wanted.tls_key && configured && configured->key == joiner.tls_key;
    if (wanted.tls_key != joiner.tls_key && !has_new_key) return Joining::other_security;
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

void Subsystem::end_locked(Controller& controller, const CloseReason& reason) {
    if (controller.ended) return;
    controller.close_reason = reason;
    controller.ending_number_ = ++endings_;
    controller.ended = true;
    close_io_queues(controller, reason);
    controller.admin.close(reason);
    controllers_.erase(controller.id);
    ++generation_;
}

bool Subsystem::disconnect(uint16_t controller_id) {
    const std::lock_guard lock(mutex_);
    const auto found = controllers_.find(controller_id);
    if (found == controllers_.end()) return false;
    const std::shared_ptr<Controller> controller = found->second;
    end_locked(*controller, {CloseCode::administrator, ""});
    disconnected_[controller->host.nqn] = endings_;
    return true;
}

void Subsystem::end(Controller& controller, const CloseReason& reason) {
    const std::lock_guard lock(mutex_);
    end_locked(controller, reason);
}

std::vector<ControllerInfo> Subsystem::controllers() const {
    const std::lock_guard lock(mutex_);
    std::vector<ControllerInfo> all;
    all.reserve(controllers_.size());
    for (const auto& [id, controller] : controllers_) {
        const auth::Credentials* const keys = layout_->credentials(controller->host.nqn);
        all.push_back(
            {.subsystem = nqn_,
             .id = id,
             .host = controller->host,
             .port = controller->port,
             .peer = controller->peer,
             .io_queues = static_cast<unsigned>(controller->io_queues_.size()),
             .authenticated = controller->authenticates && controller->enabled_,
             .key_outdated = keys && controller->proven_ && replaces_a_key(*keys, *controller->proven_),
             .since = controller->since,
             .transport = controller->transport,
             .tls = controller->tls_key.has_value(),
             .tls_key_outdated =
                 controller->tls_key && !is_discovery() && !layout_->has_current_tls_key(*controller)});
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
    const Entry* const entry = layout_->find(nsid);
    return entry ? entry->listing : nullptr;
}

std::optional<NamespaceView> Subsystem::view_locked(const Controller& controller, uint32_t nsid) const {
    const Entry* const entry = layout_->find(nsid);
    return entry ? layout_->view_of(controller, controller.tombstones_, *entry) : std::nullopt;
}

std::optional<NamespaceView> Subsystem::view(const Controller& controller, uint32_t nsid) const {
    const std::lock_guard lock(mutex_);
    return view_locked(controller, nsid);
}

std::vector<NamespaceView> Subsystem::views(const Controller& controller) const {
    std::unique_lock lock(mutex_);
    const auto now = layout_;
    const Tombstones tombstones = controller.tombstones_;
    lock.unlock();

    std::vector<NamespaceView> all;
    for (const auto& [nsid, entry] : now->namespaces) {
        if (auto seen = now->view_of(controller, tombstones, entry)) all.push_back(std::move(*seen));
    }
    return all;
}

bool Subsystem::has_withdrawn(const Controller& controller, const NamespaceChannel& ns) const {
    const std::lock_guard lock(mutex_);
    const auto disconnected = disconnected_.find(controller.host.nqn);
    if (controller.ended && disconnected != disconnected_.end() &&
        controller.ending_number_ <= disconnected->second)
        return true;
    if (layout_->refusal_for(controller)) return true;

    const auto view = view_locked(controller, ns.shared->nsid);
    if (!view || view->listing->shared != ns.shared || view->settings().disk != ns.disk) return true;
    return view->path_status() || view->granted != Access::read_write || view->settings().read_only;
}

std::optional<NamespaceView> Subsystem::use(Controller& controller, uint32_t nsid) {
    const std::lock_guard lock(mutex_);
    auto seen = view_locked(controller, nsid);
    if (seen && !seen->write_status()) controller.used_namespaces_.insert(nsid);
    return seen;
}

std::vector<std::shared_ptr<const Listing>> Subsystem::used(const Controller& controller) const {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<const Listing>> all;
    for (const uint32_t nsid : controller.used_namespaces_) {
        const Entry* const entry = layout_->find(nsid);
        if (entry && entry->listing->settings.disk) all.push_back(entry->listing);
    }
    return all;
}

bool Subsystem::mark_tombstones_seen(Controller& controller, uint32_t first, uint32_t last) {
    const std::lock_guard lock(mutex_);
    bool news = false;
    for (auto& [nsid, tombstone] : controller.tombstones_) {
        if (nsid >= first && nsid <= last) news |= !std::exchange(tombstone.noticed, true);
    }
    return news;
}

bool Subsystem::has_seen_tombstones(const Controller& controller) const {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(controller.tombstones_,
                               [](const auto& entry) { return entry.second.noticed; });
}

void Subsystem::drop_seen_tombstones(Controller& controller) {
    const std::lock_guard lock(mutex_);
    std::erase_if(controller.tombstones_, [](const auto& tombstone) { return tombstone.second.noticed; });
    ++generation_;
}

std::optional<NamespaceRecord> Subsystem::record(uint32_t nsid) const {
    const auto now = layout();
    const Entry* const entry = now->find(nsid);
    return entry ? std::optional(*entry->record->get()) : std::nullopt;
}

bool Subsystem::publish(const Namespace& shared, NamespaceRecord record,
                        const std::vector<ReservationNotice>& notices) {
    const bool write_protected = record.write_protected;
    auto swapped = std::make_shared<const NamespaceRecord>(std::move(record));
    const std::lock_guard lock(mutex_);
    const Entry* const entry = layout_->find(shared.nsid);
    if (!entry || entry->listing->shared.get() != &shared) return false;
    entry->record->swap(swapped);
    const bool protection_changed = write_protected != swapped->write_protected;
    ++generation_;

    for (const auto& [id, controller] : controllers_) {
        if (!view_locked(*controller, shared.nsid)) continue;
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
