#include "daemon/disks/group.hpp"

#include <utility>

#include "core/error.hpp"
#include "core/log.hpp"

namespace nvmeofd::disks {
namespace {

using Session = Group::Session;

/// Hosts wait while a group is handed over, so the lease is given up promptly.
constexpr Duration leaving_interval = std::chrono::milliseconds(20);
constexpr Duration first_answer_patience = std::chrono::seconds(3);
constexpr const char* no_answer = "the cluster does not answer";

/// Ending a session blocks, and its last owner may be any thread.
std::shared_ptr<Session> start_session(Workers& workers, const Group::Settings& settings) {
    return {new Session(settings.address, settings.terms),
            [&workers](Session* ended) { workers.run([ended] { delete ended; }); }};
}

}  // namespace

struct Group::Turn {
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

void Group::wish(Session::Wish wish) {
    const bool news = wish.willing != std::exchange(wish_, wish).willing;
    if (news || !timer_) take_turn();
}

void Group::retire() {
    retired_ = true;
    wish_ = {};
    publish({.problem = "it is no longer configured", .code = ENOENT});
    take_turn();
}

void Group::take_turn() {
    if (busy_) return;
    if (retired_ && !has_lease()) return session_.reset();
    busy_ = true;
    after(settings_.terms.lease * 5 / 8, &Group::note_silence);  // just before Session::has_lease() turns
    const auto work = [&workers = workers_, settings = settings_, session = session_, wish = wish_] {
        Turn turn{session ? session : start_session(workers, settings)};
        turn.role = turn.session->turn(wish);
        return turn;
    };
    in_background(workers_, loop_, work,
                  [self = shared_from_this()](Result<Turn> result) { self->turned(std::move(result)); });
}

void Group::turned(Result<Turn> result) {
    busy_ = false;
    try {
        const Turn turn = result.take();
        session_ = turn.session;
        role_ = turn.role;
    } catch (const std::exception& error) {
        const auto* ours = dynamic_cast<const Error*>(&error);
        session_.reset();
        role_ = Session::Role::standby;
        if (!retired_) publish({.problem = error.what(), .code = ours ? ours->code() : 0});
        return after(settings_.terms.lease / 4, &Group::take_turn);
    }
    if (!retired_) publish({.session = session_, .owner = role_ == Session::Role::owner});
    const bool hurry = role_ == Session::Role::leaving || (has_lease() && !wish_.willing);
    after(hurry ? leaving_interval : Session::turn_interval(settings_.terms.lease), &Group::take_turn);
}

void Group::after(Duration delay, void (Group::*step)()) {
    loop_.after(delay, [self = shared_from_this(), timer = ++timer_, step] {
        if (timer == self->timer_) (*self.*step)();
    });
}

void Group::note_silence() {
    if (!retired_) publish({.problem = no_answer, .code = ENOENT});
}

void Group::publish(const Standing& standing) {
    std::unique_lock lock(mutex_);
    const std::optional<Standing> before = std::exchange(standing_, standing);
    published_.notify_all();
    lock.unlock();

    if (before && before->session == standing.session && before->owner == standing.owner) return;
    if (standing.owner) log::info("{} is served here", name_);
    if (before && before->owner && !standing.owner) log::info("{} is no longer served here", name_);
    if (before) changed_(*this);
}

Group::Standing Group::standing() const {
    std::unique_lock lock(mutex_);
    published_.wait_for(lock, first_answer_patience, [this] { return standing_.has_value(); });
    return standing_.value_or(Standing{.problem = no_answer, .code = ENOENT});
}

}  // namespace nvmeofd::disks
