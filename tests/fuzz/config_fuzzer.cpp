#include "config/diff.hpp"
#include "config/import.hpp"
#include "config/serialize.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

/// Whatever is accepted survives being written and read again.
void check_outcome(const Loaded& loaded) {
    for (const auto* const problems : {&loaded.errors, &loaded.warnings}) {
        for (const Problem& problem : *problems) {
            NVMEOFD_ASSERT(problem.text() == printable(problem.text()));
            NVMEOFD_ASSERT(problem.text().find("DHHC-1:") == std::string::npos);
        }
    }
    if (!loaded.ok()) return;
    const Loaded again = parse({"again", serialize(loaded.config, Secrets::reveal)});
    NVMEOFD_ASSERT(again.ok() && again.config == loaded.config);
    NVMEOFD_ASSERT(diff(loaded.config, again.config).empty());
    NVMEOFD_ASSERT(serialize(loaded.config, Secrets::redact).find("DHHC-1:") == std::string::npos);
}

/// A form feed, which JSON never holds, starts a drop-in.
void check_input(std::string_view input) {
    const size_t split = input.find('\f');
    std::vector<Source> sources{{"main", std::string(input.substr(0, split))}};
    if (split != std::string_view::npos) sources.push_back({"drop-in", std::string(input.substr(split + 1))});
    check_outcome(merge(sources));

    // With no disks to be found, an import touches no file.
    const ImportOptions options{.bdev_paths = {{"Nvme0n1", "/dev/nvme0n1"}},
                                .inspect = [](const std::string&) { return std::optional<DiskInfo>(); }};
    check_outcome(import_json(sources[0], options));
}

}  // namespace
}  // namespace nvmeofd::config

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    nvmeofd::config::check_input({reinterpret_cast<const char*>(data), size});
    return 0;
}
