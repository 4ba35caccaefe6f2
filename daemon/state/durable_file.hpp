#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/clock.hpp"
#include "core/error.hpp"

/// Small files that a crash cannot tear. All of this blocks, and throws Error with the errno value.
namespace nvmeofd::state {

/// Nothing if there is no such file.
std::optional<std::string> read_file(const std::filesystem::path& file);

/// How long a change waits for a write before it is refused.
inline constexpr std::chrono::seconds write_timeout(10);

/// Lets another thread give up on a write that does not return. Exactly one of the two calls succeeds.
class Cancellation {
public:
    /// True if the write will now fail, and undo what it has done. False if it has already succeeded.
    bool cancel() { return decide(Outcome::cancelled); }

    /// For the writer, once all is on stable media.
    bool complete() { return decide(Outcome::complete); }
    bool is_cancelled() const { return outcome_ == Outcome::cancelled; }

private:
    enum class Outcome { open, cancelled, complete };

    bool decide(Outcome wanted) {
        Outcome found = Outcome::open;
        return outcome_.compare_exchange_strong(found, wanted) || found == wanted;
    }

    std::atomic<Outcome> outcome_ = Outcome::open;
};

/// A write has failed, and so has putting the old contents back. The file may come to hold either.
class WriteInDoubt final : public Error {
public:
    using Error::Error;
};

struct Replacement {
    std::filesystem::path file;
    std::optional<std::string> contents;  ///< nothing to remove the file

    /// If it is set, that file is renamed to this one. An earlier replacement has given it `contents`.
    std::filesystem::path moved_from;
};

/// Replaces, creates or removes files, for their owner only, and makes their directories if need be.
/// On return all of it is on stable media. After any Error but WriteInDoubt, all are as they were.
/// One writer at a time for each file.
void replace_durably(const std::vector<Replacement>& replacements, Cancellation* cancellation = nullptr);

/// The same for one file.
void write_durably(const std::filesystem::path& file, std::string contents,
                   Cancellation* cancellation = nullptr);
void remove_durably(const std::filesystem::path& file);

/// Removes the hidden files of writes that a crash cut short, for a folder whose names are never used again.
void remove_drafts(const std::filesystem::path& directory);

/// The message for a write to `directory` that has not returned.
std::string hung_directory_text(const std::filesystem::path& directory,
                                std::chrono::seconds waited = write_timeout);

/// With any parents that are missing.
void make_directory_durably(const std::filesystem::path& directory);

/// 16 hexadecimal digits that stand for `text` in a name. They are the same in every release.
std::string short_digest(std::string_view text);

}  // namespace nvmeofd::state
