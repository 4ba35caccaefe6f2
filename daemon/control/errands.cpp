#include "daemon/control/errands.hpp"

#include <fmt/core.h>

#include "core/text.hpp"

namespace nvmeofd::control {
namespace {

constexpr std::chrono::seconds answer_patience(10);

Refusal stopping() {
    return {Refusal::Kind::failed, "the daemon is stopping"};
}

}  // namespace

void Errands::add(std::function<void()> first_step, Failed failed) {
    if (closed_) return failed(stopping());
    queue_.push_back({std::move(first_step), std::move(failed)});
    if (queue_.size() == 1) begin();
}

void Errands::begin() {
    loop_.post(resume(queue_.front().first_step));
}

void Errands::finish() {
    ++number_;
    queue_.pop_front();
    if (!queue_.empty()) begin();
}

void Errands::fail(const Refusal& refusal) {
    const Failed failed = std::move(queue_.front().failed);
    finish();
    failed(refusal);
}

void Errands::close() {
    closed_ = true;
    for (; queue_.size() > 1; queue_.pop_back()) queue_.back().failed(stopping());
}

std::shared_ptr<bool> Errands::expect_answer(const std::string& path) {
    auto answered = std::make_shared<bool>(false);
    loop_.after(answer_patience, resume([answered, path] {
                    if (*answered) return;
                    throw Error(
                        fmt::format("{} has not answered for {} s; check that the disk, or the filesystem "
                                    "that it is on, is not hung",
                                    printable(path), answer_patience.count()));
                }));
    return answered;
}

}  // namespace nvmeofd::control
