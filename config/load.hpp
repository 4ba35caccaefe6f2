#pragma once

#include <filesystem>

#include "config/model.hpp"

/// From files to a validated Config. Mistakes are returned, not thrown, and none holds a key.
namespace nvmeofd::config {

inline constexpr size_t max_file_bytes = 16 * MiB;
inline constexpr size_t max_total_bytes = 64 * MiB;
inline constexpr size_t max_drop_ins = 16384;
inline constexpr size_t max_nesting = 32;
inline constexpr size_t max_entries = 16384;  ///< in any one list
inline constexpr size_t max_listeners = 1024;
inline constexpr size_t max_problems = 1000;

struct Source {
    std::string name;  ///< becomes Origin::file
    std::string text;
};

struct Problem {
    Origin where;
    std::string message;

    /// "FILE: PATH: MESSAGE" on one line, safe to print.
    std::string text() const;
};

struct Loaded {
    Config config;  ///< incomplete when there are errors
    std::vector<Problem> errors;
    std::vector<Problem> warnings;

    bool ok() const { return errors.empty(); }

    /// Every error, one to a line, without a final newline.
    std::string error_text() const;
};

/// /etc/nvmeofd/config.d for /etc/nvmeofd/config.json.
std::filesystem::path drop_in_directory(const std::filesystem::path& file);

/// Reads one file of at most max_file_bytes. Throws Error, with the errno value as its code.
Source read_source(const std::filesystem::path& file);

/// `file`, then its drop-ins in name order: *.json, except hidden ones. Throws Error.
std::vector<Source> read_sources(const std::filesystem::path& file);

/// Parses, merges and validates. The first source is the main file and the rest are drop-ins.
///
/// A drop-in holds "listeners" and "subsystems". Several files may name one subsystem: one declares
/// it, and the others give nothing but "nqn", "hosts" and "namespaces". The main file's entry is always
/// the declaration; among drop-ins it is the one with other keys, or else the first.
Loaded merge(std::span<const Source> sources);

/// merge(read_sources(file)), with a file that cannot be read among the errors.
Loaded load(const std::filesystem::path& file);

/// A main file by itself.
Loaded parse(const Source& source);

/// A drop-in by itself, for editing: serialize() writes it back. The checks that relate entries to
/// each other are left to merge().
Loaded parse_drop_in(const Source& source);

}  // namespace nvmeofd::config
