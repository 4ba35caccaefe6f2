#pragma once

#include <cstdlib>
#include <filesystem>

#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd {

/// A new folder that only its owner can enter. It is removed with all that it holds.
class ScratchFolder {
public:
    /// Its name is `prefix` and a random part. Throws Error.
    ScratchFolder(const std::filesystem::path& parent, const std::string& prefix) {
        std::string name = parent / (prefix + "-XXXXXX");
        if (!mkdtemp(name.data())) {
            const int code = errno;
            throw_errno("cannot create a folder in " + quote(parent.string()), code);
        }
        path_ = std::filesystem::canonical(name);
    }
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    const std::filesystem::path& path() const { return path_; }

private:
    std::filesystem::path path_;
};

}  // namespace nvmeofd
