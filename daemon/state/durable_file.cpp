#include "daemon/state/durable_file.hpp"

#include <fcntl.h>
#include <openssl/sha.h>
#include <sys/stat.h>

#include <array>

#include "config/values.hpp"
#include "core/error.hpp"
#include "core/file_descriptor.hpp"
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

}  // namespace

std::optional<std::string> read_file(const fs::path& file) {
    const FileDescriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!input && errno == ENOENT) return std::nullopt;
    if (!input) fail_to("read", file);

    std::string contents;
    std::array<char, 16 * KiB> piece;
    while (const ssize_t count = read(input.get(), piece.data(), piece.size())) {
        if (count < 0 && errno != EINTR) fail_to("read", file);
        if (count > 0) contents.append(piece.data(), count);
        if (contents.size() > largest_file_bytes) fail_to("read", file, EFBIG);
    }
    return contents;
}

void write_durably(const fs::path& file, std::string_view contents) {
    make_directory_durably(file.parent_path());

    // Hidden, so that one left by a crash is never read as a drop-in. The next write replaces it.
    const fs::path draft = file.parent_path() / ("." + file.filename().native() + ".new");
    unlink(draft.c_str());
    const FileDescriptor output(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!output || !write_and_sync(output, contents) || rename(draft.c_str(), file.c_str()) != 0) {
        const int code = errno;
        unlink(draft.c_str());
        fail_to("write", file, code);
    }
    sync_parent(file);
}

void remove_durably(const fs::path& file) {
    if (unlink(file.c_str()) == 0) return sync_parent(file);
    if (errno != ENOENT) fail_to("remove", file);
}

void make_directory_durably(const fs::path& directory) {
    fs::path made;
    for (const fs::path& part : fs::absolute(directory)) {
        made /= part;
        if (access(made.c_str(), F_OK) == 0) continue;
        if (mkdir(made.c_str(), 0755) != 0 && errno != EEXIST) fail_to("create", made);
        sync_parent(made);
    }
}

std::string short_digest(std::string_view text) {
    std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
    SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(), digest.data());
    return config::hex_text(std::span(digest).first(8));
}

}  // namespace nvmeofd::state
