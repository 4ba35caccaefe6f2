#include "daemon/disks/record_file.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd::disks {

StoredRecord::Loaded RecordFile::load(bool expects_file) {
    std::optional<target::NamespaceRecord> record;
    try {
        record = state_store_.records()->load(identity_);
    } catch (const Error& error) {
        // The error tells the administrator to delete the file, so a missing file is no longer an error.
        if (error.code() == EBADMSG) expect_from_now_on(false);
        throw;
    }
    if (expects_file && !record) {
        throw Error(
            fmt::format("{} is missing. Restore it from a backup, or keep the identity with `nvmeofctl "
                        "adopt` to serve the namespace without its reservations and write protection",
                        printable(state_store_.directory()->record_file(identity_).native())));
    }
    stored_ = record.value_or(target::NamespaceRecord{});
    return {stored_, record.has_value()};
}

void RecordFile::save(const target::NamespaceRecord& record) {
    state_store_.records()->save(identity_, stored_, record,
                                 [&loop = loop_, in_doubt = in_doubt_, then = on_doubt_] {
                                     *in_doubt = true;
                                     loop.post(then);
                                 });
    stored_ = record;
    expect_from_now_on(true);
}

/// Finds the entries by identity, because the disk may have moved to another NSID when this runs.
void RecordFile::expect_from_now_on(bool expected) const {
    loop_.post([&state_store = state_store_, identity = identity_, expected] {
        bool changed = false;
        state_store.current().for_each_disk([&](state::KnownDisk& known) {
            if (known.identity == identity) changed |= std::exchange(known.has_record, expected) != expected;
        });
        if (changed) state_store.save();
    });
}

}  // namespace nvmeofd::disks
