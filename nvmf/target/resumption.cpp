// Saving a controller in a process that stops, and resuming it in the next without its host's knowledge.
//
// The next process may have another configuration. It readmits a controller only if a reload would have kept
// it and its keys are unchanged. Whatever else has changed reaches the host as events, as after a reload.

#include <algorithm>

#include "nvmf/auth/crypto.hpp"
#include "nvmf/target/admin/admin.hpp"
#include "nvmf/target/admin/authentication.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

namespace nvmeofd::target {
namespace {

std::vector<std::byte> digest_of_key(const std::optional<auth::Key>& key) {
    if (!key) return {};
    const auth::Secret digest = auth::digest(auth::Hash::sha256, key->secret());
    return {auth::Bytes(digest).begin(), auth::Bytes(digest).end()};
}

bool has_proven(const SavedController& saved, const auth::Credentials& configured) {
    return saved.host_key_digest == digest_of_key(configured.host_key) &&
           (saved.controller_key_digest.empty() ||
            saved.controller_key_digest == digest_of_key(configured.controller_key));
}

}  // namespace

std::vector<spec::Command> Queue::event_requests() const {
    std::vector<spec::Command> commands;
    if (!admin_) return commands;
    for (const Request& request : admin_->events().requests()) commands.push_back(request.command);
    return commands;
}

std::optional<SavedQueue> Queue::save() const {
    if (state_ != State::ready || controller_->ended || (authentication_ && authentication_->in_progress()))
        return std::nullopt;
    // The head goes back to before the event requests, as submitting them moves it on again.
    const uint32_t entries = last_entry_ + 1;
    const size_t repeated = event_requests().size() % entries;
    return SavedQueue{.id = origin_.queue_id,
                      .entries = static_cast<uint16_t>(entries),
                      .head = static_cast<uint16_t>((head_ % entries + entries - repeated) % entries),
                      .flow_control = head_hidden_ == 0};
}

std::optional<SavedController> Queue::save_controller() {
    return admin_ ? admin_->save() : std::nullopt;
}

std::optional<SavedController> Admin::save() const {
    if (status_ != spec::csts_ready) return std::nullopt;
    const Controller& controller = *queue_.controller();
    SavedController saved{.subsystem = queue_.subsystem()->nqn(),
                          .id = controller.id,
                          .host = controller.host,
                          .since = controller.since,
                          .configuration = configuration_,
                          .keep_alive_ms = keep_alive_ms_,
                          .error_count = controller.errors.count(),
                          .features = features_.values(),
                          .events = events_.state()};
    queue_.subsystem()->save(controller, saved);
    return saved;
}

void Subsystem::save(const Controller& controller, SavedController& saved) const {
    const std::lock_guard lock(mutex_);
    saved.io_queue_limit = controller.io_queue_limit_;
    saved.tombstones = controller.tombstones_;
    saved.used_namespaces = controller.used_namespaces_;
    if (!controller.proven_) return;
    saved.host_key_digest = digest_of_key(controller.proven_->host_key);
    saved.controller_key_digest = digest_of_key(controller.proven_->controller_key);
}

std::optional<std::string> Subsystem::readmit(const std::shared_ptr<Controller>& controller,
                                              const SavedController& saved,
                                              const std::map<uint16_t, QueueAddress>& io_queues) {
    controller->id = saved.id;
    controller->host = saved.host;
    controller->since = saved.since;
    controller->errors.count_from(saved.error_count);

    const std::lock_guard lock(mutex_);
    const SubsystemSettings& settings = layout_->subsystem;
    if (const auth::Credentials* const keys = layout_->credentials(saved.host.nqn)) {
        if (!has_proven(saved, *keys)) return "the host has not authenticated with its present keys";
        controller->authenticates = true;
        controller->proven_ = *keys;
        if (saved.controller_key_digest.empty()) controller->proven_->controller_key.reset();
    }
    if (const auto refusal = layout_->refusal_for(*controller)) return refusal->detail;
    if (!io_queues.empty() && io_queues.rbegin()->first > settings.io_queues)
        return "it has more queues than \"max_io_queues\" allows";
    if (saved.id < settings.first_controller_id || saved.id > settings.last_controller_id ||
        !controllers_.try_emplace(saved.id, controller).second)
        return "its id is outside \"controller_ids\", or in use";

    controller->enabled_ = true;
    controller->io_queue_limit_ = std::min(saved.io_queue_limit, settings.io_queues);
    controller->io_queues_ = io_queues;
    controller->used_namespaces_ = saved.used_namespaces;
    controller->tombstones_ = saved.tombstones;
    // The host's commands may be waiting in its sockets already, and must not reach another disk.
    for (const auto& [nsid, seen] : saved.events.seen) {
        const Tombstone known{seen.identity, seen.block_size};
        const Entry* const entry = layout_->find(nsid);
        if (!entry || known.differs_from(entry->listing->settings)) controller->tombstones_[nsid] = known;
    }
    return std::nullopt;
}

void Queue::resume(std::shared_ptr<Subsystem> subsystem, std::shared_ptr<Controller> controller,
                   const SavedController& saved_controller, const SavedQueue& saved) {
    attach(std::move(subsystem), std::move(controller),
           {.last_entry = static_cast<uint16_t>(saved.entries - 1),
            .attributes = saved.flow_control ? uint8_t{0} : spec::connect_without_flow_control,
            .keep_alive_ms = saved_controller.keep_alive_ms});
    head_ = saved.head;
    authenticated();
    if (admin_) admin_->resume(saved_controller);
    // A message that closed this queue before it existed is lost.
    if (controller_->ended) return close(controller_->close_reason);
    if (admin_) return;
    const std::optional<QueueAddress> listed = subsystem_->io_queue(*controller_, origin_.queue_id);
    if (!listed || listed->id != origin_.id) close({CloseCode::controller_ended, ""});
}

void Admin::resume(const SavedController& saved) {
    configuration_ = saved.configuration;
    status_ = spec::csts_ready;
    features_.resume(saved.features);
    events_.resume(saved.events);
}

}  // namespace nvmeofd::target
