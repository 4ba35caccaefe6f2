#include "config/load.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "config/cross_check.hpp"
#include "config/read.hpp"
#include "config/spelling.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

std::optional<Document> read_source_text(const Source& source, FileRole role, Loaded& loaded) {
    if (source.skipped) {
        add_problem(loaded.warnings, {source.name},
                    R"(it is skipped, as a drop-in's name ends in ".json"; rename it, or add ".disabled")");
        return Document{};
    }
    if (role == FileRole::drop_in && is_only_comments(source.text)) return Document{};
    try {
        const Json json = parse_json(source.text);
        return read_document(Node(&json, {source.name}, loaded), role);
    } catch (const Error& error) {
        add_problem(loaded.errors, {source.name}, error.what());
        return std::nullopt;
    }
}

template <class Entry>
void append(std::vector<Entry>& list, std::vector<Entry>& more) {
    std::ranges::move(more, std::back_inserter(list));
}

/// Gathers the entries that several files have for one subsystem. An entry that cannot be joined to
/// an earlier one stays apart, for cross_check() to report with both places.
class SubsystemMerger {
public:
    explicit SubsystemMerger(std::vector<Subsystem>& merged) : merged_(merged) {}

    void add(Subsystem entry, bool declares) {
        const auto [place, is_new] = known_.try_emplace(entry.nqn, Known{merged_.size(), declares});
        Known& known = place->second;
        const bool same_file = std::exchange(known.last_file, entry.origin.file) == entry.origin.file;
        if (is_new || entry.nqn.empty() || same_file || (declares && known.declared)) {
            merged_.push_back(std::move(entry));
            return;
        }
        Subsystem& first = merged_[known.index];
        append(first.hosts, entry.hosts);
        append(first.namespaces, entry.namespaces);
        if (declares) {
            entry.hosts = std::move(first.hosts);
            entry.namespaces = std::move(first.namespaces);
            first = std::move(entry);
            known.declared = true;
        }
    }

private:
    struct Known {
        size_t index;
        bool declared;
        std::string last_file;
    };

    std::vector<Subsystem>& merged_;
    std::map<std::string, Known> known_;
};

/// What editors, package managers and administrators leave beside a drop-in on purpose.
bool is_leftover(const std::filesystem::path& file) {
    constexpr std::array<std::string_view, 15> endings{".bak",    ".backup",  ".disabled", ".key",  ".md",
                                                       ".new",    ".off",     ".old",      ".orig", ".rej",
                                                       ".sample", ".example", ".save",     ".swp",  ".tmp"};
    const std::string name = folded(file.filename().native());
    const std::string ending = folded(file.extension().native());
    return name.starts_with('#') || name.starts_with("readme") || name.ends_with('~') ||
           contains(endings, ending) || ending.starts_with(".dpkg_") || ending.starts_with(".ucf_") ||
           ending.starts_with(".rpm");
}

/// Zero if it cannot be read.
size_t count_drop_ins(const std::filesystem::path& directory) {
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(directory.c_str()), ::closedir);
    size_t count = 0;
    while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr)
        count += is_drop_in_name(entry->d_name);
    return count;
}

/// In name order, without their text.
std::vector<Source> list_drop_ins(const std::filesystem::path& directory) {
    std::vector<Source> files;
    size_t skipped = 0;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
        const std::filesystem::path& file = entry->path();
        if (file.filename().native().starts_with('.')) continue;
        if (std::error_code ignored; is_drop_in_name(file.filename().native())) {
            files.push_back({file});
        } else if (skipped < max_problems && !is_leftover(file) && entry->is_regular_file(ignored)) {
            files.push_back({.name = file, .skipped = true});
            ++skipped;
        }
        if (files.size() - skipped > max_drop_ins) {
            throw Error(fmt::format("{} has over {} drop-ins", quote(directory.native()), max_drop_ins));
        }
    }
    // Skipping a directory that cannot be read would silently drop its exports.
    if (error && error != std::errc::no_such_file_or_directory) {
        throw_errno(fmt::format("cannot list {}", quote(directory.native())), error.value());
    }
    std::ranges::sort(files, {}, &Source::name);
    return files;
}

}  // namespace

std::string Problem::text() const {
    const std::string place = where.text();
    return printable(place.empty() ? message : place + ": " + message);
}

std::vector<std::string> texts_of(const std::vector<Problem>& problems) {
    return collect<std::string>(problems, &Problem::text);
}

std::string Loaded::error_text() const {
    return fmt::to_string(fmt::join(texts_of(errors), "\n"));
}

std::filesystem::path drop_in_directory(const std::filesystem::path& file) {
    return std::filesystem::path(file).replace_extension(".d");
}

bool is_drop_in_name(std::string_view name) {
    return !name.starts_with('.') && name.ends_with(".json");
}

std::optional<std::string> read_to_end(const FileDescriptor& input, size_t max_bytes) {
    std::string text;
    std::array<char, 16 * KiB> buffer;
    while (text.size() <= max_bytes) {
        const ssize_t count = ::read(input.get(), buffer.data(), buffer.size());
        if (count == 0) return text;
        if (count < 0 && errno != EINTR) return std::nullopt;
        if (count > 0) text.append(buffer.data(), count);
    }
    errno = EFBIG;
    return std::nullopt;
}

