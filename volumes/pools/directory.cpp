// Sparse files, copied by reflink.

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <atomic>

#include "core/storage/place.hpp"
#include "core/text.hpp"
#include "daemon/state/durable_file.hpp"
#include "rpc/refusal.hpp"
#include "volumes/pools/pool.hpp"

namespace nvmeofd::volumes {
namespace {

/// It tells the pool from the empty folder that is left when its filesystem is not mounted.
constexpr const char* marker_name = ".nvmeofd-pool";

class DirectoryPool final : public Pool {
public:
    explicit DirectoryPool(config::Pool settings)
        : settings_(std::move(settings)), path_(settings_.location()) {}

    Space measure(bool has_disks) override {
        struct statvfs filesystem {};
        if (fstatvfs(open_folder().get(), &filesystem) != 0) fail("measure", path_);
        if (has_disks) require_marker();
        // Blocks that are reserved for root are left out, as `df` does.
        const uint64_t used = (filesystem.f_blocks - filesystem.f_bfree) * filesystem.f_frsize;
        Space space{.size = used + filesystem.f_bavail * filesystem.f_frsize,
                    .used = used,
                    .can_copy = has_reflinks()};
        if (filesystem.f_flag & ST_RDONLY) space.unfit = "its filesystem is read-only";
        if (storage::is_in_memory(path_ / marker_name))
            space.warning = "it is on a filesystem in memory, so its volumes are lost at the next boot";
        return space;
    }

    std::optional<uint64_t> size_of(const std::string& disk) override {
        struct stat status {};
        if (stat(file_of(disk).c_str(), &status) == 0) return status.st_size;
        if (errno != ENOENT) fail("examine", file_of(disk));
        require_marker();
        return std::nullopt;
    }

    void create(const std::string& disk, uint64_t size) override {
        resize(open_file(disk, O_WRONLY | O_CREAT | O_EXCL), disk, size);
        sync(open_folder(), path_);
    }

    void copy(const std::string& source, const std::string& disk) override {
        const FileDescriptor input = open_file(source, O_RDONLY);
        const FileDescriptor output = open_file(disk, O_WRONLY | O_CREAT | O_EXCL);
        if (ioctl(output.get(), FICLONE, input.get()) != 0) fail("clone", file_of(source));
        sync(output, file_of(disk));
        sync(open_folder(), path_);
    }

    void grow(const std::string& disk, uint64_t size) override {
        resize(open_file(disk, O_WRONLY), disk, size);
    }

    void remove(const std::string& disk, const std::string&) override {
        if (size_of(disk) && unlink(file_of(disk).c_str()) != 0) fail("remove", file_of(disk));
        sync(open_folder(), path_);
    }

    void prepare() override {
        if (!std::filesystem::exists(path_ / marker_name))
            state::write_durably(path_ / marker_name,
                                 "nvmeofd keeps volumes here. Do not delete this file.\n");
    }

private:
    [[noreturn]] static void fail(std::string_view action, const std::string& path) {
        using Kind = rpc::Refusal::Kind;
        const int code = errno;
        if (code == ENOSPC || code == EDQUOT) throw rpc::Refusal(Kind::pool_full, "the pool is full");
        if (code == EFBIG)
            throw rpc::Refusal(Kind::out_of_range, "the pool's filesystem cannot hold so large a file");
        throw_errno(fmt::format("cannot {} {}", action, printable(path)), code);
    }

    static void sync(const FileDescriptor& file, const std::string& path) {
        if (fsync(file.get()) != 0) fail("sync", path);
    }

    std::string file_of(const std::string& disk) const { return settings_.namespace_of(disk).path; }

    FileDescriptor open_folder() const {
        FileDescriptor folder(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        if (!folder) fail("open the folder", path_);
        return folder;
    }

    FileDescriptor open_file(const std::string& disk, int flags) const {
        FileDescriptor file(open(file_of(disk).c_str(), flags | O_CLOEXEC | O_NOFOLLOW, 0600));
        if (!file) fail(flags & O_CREAT ? "create" : "open", file_of(disk));
        return file;
    }

    void resize(const FileDescriptor& file, const std::string& disk, uint64_t size) const {
        if (ftruncate(file.get(), static_cast<off_t>(size)) != 0) fail("grow", file_of(disk));
        sync(file, file_of(disk));
    }

    void require_marker() const {
        if (std::filesystem::exists(path_ / marker_name)) return;
        throw Error(
            fmt::format("{} has had volumes, but lacks the file {}; mount its filesystem, or create that "
                        "file if the volumes are gone for good",
                        printable(path_.native()), marker_name));
    }

    /// Tries it on two files without names. Only a success is remembered, as another filesystem may be
    /// mounted.
    bool has_reflinks() {
        if (has_reflinks_) return true;
        const auto new_file = [&] {
            return FileDescriptor(open(path_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
        };
        const FileDescriptor source = new_file();
        const FileDescriptor copy = new_file();
        return has_reflinks_ = source && copy && ioctl(copy.get(), FICLONE, source.get()) == 0;
    }

    const config::Pool settings_;
    const std::filesystem::path path_;
    std::atomic<bool> has_reflinks_ = false;
};

}  // namespace

std::unique_ptr<Pool> make_directory_pool(const config::Pool& settings) {
    return std::make_unique<DirectoryPool>(settings);
}

}  // namespace nvmeofd::volumes
