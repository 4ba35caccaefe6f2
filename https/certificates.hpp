#pragma once

#include <filesystem>
#include <string>
#include <vector>

/// The certificates of remote management, in one folder:
///
///     ca.crt, ca.key              the authority, which signs all others
///     server/, clients/NAME/      each has ca.crt, tls.crt and tls.key, as a Kubernetes secret does
namespace nvmeofd::https {

inline constexpr const char* authority_file = "ca.crt";
inline constexpr const char* certificate_file = "tls.crt";
inline constexpr const char* key_file = "tls.key";

inline std::filesystem::path server_folder(const std::filesystem::path& folder) {
    return folder / "server";
}

struct CertificateRequest {
    std::filesystem::path folder;
    std::vector<std::string> server_names;  ///< host names and addresses; none keeps the present certificate
    std::vector<std::string> clients;
    bool dry_run = false;
};

/// Makes those that are missing or expire within a year, and the server's if it lacks one of its names.
/// Returns the files or folders that it wrote. Blocks, and throws Error.
std::vector<std::filesystem::path> make_certificates(const CertificateRequest& request);

}  // namespace nvmeofd::https
