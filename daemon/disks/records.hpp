#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "core/workers.hpp"
#include "daemon/state/directory.hpp"

namespace nvmeofd::disks {

/// The record files of a state directory. Each has one writer at a time, and a refused change is never read
/// back. Any thread may call it. Its ownership is shared, as a hung write can outlive its caller.
class Records : public std::enable_shared_from_this<Records> {
public:
    explicit Records(state::Directory directory, Duration timeout = state::write_timeout)
        : directory_(std::move(directory)), timeout_(timeout) {}

    /// Blocks, and throws Error. If a save has left the file in doubt, this first writes the old record back.
    std::optional<target::NamespaceRecord> load(const target::Identity& identity);

    /// Blocks for at most the timeout, and throws Error. `in_doubt` is called, on any thread, if the file may
    /// hold `record` despite the error. It is called before the throw, unless the write has timed out.
    void save(const target::Identity& identity, const target::NamespaceRecord& before,
              const target::NamespaceRecord& record, std::function<void()> in_doubt);

    /// Does not block, and leaves alone a file that is in use. No later load() sees the record.
    void remove(const std::string& name, Workers& workers);

    const state::Directory& directory() const { return directory_; }

private:
    class Claim;

    /// Waits for the file's present user, if any. Throws Error at the deadline.
    Claim claim(const std::string& name, Time deadline);

    const state::Directory directory_;
    const Duration timeout_;

    std::mutex mutex_;
    std::condition_variable released_;
    std::set<std::string> claimed_;
    std::map<std::string, target::NamespaceRecord> to_restore_;
};

}  // namespace nvmeofd::disks
