#include "config/import.hpp"

#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>

#include "config/configfs.hpp"
#include "config/import_builder.hpp"
#include "config/lookup.hpp"

namespace nvmeofd::config {
namespace {

bool any_subsystem_has(const Json& root, std::string_view key) {
    const Json* const subsystems = find_by(root.children, &Json::key, "subsystems");
    return subsystems && std::ranges::any_of(subsystems->children, [&](const Json& entry) {
               return find_by(entry.children, &Json::key, key) != nullptr;
           });
}

/// Takes the Error of a document that cannot be read as one more mistake.
template <class Steps>
Imported run_import(const std::string& name, const ImportOptions& options, Steps steps) {
    ImportBuilder builder(options);
    try {
        steps(builder);
    } catch (const Error& error) {
        builder.root(nullptr, name).fail(error.what());
    }
    return std::move(builder).finish();
}

}  // namespace

std::optional<DiskFacts> inspect_disk(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return std::nullopt;
    if (S_ISBLK(status.st_mode)) return DiskFacts{NamespaceType::block};
    struct statfs filesystem {};
    if (!S_ISREG(status.st_mode) || ::statfs(path.c_str(), &filesystem) != 0) return std::nullopt;

    // ZFS reports its record size, while its inodes have 512-byte blocks.
    constexpr long zfs_magic = 0x2fc12fc1;
    return DiskFacts{NamespaceType::file,
                     filesystem.f_type == zfs_magic ? 512 : static_cast<uint32_t>(filesystem.f_bsize)};
}

Imported import_json(const Source& source, const ImportOptions& options) {
    return run_import(source.name, options, [&](ImportBuilder& builder) {
        const Json json = parse_json(source.text);
        const Node root = builder.root(&json, source.name);
        if (root.is(Json::Kind::array) || root["config"] || any_subsystem_has(json, "subsystem")) {
            import_spdk(root, builder);
        } else if (root["ports"] || root["hosts"] || any_subsystem_has(json, "allowed_hosts") ||
                   any_subsystem_has(json, "attr")) {
            import_nvmet(root, builder);
        } else {
            root.fail("expected a file written by `nvmetcli save` or by SPDK's `rpc.py save_config`");
        }
    });
}

Imported import_configfs(const std::filesystem::path& root, const ImportOptions& options) {
    return run_import(root, options, [&](ImportBuilder& builder) {
        const Json json = read_nvmet_configfs(root);
        import_nvmet(builder.root(&json, root), builder);
    });
}

}  // namespace nvmeofd::config
