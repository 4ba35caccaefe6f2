#pragma once

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <nlohmann/json.hpp>

#include "core/scratch_folder.hpp"
#include "daemon/control/service.hpp"
#include "tests/support/doubles.hpp"
#include "tests/support/settings.hpp"

namespace nvmeofd::test {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Json = nlohmann::json;
using ::testing::HasSubstr;
using ::testing::Not;

inline const std::string nqn = "nqn.2026-12.io.example:disks";
inline const std::string host1 = "nqn.2026-12.io.example:host1";
inline const std::string host2 = "nqn.2026-12.io.example:host2";
inline const std::string uuid1 = "0b6d1c0e-52f4-4c3a-9d57-8f1e2a3b4c5d";
inline const fs::path samples = NVMEOFD_SOURCE_DIR "/tests/unit/daemon/samples/version-1";

std::string contents_of(const fs::path& file);
void put_file(const fs::path& file, const std::string& contents);

/// While it exists, writes fail part of the way through, as they do on a full filesystem.
class NoRoom {
public:
    NoRoom();
    ~NoRoom();

private:
    rlimit before_{};
};

class Scratch : public ::testing::Test {
protected:
    Scratch();
    ~Scratch() override;

    const ScratchFolder scratch_folder{::testing::TempDir(), "nvmeofd-test"};
    const fs::path folder = scratch_folder.path();
    std::string logged;
};

/// The control thread and the workers, on the test's thread and by its clock.
class Scheduler final : public disks::Loop, public Workers {
public:
    Time now() const override { return now_; }
    void post(Task task) override { posted_.push_back(std::move(task)); }
    void after(Duration delay, Task task) override { timers_.emplace(now_ + delay, std::move(task)); }
    void run(Task job) override { jobs_.push_back(std::move(job)); }

    /// Returns whether `done` came true within `limit`.
    bool run_until(const std::function<bool()>& done, Duration limit);

    /// The first job after which `reached` holds does not report back before unhang().
    void hang_when(std::function<bool()> reached) { hang_when_ = std::move(reached); }
    void unhang();

    void drop_everything();

private:
    void run_job();

    Time now_{1h};
    std::deque<Task> posted_;
    std::deque<Task> jobs_;
    std::multimap<Time, Task> timers_;
    std::function<bool()> hang_when_;
    std::vector<Task> hung_;
};

/// The real target without a transport: listeners listen at once, and hosts are what the test says.
class Plane final : public control::DataPlane {
public:
    Plane(Scheduler& scheduler, Random& random) : target_(scheduler, random, scheduler) {}

    void apply(const target::Update& update, std::function<void()> applied) override;
    void listen(std::vector<transport::ListenerSettings> listeners,
                std::function<void(Listeners)> done) override;
    bool disconnect(const std::string& subsystem, uint16_t controller_id) override;
    void when_drained(std::function<void()> done, const target::DrainScope& scope) override;
    std::vector<target::ControllerInfo> controllers(
        const std::optional<std::string>& subsystem) const override;
    std::optional<target::NamespaceRecord> record(const std::string& subsystem,
                                                  uint32_t nsid) const override {
        return target_.record(subsystem, nsid);
    }
    std::unique_ptr<target::WritePause> pause_writes(const std::string& subsystem, uint32_t nsid,
                                                     std::function<void(bool)> flushed) override {
        return target_.pause_writes(subsystem, nsid, std::move(flushed));
    }
    const target::Refusals& refusals() override { return target_.refusals(); }
    void report(std::function<void(transport::Report)> done) override { done({}); }
    void collect_usage(std::function<void(std::vector<target::Usage>)> done) override;
    std::vector<control::PollerState> pollers() const override;

    Settings settings;
    std::set<std::string> updated;  ///< the subsystems that apply() has been given
    std::function<void()> on_apply;
    std::function<void()> on_listen;
    std::vector<target::ControllerInfo> connected;
    std::vector<target::Usage> usage;
    bool wedged = false;

    /// A withdrawn write that is at a disk. Whoever waits for a scope that covers it waits for
    /// land_held_write().
    std::optional<target::DrainScope> held_write;
    void land_held_write();

private:
    std::vector<std::function<void()>> draining_;
    target::Target target_;
};

/// As systemd's, it outlasts the daemon.
class Descriptors final : public disks::DescriptorStore {
public:
    std::multimap<std::string, FileDescriptor> inherit(std::string_view prefix) override;
    void keep(const std::string& name, const FileDescriptor& descriptor) override;
    void drop(const std::string& name) override { kept.erase(name); }

    std::map<std::string, FileDescriptor> kept;
};

/// All of the daemon but its threads and sockets, over real files. Destroying it is a SIGKILL.
struct Daemon {
    Daemon(const fs::path& folder, Random& random, Descriptors& descriptors);
    ~Daemon();

    Scheduler scheduler;
    disks::StateStore state_store;
    disks::Backends backends;
    Plane plane;
    control::Service service;
};

class Rig : public Scratch {
protected:
    /// One subsystem, which is open to host1, on two listeners. `more` is merged into the subsystem.
    void configure(const std::vector<Json>& namespaces, const Json& more = Json::object());

    /// A file in the folder, which the daemon may create.
    Json file_disk(uint32_t nsid, const std::string& name, const Json& more = Json::object()) const;
    static Json memory_disk(uint32_t nsid, const std::string& type, const std::string& size = "1MiB");
    std::string make_image(const std::string& name, uint64_t size = MiB) const;

    /// Kills the one that is running, if any.
    void start();
    void pass(Duration time);

    Json reply_to(const std::string& line);

    /// The result of a command that has to succeed.
    Json ask(const std::string& command, const Json& arguments = Json::object());

    /// The error of one that has to fail, as "CODE: MESSAGE; DETAIL; …".
    std::string refusal(const std::string& command, const Json& arguments = Json::object());

    static Json named(uint32_t nsid, const Json& more = Json::object());
    Json status_of(uint32_t nsid);

    /// What the target was last given for the namespace, or null.
    const target::NamespaceSettings* given(uint32_t nsid) const;
    bool is_served(uint32_t nsid) const { return given(nsid) && given(nsid)->disk; }
    void connect(const std::string& host, target::PortId port = 1);

    const fs::path config_file = folder / "config.json";
    const fs::path state_file = folder / "state/state.json";
    SeededRandom random;
    Descriptors descriptors;
    std::unique_ptr<Daemon> daemon;
};

target::NamespaceRecord reserved_by(const std::string& host);

}  // namespace nvmeofd::test
