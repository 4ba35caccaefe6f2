#include "config/configfs.hpp"

#include <fmt/core.h>

#include <set>

#include "config/load.hpp"
#include "config/lookup.hpp"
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

}  // namespace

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

}  // namespace nvmeofd::config
