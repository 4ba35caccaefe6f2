#include "tests/sim/seeded/record_history.hpp"

namespace nvmeofd::sim {
namespace {

// The specification's table of command behaviour under reservations. The target's own reading of it
// is what is being checked, so it is not used here.
bool may_write(const target::NamespaceRecord& record, unsigned host) {
    const target::Registrant* const registration = registration_of(record, host);
    switch (record.reservations.type) {
    case 0: return true;
    case NVME_RESERVATION_RTYPE_WE:
    case NVME_RESERVATION_RTYPE_EA: return registration && registration->holder;
    default: return registration != nullptr;
    }
}

bool may_read(const target::NamespaceRecord& record, unsigned host) {
    switch (record.reservations.type) {
    case NVME_RESERVATION_RTYPE_EA:
    case NVME_RESERVATION_RTYPE_EARO:
    case NVME_RESERVATION_RTYPE_EAAR: return may_write(record, host);
    default: return true;
    }
}

}  // namespace

const target::Registrant* registration_of(const target::NamespaceRecord& record, unsigned host) {
    const std::string nqn = host_nqn(host);
    for (const target::Registrant& registrant : record.reservations.registrants) {
        if (registrant.host.nqn == nqn) return &registrant;
    }
    return nullptr;
}

/// `visit` gets each condition, and the test of whether a record brings it about.
template <class Visit>
void RecordHistory::for_each_condition(Visit visit) {
    using Record = target::NamespaceRecord;
    visit(obstacles_.write_protected, [](const Record& record) { return record.write_protected; });
    for (unsigned host = 0; host < most_hosts; ++host) {
        visit(obstacles_.fenced.at(host), [host](const Record& record) { return !may_write(record, host); });
        visit(obstacles_.fenced_from_reading.at(host),
              [host](const Record& record) { return !may_read(record, host); });
    }
}

size_t RecordHistory::catch_up() {
    for (target::NamespaceRecord& next : store_.saved_after(records_.size() - 1)) {
        for_each_condition([&](Condition& condition, auto holds_under) {
            if (holds_under(next) != holds_under(latest())) condition.doubt(journal_);
        });
        records_.push_back(std::move(next));
    }
    return records_.size() - 1;
}

void RecordHistory::confirm_latest() {
    if (std::exchange(in_force_, records_.size() - 1) == records_.size() - 1) return;
    for_each_condition([&](Condition& condition, auto holds_under) {
        if (condition.in_doubt()) condition.set(journal_, holds_under(latest()));
    });
}

void RecordHistory::confirm_all() {
    catch_up();
    confirm_latest();
}

RecordHistory::Verdict RecordHistory::confirm(size_t known, const Test& outcome) {
    catch_up();
    // Its own record is this one or a later one.
    const auto since = std::span(records_).subspan(known);
    const auto first = std::ranges::find_if(since, outcome);
    if (first == since.end()) return Verdict::never_saved;
    if (&*first == &latest()) confirm_latest();
    return std::all_of(first, since.end(), outcome) ? Verdict::holds : Verdict::superseded;
}

}  // namespace nvmeofd::sim
