#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <string_view>

struct ibv_context;
struct ibv_device_attr;

/// What each driver can and cannot do. docs/nics.md shows the table, with the reasons.
namespace nvmeofd::rdma {

/// Of rdma-core, which holds the user-space half of every driver.
struct Version {
    unsigned release = 0;
    unsigned update = 0;

    auto operator<=>(const Version&) const = default;
};

/// 44.0 from text that names the file "libibverbs.so.1.14.44.0".
std::optional<Version> parse_rdma_core_version(std::string_view text);

/// Of the libibverbs that this process has loaded, whatever is installed by now.
std::optional<Version> loaded_rdma_core_version();

/// "44.0", or "unknown".
std::string to_string(const std::optional<Version>& version);

struct Features {
    bool shared_receive_queue = false;
    bool shared_completion_queue = false;  ///< or one for each queue pair
    bool send_with_invalidate = false;
    bool relaxed_ordering = false;
    bool single_threaded_queues = false;  ///< thread domains and extended polling, where the library has them

    bool operator==(const Features&) const = default;
};

/// "shared_receive_queue on, shared_completion_queue off, ...", in the words of the configuration.
std::string to_string(const Features& features);

/// What is set here replaces the table's choice.
struct Overrides {
    std::optional<bool> shared_receive_queue;
    std::optional<bool> shared_completion_queue;
    std::optional<bool> send_with_invalidate;
    std::optional<bool> relaxed_ordering;
    std::optional<bool> single_threaded_queues;
};

struct FeatureField {
    const char* key;  ///< in the configuration
    bool Features::*value;
    std::optional<bool> Overrides::*wanted;
};

inline constexpr auto feature_fields = std::to_array<FeatureField>({
    {"shared_receive_queue", &Features::shared_receive_queue, &Overrides::shared_receive_queue},
    {"shared_completion_queue", &Features::shared_completion_queue, &Overrides::shared_completion_queue},
    {"send_with_invalidate", &Features::send_with_invalidate, &Overrides::send_with_invalidate},
    {"relaxed_ordering", &Features::relaxed_ordering, &Overrides::relaxed_ordering},
    {"single_threaded_queues", &Features::single_threaded_queues, &Overrides::single_threaded_queues},
});

struct DriverOptions {
    Overrides overrides;
    std::optional<Version> rdma_core = loaded_rdma_core_version();
};

struct Driver {
    static constexpr std::string_view unknown = "unknown";

    std::string name{unknown};
    std::string firmware;
    std::optional<Version> rdma_core;
    Features offered;  ///< what the device says that it has
    Features trusted;  ///< what the table says that works

    /// Whether it raises an event whenever a port goes up or down, the loss of carrier included.
    bool port_events = false;

    /// No override turns on what the device does not offer.
    Features features(const Overrides& overrides = {}) const;
};

/// Throws Error.
ibv_device_attr query_device(ibv_context* context);

/// An unknown version counts as the oldest. Throws Error.
Driver identify_driver(ibv_context* context, std::optional<Version> rdma_core = loaded_rdma_core_version());

/// Makes libibverbs free its half of an object whose device has been removed. It changes the
/// environment, so call it before the first thread starts, and before any verbs call.
void allow_destroy_after_removal();

}  // namespace nvmeofd::rdma
