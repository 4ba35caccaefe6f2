#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <fstream>
#include <iterator>
#include <set>
#include <sstream>

#include "config/import.hpp"
#include "config/values.hpp"
#include "core/scratch_folder.hpp"
#include "tests/unit/auth/keys.hpp"

namespace nvmeofd::config {

inline const std::filesystem::path project_root = NVMEOFD_SOURCE_DIR;

inline Source sample(const std::string& name) {
    return {name, read_source(project_root / "tests/unit/config/samples" / name).text};
}

inline Config valid(const std::string& text) {
    Loaded loaded = parse({"main.json", text});
    EXPECT_EQ(loaded.error_text(), "");
    return std::move(loaded.config);
}

inline std::string lines(const std::vector<Problem>& problems) {
    return Loaded{.errors = problems}.error_text();
}

inline testing::AssertionResult mentions(const std::vector<Problem>& problems, std::string_view part) {
    const std::string text = lines(problems);
    return testing::AssertionResult(text.find(part) != std::string::npos) << "for '" << part << "' in:\n"
                                                                          << text;
}

inline std::string replaced(std::string text, std::string_view part, std::string_view replacement) {
    return text.replace(text.find(part), part.size(), replacement);
}

class ScratchFolder : public nvmeofd::ScratchFolder {
public:
    ScratchFolder() : nvmeofd::ScratchFolder(testing::TempDir(), "nvmeofd-config") {}

    std::filesystem::path write(const std::string& name, const std::string& text) const {
        std::filesystem::path file = path() / name;
        std::filesystem::create_directories(file.parent_path());
        std::ofstream(file) << text;
        return file;
    }
};

/// An import on a machine that has none of the disks.
inline ImportOptions without_disks() {
    return {.inspect = [](const std::string&) { return std::optional<DiskInfo>(); }};
}

using Words = std::set<std::string>;

inline Words words_of(const std::string& line) {
    std::istringstream stream(line);
    return {std::istream_iterator<std::string>(stream), std::istream_iterator<std::string>()};
}

/// A namespace of 64 MiB as a line of a *.seen.txt, where a Linux host listed the disks that it saw.
inline Words as_seen(const Subsystem& subsystem, const Namespace& space) {
    Words words = words_of(fmt::format(
        "nqn={0} serial='{1}' model='{2}' nsid={3} block={4} sectors=131072 wwid=uuid.{5} uuid={5}",
        subsystem.nqn, subsystem.serial.value_or(""), subsystem.model.value_or(""), space.nsid,
        space.block_size.value_or(512), uuid_text(space.uuid.value_or(Uuid{}))));
    if (space.nguid) words.insert("nguid=" + hex_text(*space.nguid));
    if (space.eui64) words.insert("eui64=" + hex_text(*space.eui64));
    return words;
}

inline void expect_host_sees(const Config& config, const std::string& seen_file) {
    constexpr std::string_view host = "nqn.2026-12.io.example:host1";
    std::set<Words> ours;
    for (const Subsystem& subsystem : config.subsystems) {
        for (const Namespace& space : subsystem.namespaces) {
            if (subsystem.admits(host) && space.access(host) != Access::none)
                ours.insert(as_seen(subsystem, space));
        }
    }
    std::set<Words> seen;
    std::istringstream text(sample(seen_file).text);
    for (std::string line; std::getline(text, line);) seen.insert(words_of(line));
    EXPECT_EQ(ours, seen);
}

}  // namespace nvmeofd::config
