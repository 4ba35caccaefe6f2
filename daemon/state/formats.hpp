#pragma once

#include "daemon/state/state.hpp"

/// The stored formats. A decoder throws Error with the rest of a sentence that starts with the
/// file's name, such as "is damaged: its checksum is wrong".
namespace nvmeofd::state {

/// An item of a long list, as the checksum reads it and as the file has it.
struct EncodedItem {
    std::string compact;
    std::string indented;
};

/// Keeps each namespace's text from one call to the next, so that a save costs little more among thousands.
class StateEncoder {
public:
    std::string encode(const State& state);

private:
    template <class Value>
    struct Entry {
        Value value;
        EncodedItem text;
    };

    std::map<NamespaceId, Entry<KnownDisk>> disks_;
    std::map<std::string, Entry<std::string>> serials_;
};

std::string encode(const State& state);
State decode_state(std::string_view text);

/// `name` is stored too, so that a record that was copied over another is rejected.
std::string encode(const target::NamespaceRecord& record, const std::string& name);
target::NamespaceRecord decode_record(std::string_view text, const std::string& name);

std::string encode(const Label& label, const std::string& name);
Label decode_label(std::string_view text, const std::string& name);

}  // namespace nvmeofd::state
