#pragma once

#include "daemon/disks/state_store.hpp"
#include "daemon/disks/stored_record.hpp"

namespace nvmeofd::disks {

/// Where the target keeps one namespace's reservations and write protection.
class RecordFile final : public StoredRecord {
public:
    /// `state_store` must have a directory. `in_doubt` runs on the loop when is_in_doubt() becomes true.
    RecordFile(Loop& loop, StateStore& state_store, const target::Identity& identity,
               std::function<void()> in_doubt)
        : loop_(loop), state_store_(state_store), identity_(identity), on_doubt_(std::move(in_doubt)) {}

    Loaded load(bool expects_file) override;
    void save(const target::NamespaceRecord& record) override;
    bool is_in_doubt() const override { return *in_doubt_; }

private:
    void expect_from_now_on(bool expected) const;

    Loop& loop_;
    StateStore& state_store_;
    const target::Identity identity_;
    const std::function<void()> on_doubt_;
    target::NamespaceRecord stored_;  ///< the target saves one record at a time

    /// Shared with a write that has been given up.
    const std::shared_ptr<std::atomic<bool>> in_doubt_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace nvmeofd::disks
