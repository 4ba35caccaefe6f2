#pragma once

#include "nvmf/target/admin/events.hpp"
#include "nvmf/target/admin/features.hpp"
#include "nvmf/target/command_task.hpp"

namespace nvmeofd::target {

inline constexpr uint32_t nvme_version = 2 << 16;

/// The part of a controller that its admin queue alone uses: properties, keep-alive, features, events.
class Admin {
public:
    Admin(Queue& queue, uint32_t keep_alive_ms);

    void access_property(Request& request);
    void execute(Request& request);

    void restart_keep_alive();
    uint32_t keep_alive_ms() const { return keep_alive_ms_; }
    void set_keep_alive_ms(uint32_t milliseconds);

    /// The queue has closed.
    void stop() { keep_alive_.cancel(); }

    Events& events() { return events_; }
    Features& features() { return features_; }

    /// Nothing unless the controller is ready and not shutting down. See resumption.cpp.
    std::optional<SavedController> save() const;
    void resume(const SavedController& saved);

    static CommandTask abort(Request& request);

private:
    std::optional<uint64_t> property(uint32_t offset, bool wide) const;
    void configure(uint32_t configuration);
    void shut_down();
    void flushed_for_shutdown(unsigned shutdown, bool worked);

    Queue& queue_;
    uint32_t configuration_ = 0;
    uint32_t status_ = 0;
    unsigned shutdowns_ = 0;  ///< tells a flush of this shutdown from one of an earlier one
    size_t flushes_left_ = 0;
    unsigned aborts_ = 0;
    uint32_t keep_alive_ms_;
    Timer keep_alive_;
    Events events_;
    Features features_;
};

}  // namespace nvmeofd::target
