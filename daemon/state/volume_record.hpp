#pragma once

#include <map>
#include <vector>

#include "config/volume_name.hpp"
#include "core/uuid.hpp"
#include "daemon/state/directory.hpp"

namespace nvmeofd::state {

/// The terms on which a host was attached. The configuration says whether it is attached.
struct AttachmentTerms {
    bool shared = false;
    std::string label;

    bool operator==(const AttachmentTerms&) const = default;
};

/// What the volume service stores of a volume or a snapshot. It is written before the disk is made, and
/// removed after the disk is.
struct VolumeRecord {
    enum class Stage { creating, ready, deleting };

    config::VolumeName name;
    Stage stage = Stage::creating;
    std::string location;  ///< of its pool, when it was made
    std::string disk;      ///< its name there, which has a random part
    uint64_t size = 0;
    uint32_t block_size = 0;  ///< 0 until the daemon has chosen one
    int64_t created = 0;      ///< seconds since 1970
    std::string source;       ///< what it is a copy of
    std::string source_disk;

    // Only for a volume.
    std::string subsystem;
    Uuid uuid{};
    uint64_t requested_size = 0;
    std::string label;
    std::map<std::string, AttachmentTerms> terms;  ///< by host

    /// Only for a snapshot. Those that were cut at one instant have the same.
    std::string cut;

    /// A host that `nvmeofctl allow` has added has the default ones.
    AttachmentTerms terms_of(const std::string& host) const {
        return terms.contains(host) ? terms.at(host) : AttachmentTerms{};
    }

    bool is_ready() const { return stage == Stage::ready; }
    bool operator==(const VolumeRecord&) const = default;
};

std::string_view name_of(VolumeRecord::Stage stage);
std::string encode(const VolumeRecord& record);

/// Throws as the decoders of formats.hpp do.
VolumeRecord decode_volume_record(std::string_view text);

std::filesystem::path volumes_folder(const Directory& directory);
std::filesystem::path volume_record_file(const Directory& directory, const VolumeRecord& record);

struct VolumeRecords {
    std::vector<VolumeRecord> records;
    std::map<std::filesystem::path, std::string> unreadable;  ///< with the reason
};

/// Blocks. Throws Error if the folder exists and cannot be listed.
VolumeRecords load_volume_records(const Directory& directory);

}  // namespace nvmeofd::state
