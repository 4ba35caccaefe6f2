#pragma once

#include <fmt/format.h>

#include "core/text.hpp"
#include "daemon/backup/backup.hpp"

/// The stored formats of this layer. Decoders throw as those of daemon/state/formats.hpp do.
namespace nvmeofd::backup {

std::string encode(const Backup& backup);
Backup decode_backup(std::string_view text);

/// Whether it is empty or says that it is a backup, whatever its version and condition.
bool may_be_backup(std::string_view text);

std::string encode(const SavedConfiguration& configuration);
SavedConfiguration decode_configuration(std::string_view text);

std::string encode(const Denials& denials);
Denials decode_denials(std::string_view text);

/// Nothing if there is no such file. Blocks, and throws Error naming it.
template <class Contents>
std::optional<Contents> decode_file(const std::filesystem::path& file, Contents (*decode)(std::string_view)) {
    const std::optional<std::string> text = state::read_file(file);
    try {
        return text ? std::optional(decode(*text)) : std::nullopt;
    } catch (const Error& error) {
        throw Error(fmt::format("{} {}", printable(file.native()), error.what()), error.code());
    }
}

}  // namespace nvmeofd::backup
