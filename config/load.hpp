#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <span>

#include "config/model.hpp"
#include "core/file_descriptor.hpp"

/// From files to a validated Config. Mistakes are returned, not thrown, and none holds a key.
namespace nvmeofd::config {

inline constexpr size_t max_file_bytes = 16 * MiB;
inline constexpr size_t max_total_bytes = 64 * MiB;
inline constexpr size_t max_drop_ins = 16384;
inline constexpr size_t max_nesting = 32;
inline constexpr size_t max_entries = 16384;  ///< in any one list
inline constexpr size_t max_listeners = 1024;
inline constexpr size_t max_pools = 256;
inline constexpr size_t max_problems = 1000;

struct Source {
    std::string name;  ///< becomes Origin::file
    std::string text;
    bool skipped = false;  ///< among the drop-ins but not named as one: unread, and only warned of
};

struct Problem {
    Origin where;
    std::string message;

    /// "FILE: PATH: MESSAGE" on one line, safe to print.
    std::string text() const;
};

std::vector<std::string> texts_of(const std::vector<Problem>& problems);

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

bool is_drop_in_name(std::string_view name);

/// Returns nothing, with errno set, if a read fails or there are more than `max_bytes` (EFBIG).
std::optional<std::string> read_to_end(const FileDescriptor& input, size_t max_bytes);

/// Reads one file of at most max_file_bytes. Throws Error, with the errno value as its code.
Source read_source(const std::filesystem::path& file);

/// `file`, then its drop-ins in name order: *.json, except hidden ones. Other files there are listed as
/// skipped, unless they are backups and the like. A `candidate` is read in place of `file`. Throws Error.
std::vector<Source> read_sources(const std::filesystem::path& file,
                                 const std::filesystem::path& candidate = {});

/// The files of a configuration, each parsed by itself. Copies share the parsed files, so they are cheap.
class Files {
public:
    Files() = default;

    /// The first source is the main file and the rest are drop-ins, in name order.
    explicit Files(std::span<const Source> sources);

    /// Adds, replaces or, without `text`, removes a drop-in.
    void replace(const std::string& name, const std::optional<std::string>& text);
    const Source* find_drop_in(const std::string& name) const;
    std::vector<Source> sources() const;

    /// Merges and validates. With a scope, the result leaves out the other subsystems, and conflicts with
    /// them go unnoticed.
    ///
    /// A drop-in holds "listeners", "subsystems" and "denied_hosts". Several files may name one subsystem:
    /// one declares it, and the others give nothing but "nqn", "hosts" and "namespaces". The main file's
    /// entry is always the declaration; among drop-ins it is the one with other keys, or else the first.
    Loaded merge(const Scope& scope = {}) const;

    /// Whether read_sources() would accept so many files and bytes.
    bool are_within_limits() const;

    /// Whether read_sources() would find these files. Only those modified from `since` on are read. Blocks.
    bool are_on_disk(std::chrono::system_clock::time_point since) const;

private:
    struct File;
    using List = std::vector<std::shared_ptr<const File>>;

    std::shared_ptr<const File> parse(const Source& source, bool is_main);
    List::const_iterator place_of(const std::string& name) const;

    List files_;
    std::vector<Problem> errors_;
};

inline Loaded merge(std::span<const Source> sources) {
    return Files(sources).merge();
}

/// merge(read_sources(file)), with a file that cannot be read among the errors.
Loaded load(const std::filesystem::path& file);

/// A main file by itself.
Loaded parse(const Source& source);

/// A drop-in by itself, for editing: serialize() writes it back. The checks that relate entries to
/// each other are left to merge().
Loaded parse_drop_in(const Source& source);

}  // namespace nvmeofd::config
