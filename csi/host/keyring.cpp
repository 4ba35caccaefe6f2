#include "csi/host/keyring.hpp"

#include <linux/keyctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "core/error.hpp"
#include "csi/host/host_name.hpp"

namespace nvmeofd::csi {
namespace {

/// Makes the keyring this thread's, as only who possesses a key may change it. Returns its serial, or 0.
int32_t possess_nvme_keyring() {
    // No system call finds a keyring by its name.
    std::ifstream keys("/proc/keys");
    for (std::string line; std::getline(keys, line);) {
        std::istringstream fields(line);
        std::array<std::string, 9> words;
        for (std::string& word : words) fields >> word;
        if (words[7] != "keyring" || words[8] != ".nvme:") continue;
        const auto serial = static_cast<int32_t>(std::stoul(words[0], nullptr, 16));
        syscall(SYS_keyctl, KEYCTL_LINK, serial, KEY_SPEC_THREAD_KEYRING);
        return serial;
    }
    return 0;
}

/// KEYCTL_READ and KEYCTL_DESCRIBE return the whole length, whatever room they are given.
template <class Item>
std::vector<Item> read_from_kernel(int operation, int32_t serial) {
    for (std::vector<Item> items;;) {
        const size_t room = items.size() * sizeof(Item);
        const long length = syscall(SYS_keyctl, operation, serial, items.data(), room);
        if (length < 0) return {};
        items.resize(length / sizeof(Item));
        if (static_cast<size_t>(length) <= room) return items;
    }
}

}  // namespace

int32_t add_tls_key(const auth::Key& configured, const auth::TlsNames& names) {
    const int32_t keyring = possess_nvme_keyring();
    if (!keyring)
        throw Error("the node has no keyring .nvme; TLS needs Linux 6.7, with the module nvme-tcp loaded");
    const auth::Psk psk =
        auth::derive_psk(configured, names, auth::IdentityVersion::v1, auth::Derivation::standard);
    // Adding it again would take the earlier one out of the keyring, and its paths could not reconnect. The
    // identity has a digest of the key.
    const long present = syscall(SYS_keyctl, KEYCTL_SEARCH, keyring, "psk", psk.identity.c_str(), 0);
    if (present > 0) return static_cast<int32_t>(present);
    const auth::Bytes bytes = psk.key;
    const long serial =
        syscall(SYS_add_key, "psk", psk.identity.c_str(), bytes.data(), bytes.size(), keyring);
    if (serial < 0) throw_errno("cannot add a TLS key to the keyring .nvme");
    return static_cast<int32_t>(serial);
}

void remove_tls_keys(const std::string& node, const std::string& nqn_prefix) {
    const int32_t keyring = possess_nvme_keyring();
    if (!keyring) return;
    for (const int32_t key : read_from_kernel<int32_t>(KEYCTL_READ, keyring)) {
        const std::vector<char> description = read_from_kernel<char>(KEYCTL_DESCRIBE, key);
        std::istringstream words(std::string(description.begin(), description.end()));
        std::string version;
        std::string host;
        std::string subsystem;
        words >> version >> host >> subsystem;
        if (node_of(host) == node && subsystem.starts_with(nqn_prefix))
            syscall(SYS_keyctl, KEYCTL_UNLINK, key, keyring);
    }
}

}  // namespace nvmeofd::csi
