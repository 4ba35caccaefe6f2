#include "daemon/disks/record_file.hpp"

#include <fmt/core.h>

#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd::disks {

std::optional<target::NamespaceRecord> RecordFile::load(bool expected) const {
    const state::Directory& directory = *keeper_.directory();
    std::optional<target::NamespaceRecord> record;
    try {
        record = directory.load_record(identity_);
    } catch (const Error& error) {
        // The message offers deleting the file as a way out, so its absence is deliberate from here on.
        if (error.code() == EBADMSG) expect_from_now_on(false);
        throw;
    }
    if (expected && !record) {
        throw Error(
            fmt::format("{} is missing. Restore it from a backup, or keep the identity with `nvmeofctl "
                        "adopt` to serve the namespace without its reservations and write protection",
                        printable(directory.record_file(identity_).native())));
    }
    return record;
}

void RecordFile::save(const target::NamespaceRecord& record) {
    keeper_.directory()->save_record(identity_, record);
    expect_from_now_on(true);
}

void RecordFile::expect_from_now_on(bool expected) const {
    loop_.post([&keeper = keeper_, id = id_, identity = identity_, expected] {
        const auto known = keeper.current().disks.find(id);
        if (known == keeper.current().disks.end() || known->second.identity != identity) return;
        if (std::exchange(known->second.has_record, expected) != expected) keeper.save();
    });
}

}  // namespace nvmeofd::disks
