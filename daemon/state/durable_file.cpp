#include "daemon/state/durable_file.hpp"

#include <fcntl.h>
#include <openssl/sha.h>
#include <sys/stat.h>

#include <array>

#include "config/load.hpp"
#include "config/values.hpp"
#include "core/file_descriptor.hpp"
#include "core/storage/sysfs.hpp"
#include "core/text.hpp"

namespace nvmeofd::state {
namespace {

namespace fs = std::filesystem;

constexpr size_t largest_file_bytes = 256 * MiB;

[[noreturn]] void fail_to(std::string_view action, const fs::path& path, int code = errno) {
    throw_errno(fmt::format("cannot {} {}", action, printable(path.native())), code);
}

void sync_parent(const fs::path& path) {
    const fs::path parent = fs::absolute(path).parent_path();
    const FileDescriptor directory(open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!directory || fsync(directory.get()) != 0) fail_to("sync", parent);
}

bool write_and_sync(const FileDescriptor& file, std::string_view contents) {
    while (!contents.empty()) {
        const ssize_t written = write(file.get(), contents.data(), contents.size());
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) contents.remove_prefix(written);
    }
    return fsync(file.get()) == 0;
}

std::string read_to_end(const FileDescriptor& input, const fs::path& file) {
    if (auto contents = config::read_to_end(input, largest_file_bytes)) return std::move(*contents);
    fail_to("read", file);
}

/// Not open if there is no such file.
FileDescriptor open_if_present(const fs::path& file, std::string_view action) {
    FileDescriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!input && errno != ENOENT) fail_to(action, file);
    return input;
}

/// Changes the name in one step, or throws without having changed it. The directory is left to be synced.
void put_in_place(const Replacement& replacement, const Cancellation* cancellation) {
    const fs::path& file = replacement.file;
    const auto is_wanted = [&] {
        if (!cancellation || !cancellation->is_cancelled()) return true;
        errno = ECANCELED;
        return false;
    };
    if (!replacement.contents) {
        if (!is_wanted() || (unlink(file.c_str()) != 0 && errno != ENOENT)) fail_to("remove", file);
        return;
    }
    if (!replacement.moved_from.empty()) {
        if (!is_wanted() || rename(replacement.moved_from.c_str(), file.c_str()) != 0) fail_to("write", file);
        return;
    }
    // Hidden, so that one left by a crash is never read as a drop-in. The next write replaces it.
    const fs::path draft = file.parent_path() / ("." + file.filename().native() + ".new");
    unlink(draft.c_str());
    const FileDescriptor output(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!output || !write_and_sync(output, *replacement.contents) || !is_wanted() ||
        rename(draft.c_str(), file.c_str()) != 0) {
        const int code = errno;
        unlink(draft.c_str());
        fail_to("write", file, code);
    }
}

struct ReplacedFile {
    fs::path file;
    FileDescriptor old;  ///< keeps the old contents readable; not open if there were none
};

/// Restores the old contents of every file, even if some fail.
void put_back(const std::vector<ReplacedFile>& replaced, const Error& cause) {
    std::string failures;
    for (const auto& [file, old] : replaced) {
        try {
            put_in_place({file, old ? std::optional(read_to_end(old, file)) : std::nullopt}, nullptr);
            sync_parent(file);
        } catch (const Error& error) {
            failures += fmt::format("; {} may keep the change all the same, as undoing it failed too ({})",
                                    printable(file.native()), error.what());
        }
    }
    if (!failures.empty()) throw WriteInDoubt(cause.what() + failures, cause.code());
}

}  // namespace

std::optional<std::string> read_file(const fs::path& file) {
    const FileDescriptor input = open_if_present(file, "read");
    return input ? std::optional(read_to_end(input, file)) : std::nullopt;
}

void replace_durably(const std::vector<Replacement>& replacements, Cancellation* cancellation) {
    std::vector<ReplacedFile> replaced;
    try {
        for (const Replacement& replacement : replacements) {
            const fs::path& file = replacement.file;
            if (replacement.contents) make_directory_durably(file.parent_path());
            FileDescriptor old = open_if_present(file, replacement.contents ? "write" : "remove");
            if (!old && !replacement.contents) continue;
            put_in_place(replacement, cancellation);
            replaced.push_back({file, std::move(old)});
            sync_parent(file);
        }
        if (cancellation && !cancellation->complete()) throw Error("the write came too late", ECANCELED);
    } catch (const Error& error) {
        put_back(replaced, error);
        throw;
    }
}

void write_durably(const fs::path& file, std::string contents, Cancellation* cancellation) {
    std::vector<Replacement> one;
    one.push_back({file, std::move(contents)});
    replace_durably(one, cancellation);
}

void remove_durably(const fs::path& file) {
    replace_durably({{file, std::nullopt}});
}

void remove_drafts(const fs::path& directory) {
    for (const fs::path& file : storage::sysfs::entries(directory)) {
        if (file.filename().native().starts_with('.') && file.extension() == ".new") unlink(file.c_str());
    }
}

std::string hung_directory_text(const fs::path& directory, std::chrono::seconds waited) {
    return fmt::format("{} has not answered for {} s; check that its filesystem is not frozen or hung",
                       printable(directory.native()), waited.count());
}

void make_directory_durably(const fs::path& directory) {
    fs::path made;
    for (const fs::path& part : fs::absolute(directory)) {
        made /= part;
        if (access(made.c_str(), F_OK) == 0) continue;
        if (mkdir(made.c_str(), 0755) != 0 && errno != EEXIST) fail_to("create", made);
        try {
            sync_parent(made);
        } catch (const Error&) {
            rmdir(made.c_str());  // or the next call would take it for durable
            throw;
        }
    }
}

std::string short_digest(std::string_view text) {
    std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
    SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(), digest.data());
    return config::hex_text(std::span(digest).first(8));
}

}  // namespace nvmeofd::state
