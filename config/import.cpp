#include "config/import.hpp"

#include <sys/stat.h>
#include <sys/vfs.h>

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "config/import_builder.hpp"
#include "config/json.hpp"
#include "config/spelling.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

namespace fs = std::filesystem;

/// nvmetcli writes the attribute file GROUP_NAME as {"GROUP": {"NAME": ...}}.
constexpr std::array<std::string_view, 8> attribute_groups{"addr",   "ana",       "attr",  "device",
                                                           "dhchap", "discovery", "param", "resv"};

/// A folder of entries, and the key under which nvmetcli writes an entry's name.
struct EntryFolder {
    std::string_view name;
    std::string_view name_key;
};

constexpr std::array entry_folders{EntryFolder{"hosts", "nqn"},        EntryFolder{"subsystems", "nqn"},
                                   EntryFolder{"ports", "portid"},     EntryFolder{"namespaces", "nsid"},
                                   EntryFolder{"ana_groups", "grpid"}, EntryFolder{"referrals", "name"}};

std::set<fs::path> sorted_entries(const fs::path& folder) {
    return {fs::directory_iterator(folder), fs::directory_iterator()};
}

Json string_member(std::string_view key, std::string_view text) {
    return {Json::Kind::string, std::string(key), std::string(text)};
}

void add_attribute(Json& object, const fs::path& file) {
    const std::string name = file.filename();
    if (name == "revalidate_size") return;  // it can only be written
    const Source contents = read_source(file);
    const std::string group = name.substr(0, name.find('_'));
    if (group == name || !contains(attribute_groups, group)) {
        object.children.push_back(string_member(name, trimmed(contents.text)));
        return;
    }
    Json* members = find_by(object.children, &Json::key, group);
    if (!members) members = &object.children.emplace_back(Json{Json::Kind::object, group});
    members->children.push_back(string_member(name.substr(group.size() + 1), trimmed(contents.text)));
}

Json read_item(const fs::path& folder, size_t depth);

Json read_entries(const fs::path& folder, size_t depth) {
    Json list{Json::Kind::array, folder.filename()};
    const EntryFolder* const kind = find_by(entry_folders, &EntryFolder::name, list.key);
    for (const fs::path& entry : sorted_entries(folder)) {
        if (fs::is_symlink(entry)) {
            // A link grants what it points at, whatever it is called.
            list.children.push_back(string_member("", fs::read_symlink(entry).filename().native()));
        } else if (kind) {
            Json& item = list.children.emplace_back(read_item(entry, depth + 1));
            item.key = entry.filename();
            item.children.push_back(string_member(kind->name_key, item.key));
        }
    }
    return list;
}

Json read_item(const fs::path& folder, size_t depth) {
    if (depth > max_nesting) throw Error(fmt::format("{} is nested too deeply", quote(folder.native())));
    Json object{Json::Kind::object};
    for (const fs::path& entry : sorted_entries(folder)) {
        if (!fs::is_directory(entry)) {
            add_attribute(object, entry);
        } else if (entry.filename() == "passthru") {
            object.children.push_back({Json::Kind::array, "passthru", "", {read_item(entry, depth + 1)}});
        } else {
            object.children.push_back(read_entries(entry, depth));
        }
    }
    return object;
}

/// The kernel target's configfs tree in the shape of nvmetcli's JSON. Throws Error for anything that
/// it cannot read, as that might be a key.
Json read_nvmet_configfs(const fs::path& root) {
    try {
        if (!fs::is_directory(root / "subsystems") || !fs::is_directory(root / "ports")) {
            throw Error("this is not the kernel target's tree; is nvmet loaded, and configfs mounted?");
        }
        return read_item(root, 0);
    } catch (const fs::filesystem_error& error) {
        throw_errno(fmt::format("cannot read {}", quote(error.path1().native())), error.code().value());
    }
}

bool any_subsystem_has(const Json& root, std::string_view key) {
    const Json* const subsystems = find_by(root.children, &Json::key, "subsystems");
    return subsystems && std::ranges::any_of(subsystems->children, [&](const Json& entry) {
               return find_by(entry.children, &Json::key, key) != nullptr;
           });
}

/// Rejects input that is not JSON at all, for which a syntax error would be misleading.
void refuse_other_formats(std::string_view text) {
    text = trimmed(without_byte_order_mark(text));
    if (text.find_first_of("{[/") == 0 || text.find('\0') != std::string_view::npos) return;
    throw Error(
        "it is not JSON, as `nvmetcli save` and SPDK's `save_config` write; `nvmeofctl import` without a "
        "file reads the running kernel");
}

/// Runs `steps`, and reports an Error that they throw as one more mistake.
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

std::optional<DiskInfo> inspect_disk(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return std::nullopt;
    if (S_ISBLK(status.st_mode)) return DiskInfo{NamespaceType::block};
    struct statfs filesystem {};
    if (!S_ISREG(status.st_mode) || ::statfs(path.c_str(), &filesystem) != 0) return std::nullopt;

    // ZFS reports its record size, while its inodes have 512-byte blocks.
    constexpr long zfs_magic = 0x2fc12fc1;
    return DiskInfo{NamespaceType::file,
                    filesystem.f_type == zfs_magic ? 512 : static_cast<uint32_t>(filesystem.f_bsize)};
}

Imported import_json(const Source& source, const ImportOptions& options) {
    return run_import(source.name, options, [&](ImportBuilder& builder) {
        refuse_other_formats(source.text);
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
