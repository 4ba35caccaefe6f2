#include "daemon/control/withdrawal.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

namespace nvmeofd::control {
namespace {

/// Each scope costs a message to every poller. Above this number, one scope for everything is used.
constexpr size_t most_drain_scopes = 64;

bool is_closing(const Exports& exports, const NamespaceId& id) {
    return std::ranges::count(exports.disks().closing(), id, &BackingDisk::id) != 0;
}

}  // namespace

Async<> await_withdrawal(const Exports& exports, const Withdrawal& withdrawal) {
    const std::vector<target::DrainScope> scopes =
        withdrawal.writes.size() > most_drain_scopes ? std::vector<target::DrainScope>(1) : withdrawal.writes;
    const auto undrained = std::make_shared<std::atomic<size_t>>(scopes.size());
    for (const target::DrainScope& scope : scopes)
        exports.data_plane().when_drained([undrained] { --*undrained; }, scope);

    const auto is_over = [&exports, undrained, closing = withdrawal.closing] {
        return *undrained == 0 && !(closing && is_closing(exports, *closing));
    };
    if (co_await poll_until(is_over, answer_timeout)) co_return;
    throw Refusal(Refusal::Kind::in_flight,
                  fmt::format("the change is in force, but after {} s {}; see `nvmeofctl top` for a hung "
                              "disk, and repeat the command to go on waiting",
                              answer_timeout.count(),
                              *undrained ? "a disk still has writes that it forbids, which may yet land"
                                         : "the disk is still open, and writes may yet land"));
}

}  // namespace nvmeofd::control
