#include "config/load.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "config/cross_check.hpp"
#include "config/gateways.hpp"
#include "config/read.hpp"
#include "core/file_descriptor.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

std::optional<Document> read_source_text(const Source& source, FileRole role, Loaded& loaded) {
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

std::vector<std::filesystem::path> list_drop_ins(const std::filesystem::path& directory) {
    std::vector<std::filesystem::path> files;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
        const std::string name = entry->path().filename();
        if (name.ends_with(".json") && !name.starts_with('.')) files.push_back(entry->path());
        if (files.size() > max_drop_ins) {
            throw Error(fmt::format("{} has over {} drop-ins", quote(directory.native()), max_drop_ins));
        }
    }
    // Skipping a directory that cannot be read would drop its exports without a word.
    if (error && error != std::errc::no_such_file_or_directory) {
        throw_errno(fmt::format("cannot list {}", quote(directory.native())), error.value());
    }
    std::ranges::sort(files);
    return files;
}

}  // namespace

std::string Problem::text() const {
    const std::string place = where.text();
    return printable(place.empty() ? message : place + ": " + message);
}

std::string Loaded::error_text() const {
    std::string lines;
    for (const Problem& error : errors) lines += (lines.empty() ? "" : "\n") + error.text();
    return lines;
}

std::filesystem::path drop_in_directory(const std::filesystem::path& file) {
    return std::filesystem::path(file).replace_extension(".d");
}

Source read_source(const std::filesystem::path& file) {
    const std::string failure = fmt::format("cannot read {}", quote(file.native()));

    // Opening a FIFO that nobody writes to would block for ever; reading a pipe should.
    const FileDescriptor descriptor(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    if (!descriptor || ::fcntl(descriptor.get(), F_SETFL, 0) < 0) throw_errno(failure);
    Source source{file};
    std::array<char, 16 * KiB> buffer;
    while (const ssize_t count = ::read(descriptor.get(), buffer.data(), buffer.size())) {
        if (count < 0 && errno != EINTR) throw_errno(failure);
        if (count > 0) source.text.append(buffer.data(), count);
        if (source.text.size() > max_file_bytes) {
            throw Error(fmt::format("{}: it is over {}", failure, format_bytes(max_file_bytes)), EFBIG);
        }
    }
    return source;
}

std::vector<Source> read_sources(const std::filesystem::path& file) {
    std::vector<Source> sources{read_source(file)};
    size_t total = sources[0].text.size();
    for (const std::filesystem::path& drop_in : list_drop_ins(drop_in_directory(file))) {
        total += sources.emplace_back(read_source(drop_in)).text.size();
        if (total > max_total_bytes) {
            throw Error(fmt::format("{} and its drop-ins are over {} together", quote(file.native()),
                                    format_bytes(max_total_bytes)));
        }
    }
    return sources;
}

Loaded merge(std::span<const Source> sources) {
    Loaded loaded;
    SubsystemMerger merger(loaded.config.subsystems);
    bool complete = true;
    for (const Source& source : sources) {
        const FileRole role = &source == sources.data() ? FileRole::main : FileRole::drop_in;
        std::optional<Document> document = read_source_text(source, role, loaded);
        complete = complete && document;
        if (!document) continue;
        std::vector<Subsystem> subsystems = std::exchange(document->config.subsystems, {});
        if (role == FileRole::main) {
            loaded.config = std::move(document->config);
        } else {
            append(loaded.config.listeners, document->config.listeners);
        }
        for (size_t index = 0; index < subsystems.size(); ++index) {
            merger.add(std::move(subsystems[index]), document->declares[index]);
        }
    }
    cross_check(loaded, complete);
    arrange_gateways(loaded);
    return loaded;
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
