#include "csi/host/refusals.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <thread>

#include "core/file_descriptor.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace nvmeofd::csi {
namespace {

/// From a record such as "3,812,5140900,-;nvme nvme0: TEXT\n".
struct ControllerMessage {
    std::string controller;
    std::string_view text;

    static std::optional<ControllerMessage> in(std::string_view record) {
        // Only the kernel can write a priority below 8.
        if (record.find(',') != 1 || record[0] > '7') return std::nullopt;
        record = record.substr(0, record.find('\n')).substr(record.find(';') + 1);
        const size_t colon = record.find(": ");
        if (!record.starts_with("nvme nvme") || colon == std::string_view::npos) return std::nullopt;
        const size_t name = record.find(' ') + 1;
        return ControllerMessage{std::string(record.substr(name, colon - name)), record.substr(colon + 2)};
    }
};

/// Empty unless the text says that a subsystem has refused this node, or has been deleted.
std::string subsystem_that_refuses(const std::string& node, std::string_view text) {
    constexpr std::string_view deleted = "Connect Invalid Data Parameter, subsysnqn \"";
    if (text.starts_with(deleted) && text.substr(deleted.size()).ends_with('"'))
        return std::string(text.substr(deleted.size(), text.size() - deleted.size() - 1));

    constexpr std::string_view start = "Connect for subsystem ";
    constexpr std::string_view middle = " is not allowed, hostnqn: ";
    const size_t end = text.find(middle);
    if (!text.starts_with(start) || end == std::string_view::npos || end < start.size() ||
        node_of(std::string(text.substr(end + middle.size()))) != node)
        return {};
    return std::string(text.substr(start.size(), end - start.size()));
}

void watch(const FileDescriptor& kernel_log, const std::string& node) {
    std::map<std::string, std::string> refused;  // each controller's subsystem
    for (std::array<char, 8192> record;;) {
        const ssize_t length = read(kernel_log.get(), record.data(), record.size());
        // After EPIPE some records are lost, but the next attempt repeats the refusal.
        if (length < 0 && (errno == EPIPE || errno == EINTR)) {
            refused.clear();
            continue;
        }
        if (length <= 0) throw_errno("cannot read /dev/kmsg");
        const auto message = ControllerMessage::in({record.data(), static_cast<size_t>(length)});
        if (!message) continue;
        const auto& [controller, text] = *message;
        if (std::string subsystem = subsystem_that_refuses(node, text); !subsystem.empty()) {
            refused[controller] = std::move(subsystem);
        } else if (text.starts_with("Reconnecting in")) {
            refused.erase(controller);
        } else if (text.starts_with("Failed reconnect attempt")) {
            // Not at the refusal itself: a first connection fails by itself, and must not be deleted
            // meanwhile.
            const auto entry = refused.extract(controller);
            if (entry && stop_reconnecting(node, entry.mapped(), controller))
                log::warning("{} no longer admits this node, so its I/O now fails", quote(entry.mapped()));
        }
    }
}

void warn_unwatched(const std::exception& error) {
    log::warning("{}; with an older kernel, this node may keep retrying a volume that it has lost",
                 error.what());
}

}  // namespace

void watch_for_refusals(const std::string& node) {
    try {
        FileDescriptor kernel_log(open("/dev/kmsg", O_RDONLY | O_CLOEXEC));
        if (!kernel_log || lseek(kernel_log.get(), 0, SEEK_END) < 0) throw_errno("cannot open /dev/kmsg");
        std::thread([kernel_log = std::move(kernel_log), node] {
            try {
                watch(kernel_log, node);
            } catch (const std::exception& error) {
                warn_unwatched(error);
            }
        }).detach();
    } catch (const Error& error) {
        warn_unwatched(error);
    }
}

}  // namespace nvmeofd::csi
