// What hosts change about a namespace's record in a seeded run: reservations and write protection.

#include "tests/sim/seeded/scenario.hpp"

namespace nvmeofd::sim {
namespace {

constexpr size_t reserved_model = 1;
constexpr size_t protected_model = 2;

uint64_t key_of(unsigned host) {
    return 0x1000 + host;
}

}  // namespace

/// `drains` is the condition whose writes have all left the disk once the command has succeeded.
void Scenario::change_record(host::Queue& queue, Order order, ModelNamespace& model,
                             RecordHistory::Test outcome, Condition* drains) {
    const size_t known = model.records.catch_up();
    send_control(queue, std::move(order),
                 [this, &model, known, drains, outcome = std::move(outcome)](const Answer& answer) {
                     if (!answer.answered) journal_.count("changes to a record that were lost");
                     if (!answer.ok()) return;
                     const RecordHistory::Verdict verdict = model.records.confirm(known, outcome);
                     if (verdict == RecordHistory::Verdict::never_saved)
                         journal_.problem(
                             "a change to the record of namespace {} succeeded before it was saved",
                             model.nsid);
                     if (verdict != RecordHistory::Verdict::holds || !drains) return;
                     drains->mark_drained();
                     journal_.count("drains by a host");
                 });
}

/// For when the target is at rest. A namespace without a disk reads its record when it gets one.
void Scenario::check_record(const ModelNamespace& model) {
    if (!model.settings.disk || world_.target().record(subsystem_nqn, model.nsid) == model.records.latest())
        return;
    journal_.problem("namespace {} goes by another record than the one that was saved", model.nsid);
}

void Scenario::protect() {
    ModelNamespace& model = models_[protected_model];
    const auto set = [this, &model](bool on) {
        if (Path* path = ready_path()) {
            change_record(
                path->controller->admin(), order::set_feature(NVME_FEAT_FID_WRITE_PROTECT, on, model.nsid),
                model, [on](const target::NamespaceRecord& record) { return record.write_protected == on; },
                on ? &model.obstacles.write_protected : nullptr);
        }
        return true;
    };
    perhaps_hold_commands(model, dice_.pick(paths_));
    set(true);
    later([set] { return set(false); });
}

/// Whoever preempts a holder takes its place, so the reservation and its type last for the whole run.
void Scenario::register_all_hosts() {
    // The types that admit the holder alone are rare, as they leave the volume little to do.
    reservation_type_ = dice_.one_in(8)
                            ? dice_.any_of({NVME_RESERVATION_RTYPE_WE, NVME_RESERVATION_RTYPE_EA})
                            : dice_.any_of({NVME_RESERVATION_RTYPE_WERO, NVME_RESERVATION_RTYPE_EARO,
                                            NVME_RESERVATION_RTYPE_WEAR, NVME_RESERVATION_RTYPE_EAAR});
    const bool all_hold = reservation_type_ >= NVME_RESERVATION_RTYPE_WEAR;
    target::NamespaceRecord record{.reservations = {.type = reservation_type_, .persist = true}};
    for (unsigned host = 0; host < host_count_; ++host) {
        record.reservations.registrants.push_back(
            {{host_nqn(host), identity_of(host).id}, key_of(host), all_hold || host == 0});
    }
    models_[reserved_model].store->save(record);
}

/// One host takes another's registration away, and the other registers again later.
void Scenario::fence() {
    ModelNamespace& model = models_[reserved_model];
    Path& victims_path = dice_.pick(paths_);
    const unsigned victim = victims_path.host;
    perhaps_hold_commands(model, victims_path);
    const auto fencer = static_cast<unsigned>((victim + dice_.between(1, host_count_ - 1)) % host_count_);
    Path& path = path_of(fencer, dice_.pick(all_ports));
    if (!path.controller->ready()) return;

    journal_.note("host {} fences host {}", fencer, victim);
    const bool aborts = !dice_.one_in(4);
    Order preempt = order::acquire(
        model.nsid, aborts ? NVME_RESERVATION_RACQA_PREEMPT_AND_ABORT : NVME_RESERVATION_RACQA_PREEMPT,
        reservation_type_, key_of(fencer), key_of(victim));
    change_record(
        path.controller->io(0), with_any_carriage(std::move(preempt)), model,
        [victim](const target::NamespaceRecord& record) { return !registration_of(record, victim); },
        aborts ? &model.obstacles.fenced.at(victim) : nullptr);
    if (dice_.one_in(6)) {
        // The command is lost on its way, or at any step of the change.
        world_.step(dice_.below(60));
        path.controller->connect();
    }
    later([this, &model, victim] {
        host::Controller& controller = *path_of(victim, dice_.pick(all_ports)).controller;
        if (!controller.ready()) return true;
        Order again = order::register_key(model.nsid, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, key_of(victim));
        change_record(controller.io(0), with_any_carriage(std::move(again)), model,
                      [victim](const target::NamespaceRecord& record) {
                          return registration_of(record, victim) != nullptr;
                      });
        return true;
    });
}

}  // namespace nvmeofd::sim
