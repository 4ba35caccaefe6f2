#include "daemon/disks/group.hpp"

#include <utility>

#include "core/error.hpp"
#include "core/log.hpp"

namespace nvmeofd::disks {
namespace {

using Session = Group::Session;

/// Hosts wait while a group is handed over, so the lease is given up promptly.
constexpr Duration releasing_interval = std::chrono::milliseconds(20);
constexpr Duration first_answer_timeout = std::chrono::seconds(3);
constexpr const char* no_answer = "the cluster does not answer";

/// Ending a session blocks, and its last owner may be any thread.
std::shared_ptr<Session> start_session(Workers& workers, const Group::Settings& settings) {
    return {new Session(settings.address, settings.params),
            [&workers](Session* ended) { workers.run([ended] { delete ended; }); }};
}

}  // namespace

struct Group::Update {
    std::shared_ptr<Session> session;
    Session::Role role;
};

Group::Group(Loop& loop, Workers& workers, Settings settings, std::string name,
             std::function<void(const Group&)> changed)
    : loop_(loop),
      workers_(workers),
      settings_(std::move(settings)),
      name_(std::move(name)),
      changed_(std::move(changed)) {}

void Group::set_eligibility(Session::Eligibility eligibility) {
    const bool changed = eligibility.reachable != std::exchange(eligibility_, eligibility).reachable;
    if (changed || !timer_) update();
}

void Group::retire() {
    retired_ = true;
    eligibility_ = {};
    publish({.problem = "it is no longer configured", .code = ENOENT});
    update();
}

void Group::update() {
    if (busy_) return;
    if (retired_ && !has_lease()) return session_.reset();
    busy_ = true;
    // Just before Session::has_lease() becomes false.
    after(settings_.params.lease * 5 / 8, &Group::report_timeout);
    const auto work = [&workers = workers_, settings = settings_, session = session_,
                       eligibility = eligibility_] {
        Update outcome{session ? session : start_session(workers, settings)};
        outcome.role = outcome.session->update_lease(eligibility);
        return outcome;
    };
    in_background(workers_, loop_, work,
                  [self = shared_from_this()](Result<Update> result) { self->updated(std::move(result)); });
}

void Group::updated(Result<Update> result) {
    busy_ = false;
    try {
        const Update outcome = result.take();
        session_ = outcome.session;
        role_ = outcome.role;
    } catch (const std::exception& error) {
        const auto* ours = dynamic_cast<const Error*>(&error);
        session_.reset();
        role_ = Session::Role::standby;
        if (!retired_) publish({.problem = error.what(), .code = ours ? ours->code() : 0});
        return after(settings_.params.lease / 4, &Group::update);
    }
    if (!retired_) publish({.session = session_, .owner = role_ == Session::Role::owner});
    const bool releases_soon = role_ == Session::Role::releasing || (has_lease() && !eligibility_.reachable);
    after(releases_soon ? releasing_interval : Session::update_interval(settings_.params.lease),
          &Group::update);
}

void Group::after(Duration delay, void (Group::*step)()) {
    loop_.after(delay, [self = shared_from_this(), timer = ++timer_, step] {
        if (timer == self->timer_) (*self.*step)();
    });
}

void Group::report_timeout() {
    if (!retired_) publish({.problem = no_answer, .code = ENOENT});
}

void Group::publish(const Status& status) {
    std::unique_lock lock(mutex_);
    const std::optional<Status> before = std::exchange(status_, status);
    published_.notify_all();
    lock.unlock();

    if (before && before->session == status.session && before->owner == status.owner) return;
    if (status.owner) log::info("{} is served here", name_);
    if (before && before->owner && !status.owner) log::info("{} is no longer served here", name_);
    if (before) changed_(*this);
}

Group::Status Group::status() const {
    std::unique_lock lock(mutex_);
    published_.wait_for(lock, first_answer_timeout, [this] { return status_.has_value(); });
    return status_.value_or(Status{.problem = no_answer, .code = ENOENT});
}

}  // namespace nvmeofd::disks
