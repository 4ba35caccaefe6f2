#include "csi/host/mounts.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <libmount/libmount.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "core/error.hpp"
#include "core/file_descriptor.hpp"
#include "core/handle.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "rpc/refusal.hpp"

namespace nvmeofd::csi {
namespace {

Mount describe(libmnt_fs* entry) {
    const auto text = [](const char* value) { return std::string(value ? value : ""); };
    Mount mount{.path = text(mnt_fs_get_target(entry)),
                .device = mnt_fs_get_devno(entry),
                .type = text(mnt_fs_get_fstype(entry)),
                .read_only = text(mnt_fs_get_vfs_options(entry)).starts_with("ro"),
                .is_whole = text(mnt_fs_get_root(entry)) == "/"};
    // Only a node from /dev is examined, and that filesystem is in memory.
    struct stat status {};
    const bool is_in_memory = mount.type == "devtmpfs" || mount.type == "tmpfs";
    if (!is_in_memory || mount.is_whole || stat(mount.path.c_str(), &status) != 0 || !S_ISBLK(status.st_mode))
        return mount;
    // The node of a lost device is unlinked, and another volume may have its number by now.
    return {mount.path, status.st_nlink ? status.st_rdev : 0, "", mount.read_only};
}

}  // namespace

std::vector<Mount> list_mounts() {
    const Handle<libmnt_table, mnt_unref_table> table(mnt_new_table_from_file("/proc/self/mountinfo"));
    const Handle<libmnt_iter, mnt_free_iter> position(mnt_new_iter(MNT_ITER_FORWARD));
    if (!table || !position) throw_errno("cannot read the mount table");
    std::vector<Mount> mounts;
    for (libmnt_fs* entry = nullptr; mnt_table_next_fs(table.get(), position.get(), &entry) == 0;)
        mounts.push_back(describe(entry));
    return mounts;
}

std::optional<Mount> mount_at(const std::filesystem::path& path) {
    std::optional<Mount> uppermost;
    for (Mount& mount : list_mounts()) {
        if (mount.path == path) uppermost = std::move(mount);
    }
    return uppermost;
}

void mount(const std::string& source, const std::filesystem::path& path, const std::string& type,
           const std::vector<std::string>& options) {
    const Handle<libmnt_context, mnt_free_context> owner(mnt_new_context());
    libmnt_context* const context = owner.get();
    const std::string joined = fmt::format("defaults,{}", fmt::join(options, ","));
    if (!context || mnt_context_disable_helpers(context, true) || mnt_context_disable_mtab(context, true) ||
        mnt_context_set_source(context, source.c_str()) || mnt_context_set_target(context, path.c_str()) ||
        mnt_context_set_fstype(context, type.c_str()) || mnt_context_set_options(context, joined.c_str()))
        throw Error("cannot prepare to mount " + printable(path.native()));
    // Otherwise libmount would fall back to a read-only mount.
    mnt_context_enable_rwonly_mount(context, true);
    const int result = mnt_context_mount(context);
    if (result == 0) return;
    // The driver does not add that option itself, as files that were written durably would be missing without
    // a word.
    if (result == EROFS)
        throw rpc::Refusal(
            rpc::Refusal::Kind::in_use,
            "the filesystem's journal has to be replayed, as after a snapshot, but the volume is read-only. "
            "Use it once for writing, or give the mount option norecovery, which leaves out its latest "
            "changes");
    throw Error(fmt::format("cannot mount {} at {}: {}; see the mount options, and the node's kernel log",
                            printable(source), printable(path.native()),
                            errno_text(result > 0 ? result : EINVAL)));
}

void bind(const std::filesystem::path& source, const std::filesystem::path& path, bool read_only) {
    const FileDescriptor tree(open_tree(AT_FDCWD, source.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
    mount_attr change{.attr_set = MOUNT_ATTR_RDONLY};
    if (!tree || (read_only && mount_setattr(tree.get(), "", AT_EMPTY_PATH, &change, sizeof change) != 0) ||
        move_mount(tree.get(), "", AT_FDCWD, path.c_str(), MOVE_MOUNT_F_EMPTY_PATH) != 0)
        throw_errno(
            fmt::format("cannot bind {} at {}", printable(source.native()), printable(path.native())));
}

void flush(const Mount& mount) {
    const FileDescriptor file(open(mount.path.c_str(), O_RDONLY | O_CLOEXEC));
    // A filesystem or device that has failed must still be released.
    if (file && (mount.type.empty() ? fsync(file.get()) : syncfs(file.get())) == 0) return;
    const int code = errno;
    log::warning("cannot flush {}: {}", printable(mount.path.native()), errno_text(code));
}

void unmount(const std::filesystem::path& path) {
    while (mount_at(path)) {
        if (umount2(path.c_str(), UMOUNT_NOFOLLOW) != 0)
            throw_errno("cannot unmount " + printable(path.native()));
    }
}

}  // namespace nvmeofd::csi
