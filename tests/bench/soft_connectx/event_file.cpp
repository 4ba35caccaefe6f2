#include "tests/bench/soft_connectx/event_file.hpp"

#include <fcntl.h>
#include <rdma/ib_user_verbs.h>

#include <vector>

namespace bench::soft_connectx {

using Record = ib_uverbs_async_event_desc;  // a completion event is its first word

EventFile::EventFile(size_t record_bytes) : record_bytes_(record_bytes) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) fail("cannot create a pipe", errno);
    theirs_ = ends[0];
    writer_ = ends[1];
    // Opened anew, so that it never blocks whatever the target does to its own end.
    reader_ = open(("/proc/self/fd/" + std::to_string(theirs_)).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (reader_ < 0) fail("cannot reopen a pipe", errno);
}

EventFile::~EventFile() {
    close(reader_);
    close(writer_);
}

void EventFile::raise(uint64_t object, uint32_t type) {
    const Record record{.element = object, .event_type = type};
    if (write(writer_, &record, record_bytes_) < 0) fail("cannot raise an event", errno);
}

uint32_t EventFile::withdraw(uint64_t object) {
    std::vector<Record> unread;
    for (Record record{}; read(reader_, &record, record_bytes_) > 0;) unread.push_back(record);
    const auto withdrawn = std::erase_if(unread, [&](const Record& one) { return one.element == object; });
    for (const Record& record : unread) raise(record.element, record.event_type);
    return withdrawn;
}

}  // namespace bench::soft_connectx
