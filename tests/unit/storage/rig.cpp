#include "tests/unit/storage/rig.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <fstream>

namespace nvmeofd::storage {
namespace {

std::string scratch_parent() {
    const char* const chosen = std::getenv("NVMEOFD_TEST_FOLDER");
    return chosen ? chosen : NVMEOFD_SCRATCH_DIR;
}

std::string attach_loop(const std::string& backing_file, uint64_t size, const std::string& options) {
    std::ofstream(backing_file, std::ios::app).close();
    std::filesystem::resize_file(backing_file, size);
    return shell(fmt::format("losetup --find --show {} '{}'", options, backing_file));
}

}  // namespace

void ThreadWorkers::run(Task job) {
    const std::lock_guard lock(mutex_);
    if (running_++ == 0) threads_.clear();
    threads_.emplace_back([this, held = std::move(job)]() mutable {
        held();
        --running_;
    });
}

ScratchFolder::ScratchFolder() : ScratchFolder(scratch_parent()) {}

Rig::Rig(const EngineOptions& options, Workers* workers, const Clock* other_clock)
    : poller(other_clock ? *other_clock : clock),
      engine(poller, workers ? *workers : threads, options),
      key(engine.register_memory(memory.bytes())) {
    poller.add(*this);
}

bool Rig::poll() {
    const bool worked = engine.poll();
    engine.finished().consume([this](Io& io) { returned_.push_back(&io); });
    return worked;
}

std::vector<Io*> Rig::await(size_t count) {
    while (returned_.size() < count) {
        if (poller.turn() || !poller.arm()) continue;
        // Returning would leave the kernel writing to a dead stack.
        const bool woken_in_time = poller.sleep(std::chrono::seconds(60));
        NVMEOFD_ASSERT(woken_in_time || poller.next_deadline());  // a sleep may end just before a timer
    }
    const auto end = returned_.begin() + static_cast<ptrdiff_t>(count);
    std::vector<Io*> first(returned_.begin(), end);
    returned_.erase(returned_.begin(), end);
    return first;
}

size_t Rig::settle() {
    for (int round = 0; round < 50; ++round) {
        if (!poller.turn() && poller.arm()) poller.sleep(std::chrono::milliseconds(2));
    }
    return returned_.size();
}

Outcome Rig::run(Channel& channel, Io io) {
    channel.submit(io);
    EXPECT_EQ(await(1).front(), &io);
    return io.outcome;
}

Io Rig::transfer(Operation operation, uint64_t offset, uint64_t length, size_t memory_offset) const {
    return {.operation = operation,
            .memory = key,
            .offset = offset,
            .length = length,
            .data = memory.data() + memory_offset};
}

Outcome Rig::write(Channel& channel, uint64_t offset, uint64_t length, char fill, bool durable) {
    Io io = transfer(Operation::write, offset, length);
    io.durable = durable;
    std::memset(io.data, fill, length);
    return run(channel, io);
}

std::string Rig::read(Channel& channel, uint64_t offset, uint64_t length) {
    std::memset(memory.data(), '?', length);
    const Outcome outcome = run(channel, transfer(Operation::read, offset, length));
    if (outcome == Outcome::zeroes) return fmt::format("0*{}", length);
    if (outcome != Outcome::done) return "error";
    std::string runs;
    const std::string_view bytes(reinterpret_cast<char*>(memory.data()), length);
    for (size_t at = 0; at < length;) {
        const size_t end = std::min<size_t>(bytes.find_first_not_of(bytes[at], at), length);
        runs += fmt::format("{}{}*{}", at ? " " : "", bytes[at] ? bytes[at] : '0', end - at);
        at = end;
    }
    return runs;
}

OpenedDisk create_test_file(const std::string& path) {
    return open_file(path, {.create_size = test_disk_bytes});
}

uint64_t allocated_bytes(const std::string& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) throw_errno(path);
    return status.st_blocks * 512;
}

testing::AssertionResult refuses(const std::function<void()>& attempt, int code, const std::string& text) {
    try {
        attempt();
    } catch (const Error& error) {
        if (error.code() == code && std::strstr(error.what(), text.c_str()))
            return testing::AssertionSuccess();
        return testing::AssertionFailure() << "code " << error.code() << ": " << error.what();
    }
    return testing::AssertionFailure() << "nothing was thrown";
}

std::string shell(const std::string& command) {
    FILE* const pipe = popen(command.c_str(), "r");
    if (!pipe) throw_errno(command);
    std::string output;
    for (int character = 0; (character = std::fgetc(pipe)) != EOF;) output += static_cast<char>(character);
    if (pclose(pipe) != 0) throw Error("failed: " + command);
    return output.substr(0, output.find('\n'));
}

Undo::~Undo() {
    EXPECT_EQ(std::system(command_.c_str()), 0) << command_;
}

bool may_make_devices() {
    const char* const value = std::getenv("NVMEOFD_TEST_DEVICES");
    return value && std::string_view(value) == "1";
}

LoopDevice::LoopDevice(const std::string& backing_file, uint64_t size, const std::string& options)
    : path_(attach_loop(backing_file, size, options)), detach_("losetup --detach " + path_) {}

}  // namespace nvmeofd::storage
