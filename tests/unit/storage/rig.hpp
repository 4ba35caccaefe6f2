#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "core/error.hpp"
#include "core/mapping.hpp"
#include "core/scratch_folder.hpp"
#include "core/storage/engine.hpp"
#include "core/storage/open.hpp"
#include "core/units.hpp"

namespace nvmeofd::storage {

inline constexpr uint64_t test_disk_bytes = 16 * MiB;

/// A new thread for every job. It counts those that are running.
class ThreadWorkers final : public Workers {
public:
    void run(Task job) override;
    unsigned running() const { return running_; }

private:
    std::atomic<unsigned> running_ = 0;
    std::mutex mutex_;
    std::list<std::jthread> threads_;
};

/// A folder that is removed afterwards.
class ScratchFolder : public nvmeofd::ScratchFolder {
public:
    /// On a real filesystem: the one that NVMEOFD_TEST_FOLDER names, or else the build's.
    ScratchFolder();
    explicit ScratchFolder(const std::string& parent) : nvmeofd::ScratchFolder(parent, "storage-test") {}

    std::string operator/(const std::string& name) const { return path() / name; }
};

/// While it stands, any disk is fast, also under emulation.
class StoppableClock final : public Clock {
public:
    Time now() const override { return started_ ? time_ + (SystemClock().now() - *started_) : time_; }
    void start() { started_ = SystemClock().now(); }

    /// Stops it too.
    void advance(Duration span) {
        time_ = now() + span;
        started_.reset();
    }

private:
    Time time_{std::chrono::hours(1)};
    std::optional<Time> started_;
};

/// A poller and its engine, driven by the test's thread. It sleeps when idle, so a lost wakeup shows.
class Rig final : private Source {
public:
    /// Without `workers`, jobs run on threads.
    explicit Rig(const EngineOptions& options = {}, Workers* workers = nullptr,
                 const Clock* other_clock = nullptr);

    /// Takes turns until `count` more operations have come back, and returns them in that order.
    std::vector<Io*> await(size_t count);

    /// Takes turns for a while, and returns how many operations have come back and not been awaited.
    size_t settle();

    Outcome run(Channel& channel, Io io);
    Outcome write(Channel& channel, uint64_t offset, uint64_t length, char fill, bool durable = false);

    /// What a read finds, with repeated bytes counted: "a*512 0*1024". Zero is "0". Or "error".
    std::string read(Channel& channel, uint64_t offset, uint64_t length);

    /// An operation on the rig's memory, from `memory_offset`.
    Io transfer(Operation operation, uint64_t offset, uint64_t length, size_t memory_offset = 0) const;

    SystemClock clock;
    Poller poller;
    ThreadWorkers threads;
    Mapping memory{MiB};
    Engine engine;
    MemoryKey key;

private:
    bool poll() override;
    void arm() override {}

    std::vector<Io*> returned_;
};

OpenedDisk create_test_file(const std::string& path);

/// The bytes that a file takes up.
uint64_t allocated_bytes(const std::string& path);

/// Whether `attempt` throws an Error with this code, whose message contains `text`.
testing::AssertionResult refuses(const std::function<void()>& attempt, int code, const std::string& text);

/// Runs a program, and returns its first line of output. Throws Error if it fails.
std::string shell(const std::string& command);

/// Runs a command that undoes another, at the end of a scope.
class Undo {
public:
    explicit Undo(std::string command) : command_(std::move(command)) {}
    ~Undo();

private:
    std::string command_;
};

/// Tests that make loop devices, device-mapper tables and mounts run only in a throwaway machine,
/// which says so by setting NVMEOFD_TEST_DEVICES=1.
bool may_make_devices();
inline constexpr const char* needs_devices =
    "NOT RUN: this needs loop devices; run it in the lab guest with NVMEOFD_TEST_DEVICES=1";

class LoopDevice {
public:
    LoopDevice(const std::string& backing_file, uint64_t size, const std::string& options = "");
    const std::string& path() const { return path_; }

private:
    std::string path_;
    Undo detach_;
};

}  // namespace nvmeofd::storage
