#include "daemon/disks/records.hpp"

#include <future>
#include <thread>

#include "core/log.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::disks {

/// Exclusive access to one record file. The caller has already added its name to `claimed_`.
class Records::Claim {
public:
    Claim(std::shared_ptr<Records> records, std::string name)
        : records_(std::move(records)), name_(std::move(name)) {}
    Claim(Claim&&) = default;

    ~Claim() {
        if (!records_) return;
        const std::lock_guard lock(records_->mutex_);
        records_->claimed_.erase(name_);
        records_->released_.notify_all();
    }

    const state::Directory& directory() const { return records_->directory_; }
    const std::string& name() const { return name_; }

    std::optional<target::NamespaceRecord> to_restore() const {
        const std::lock_guard lock(records_->mutex_);
        const auto found = records_->to_restore_.find(name_);
        return found == records_->to_restore_.end() ? std::nullopt : std::optional(found->second);
    }

    void set_to_restore(const std::optional<target::NamespaceRecord>& record) const {
        const std::lock_guard lock(records_->mutex_);
        records_->to_restore_.erase(name_);
        if (record) records_->to_restore_.emplace(name_, *record);
    }

private:
    std::shared_ptr<Records> records_;
    std::string name_;
};

Records::Claim Records::claim(const std::string& name, Time deadline) {
    std::unique_lock lock(mutex_);
    if (!released_.wait_until(lock, deadline, [&] { return !claimed_.contains(name); }))
        throw Error(state::hung_directory_text(directory_.path()), ETIMEDOUT);
    claimed_.insert(name);
    return {shared_from_this(), name};
}

std::optional<target::NamespaceRecord> Records::load(const target::Identity& identity) {
    const Claim file = claim(state::identifiers_of(identity).at(0), SystemClock().now() + timeout_);
    if (const std::optional<target::NamespaceRecord> old = file.to_restore()) {
        directory_.save_record(identity, *old);
        file.set_to_restore(std::nullopt);
    }
    return directory_.load_record(identity);
}

void Records::save(const target::Identity& identity, const target::NamespaceRecord& before,
                   const target::NamespaceRecord& record, std::function<void()> in_doubt) {
    const Time deadline = SystemClock().now() + timeout_;
    const auto cancellation = std::make_shared<state::Cancellation>();
    std::packaged_task<void(Claim)> write([=, in_doubt = std::move(in_doubt)](Claim file) {
        try {
            file.directory().save_record(identity, record, cancellation.get());
            file.set_to_restore(std::nullopt);
        } catch (const state::WriteInDoubt&) {
            file.set_to_restore(before);
            in_doubt();
            throw;
        }
    });
    std::future<void> written = write.get_future();
    try {
        // A hung write cannot be interrupted, so it runs on a detached thread.
        std::thread(std::move(write), claim(state::identifiers_of(identity).at(0), deadline)).detach();
    } catch (const std::system_error& error) {
        throw_errno("cannot start a thread to write a record", error.code().value());
    }
    if (written.wait_until(deadline) == std::future_status::timeout && cancellation->cancel())
        throw Error(state::hung_directory_text(directory_.path()), ETIMEDOUT);
    written.get();
}

void Records::remove(const std::string& name, Workers& workers) {
    std::unique_lock lock(mutex_);
    if (!claimed_.insert(name).second) return;
    lock.unlock();
    workers.run([file = Claim(shared_from_this(), name)] {
        try {
            file.directory().remove_record(file.name());
            file.set_to_restore(std::nullopt);
            log::info("deleted the record {}, which no disk has any more", file.name());
        } catch (const Error& error) {
            log::warning("{}", error.what());
        }
    });
}

}  // namespace nvmeofd::disks
