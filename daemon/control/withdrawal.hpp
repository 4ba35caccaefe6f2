#pragma once

#include "daemon/control/exports.hpp"
#include "daemon/control/refusal.hpp"

namespace nvmeofd::control {

/// The access that a change removes. Its command succeeds only once no forbidden write can reach a disk.
struct Withdrawal {
    std::vector<target::DrainScope> writes;
    std::optional<NamespaceId> closing;  ///< a removed namespace whose disk has to close
};

/// Waits for that, and throws a Refusal after answer_timeout. Call it outside the ChangeQueue, so that a hung
/// disk delays no other change.
Async<> await_withdrawal(const Exports& exports, const Withdrawal& withdrawal);

}  // namespace nvmeofd::control
