#pragma once

#include "daemon/disks/keeper.hpp"

namespace nvmeofd::disks {

/// Where the target keeps one namespace's reservations and write protection.
class RecordFile final : public target::RecordStore {
public:
    /// The keeper has a directory.
    RecordFile(Loop& loop, Keeper& keeper, state::NamespaceId id, const target::Identity& identity)
        : loop_(loop), keeper_(keeper), id_(std::move(id)), identity_(identity) {}

    /// Blocks. Throws Error if the file is damaged, or is missing although it is `expected`.
    std::optional<target::NamespaceRecord> load(bool expected) const;

    void save(const target::NamespaceRecord& record) override;

private:
    void expect_from_now_on(bool expected) const;

    Loop& loop_;
    Keeper& keeper_;
    const state::NamespaceId id_;
    const target::Identity identity_;
};

}  // namespace nvmeofd::disks
