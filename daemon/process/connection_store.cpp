#include "daemon/process/connection_store.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include "core/error.hpp"
#include "core/log.hpp"
#include "daemon/state/connections_format.hpp"

namespace nvmeofd::process {
namespace {

// The next release looks for these names. Every name that starts with the first is ours to drop.
const std::string socket_name = "tcp";
const std::string description_name = "tcp-state";

FileDescriptor write_description(const std::string& text) {
    FileDescriptor file(memfd_create(description_name.c_str(), MFD_CLOEXEC));
    if (!file || write(file.get(), text.data(), text.size()) != std::ssize(text))
        throw_errno("cannot describe them");
    return file;
}

/// Empties the file. If this process dies before systemd has dropped it, the next still cannot run the same
/// commands again.
std::string consume_description(const FileDescriptor& file) {
    struct stat status {};
    if (fstat(file.get(), &status) != 0) throw_errno("cannot be read");
    std::string text(status.st_size, '\0');
    if (pread(file.get(), text.data(), text.size(), 0) != std::ssize(text) || ftruncate(file.get(), 0) != 0)
        throw_errno("cannot be read");
    if (text.empty()) throw Error("has been used already");
    return text;
}

/// Closes those that the store has no room for. Returns the sockets of the rest.
std::vector<int> keep_what_fits(transport::SavedConnections& saved, size_t room) {
    std::vector<int> sockets;
    const size_t closed =
        std::erase_if(saved.associations, [&](const transport::SavedAssociation& association) {
            if (sockets.size() + association.connections.size() > room) {
                association.shut_down();
                return true;
            }
            for (const transport::SavedConnection& connection : association.connections)
                sockets.push_back(connection.socket.get());
            return false;
        });
    if (closed) log::warning("{} controllers are closed, as systemd has no room for their sockets", closed);
    return sockets;
}

}  // namespace

void store_connections(ServiceManager& manager, transport::SavedConnections saved) {
    if (saved.associations.empty()) return;
    try {
        if (SystemClock().now() > saved.expiry()) throw Error("stopping took too long");
        // The description's longer name counts as several sockets.
        const size_t room = manager.room_for(socket_name);
        const std::vector<int> sockets = keep_what_fits(saved, room - std::min<size_t>(room, 3));
        if (sockets.empty()) return;

        // The description goes first. If the store fills up or this process dies, the controllers whose
        // sockets have all arrived are still resumed.
        const FileDescriptor description = write_description(state::encode(saved));
        manager.keep_until_closed(description_name, std::array{description.get()});
        manager.keep_until_closed(socket_name, sockets);
        log::info("handed {} TCP connections of {} controllers to systemd, for the next start",
                  sockets.size(), saved.associations.size());
    } catch (const Error& error) {
        for (const transport::SavedAssociation& association : saved.associations) association.shut_down();
        log::warning("TCP connections are closed, and their hosts have to reconnect: {}", error.what());
    }
}

transport::SavedConnections take_connections(ServiceManager& manager) {
    std::multimap<std::string, FileDescriptor> inherited = manager.inherit(socket_name);
    for (auto next = inherited.begin(); next != inherited.end(); next = inherited.upper_bound(next->first))
        manager.drop(next->first);
    const size_t descriptions = inherited.count(description_name);
    const auto description = inherited.extract(description_name);
    std::map<uint64_t, net::Socket> sockets;
    for (auto& [name, descriptor] : inherited) {
        net::Socket socket(std::move(descriptor));
        const uint64_t cookie = socket.cookie();
        sockets.emplace(cookie, std::move(socket));
    }

    transport::SavedConnections saved;
    try {
        if (descriptions > 1) throw Error("is there more than once");
        if (description)
            saved = state::decode_connections(consume_description(description.mapped()), sockets);
    } catch (const Error& error) {
        log::warning(
            "hosts on TCP have to reconnect, as the last process's description of their connections {}",
            error.what());
    }
    for (const auto& [cookie, socket] : sockets) socket.shut_down();
    return saved;
}

}  // namespace nvmeofd::process