Source read_source(const std::filesystem::path& file) {
    const std::string failure = fmt::format("cannot read {}", quote(file.native()));

    // Opening a FIFO that nobody writes to would block for ever; reading a pipe should.
    const FileDescriptor descriptor(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    if (!descriptor || ::fcntl(descriptor.get(), F_SETFL, 0) < 0) throw_errno(failure);
    if (auto text = read_to_end(descriptor, max_file_bytes)) return {file, std::move(*text)};
    if (errno != EFBIG) throw_errno(failure);
    throw Error(fmt::format("{}: it is over {}", failure, format_bytes(max_file_bytes)), EFBIG);
}

std::vector<Source> read_sources(const std::filesystem::path& file, const std::filesystem::path& candidate) {
    std::vector<Source> sources{read_source(candidate.empty() ? file : candidate)};
    size_t total = sources[0].text.size();
    for (const Source& drop_in : list_drop_ins(drop_in_directory(file))) {
        total += sources.emplace_back(drop_in.skipped ? drop_in : read_source(drop_in.name)).text.size();
        if (total > max_total_bytes) {
            throw Error(fmt::format("{} and its drop-ins are over {} together", quote(file.native()),
                                    format_bytes(max_total_bytes)));
        }
    }
    return sources;
}

struct Files::File {
    Source source;
    std::optional<Document> document;  ///< without its subsystems; absent if the file is not JSON
    std::vector<Subsystem> subsystems;
    std::vector<Problem> warnings;
};

Files::Files(std::span<const Source> sources) {
    for (const Source& source : sources) files_.push_back(parse(source, files_.empty()));
}

std::shared_ptr<const Files::File> Files::parse(const Source& source, bool is_main) {
    Loaded report{.errors = std::move(errors_)};
    File file{source, read_source_text(source, is_main ? FileRole::main : FileRole::drop_in, report)};
    if (file.document) file.subsystems = std::exchange(file.document->config.subsystems, {});
    file.warnings = std::move(report.warnings);
    errors_ = std::move(report.errors);
    return std::make_shared<const File>(std::move(file));
}

Files::List::const_iterator Files::place_of(const std::string& name) const {
    return std::partition_point(files_.begin() + 1, files_.end(),
                                [&](const auto& file) { return file->source.name < name; });
}

const Source* Files::find_drop_in(const std::string& name) const {
    const auto place = place_of(name);
    return place != files_.end() && (*place)->source.name == name ? &(*place)->source : nullptr;
}

std::vector<Source> Files::sources() const {
    return collect<Source>(files_, [](const auto& file) { return file->source; });
}

void Files::replace(const std::string& name, const std::optional<std::string>& text) {
    if (find_drop_in(name)) files_.erase(place_of(name));
    if (text) files_.insert(place_of(name), parse({name, *text}, false));
}

Loaded Files::merge(const Scope& scope) const {
    Loaded loaded{.errors = errors_};
    SubsystemMerger merger(loaded.config.subsystems);
    bool complete = true;
    for (const auto& file : files_) {
        complete = complete && file->document;
        if (!file->document) continue;
        if (file == files_.front()) {
            loaded.config = file->document->config;
        } else {
            std::ranges::copy(file->document->config.listeners, std::back_inserter(loaded.config.listeners));
            std::ranges::copy(file->document->config.denied_hosts,
                              std::back_inserter(loaded.config.denied_hosts));
        }
        for (size_t index = 0; index < file->subsystems.size(); ++index) {
            if (!covers(scope, file->subsystems[index].nqn)) continue;
            merger.add(file->subsystems[index], file->document->declares[index]);
        }
        for (const Problem& warning : file->warnings)
            add_problem(loaded.warnings, warning.where, warning.message);
    }
    std::set<std::string> denied;
    std::erase_if(loaded.config.denied_hosts,
                  [&](const std::string& host) { return !denied.insert(host).second; });
    cross_check(loaded, complete);
    if (complete && !scope) check_served_subsystems(loaded);
    arrange_gateways(loaded);
    return loaded;
}

bool Files::are_within_limits() const {
    size_t read = 0;
    size_t bytes = 0;
    for (const auto& file : files_) {
        read += !file->source.skipped;
        bytes += file->source.text.size();
    }
    return read <= 1 + max_drop_ins && bytes <= max_total_bytes;
}

bool Files::are_on_disk(std::chrono::system_clock::time_point since) const {
    size_t drop_ins = 0;
    try {
        for (const auto& file : files_) {
            const Source& source = file->source;
            if (source.skipped) continue;
            struct stat status {};
            if (::lstat(source.name.c_str(), &status) != 0) return false;
            const auto changed = std::chrono::seconds(status.st_ctim.tv_sec) +
                                 std::chrono::nanoseconds(status.st_ctim.tv_nsec);
            const bool may_differ = S_ISLNK(status.st_mode) || changed >= since.time_since_epoch();
            if (may_differ && read_source(source.name).text != source.text) return false;
            drop_ins += file != files_.front();
        }
        return are_within_limits() &&
               drop_ins == count_drop_ins(drop_in_directory(files_.front()->source.name));
    } catch (const std::runtime_error&) {
        return false;
    }
}

Loaded load(const std::filesystem::path& file) {
    try {
        return merge(read_sources(file));
    } catch (const Error& error) {
        return {.errors = {{{}, error.what()}}};
    }
}

Loaded parse(const Source& source) {
    return merge({&source, 1});
}

Loaded parse_drop_in(const Source& source) {
    Loaded loaded;
    if (auto document = read_source_text(source, FileRole::drop_in, loaded)) {
        loaded.config = std::move(document->config);
    }
    return loaded;
}

}  // namespace nvmeofd::config
