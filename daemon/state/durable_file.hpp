#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

/// Small files that a crash cannot tear. All of this blocks, and throws Error with the errno value.
namespace nvmeofd::state {

/// Nothing if there is no such file.
std::optional<std::string> read_file(const std::filesystem::path& file);

/// Replaces or creates `file`, for its owner only, and makes its directory if need be. On return it is on
/// stable media. One writer at a time for each file.
void write_durably(const std::filesystem::path& file, std::string_view contents);

void remove_durably(const std::filesystem::path& file);

/// With any parents that are missing.
void make_directory_durably(const std::filesystem::path& directory);

/// 16 hexadecimal digits that stand for `text` in a name. They are the same in every release.
std::string short_digest(std::string_view text);

}  // namespace nvmeofd::state
