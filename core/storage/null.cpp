#include <algorithm>
#include <mutex>

#include "core/storage/engine.hpp"
#include "core/storage/open.hpp"

namespace nvmeofd::storage {
namespace {

class NullChannel final : public Channel {
public:
    explicit NullChannel(Engine& engine) : engine_(engine) {}

    void submit(Io& io) override {
        engine_.complete(io, io.operation == Operation::read ? Outcome::zeroes : Outcome::done);
    }

private:
    Engine& engine_;
};

class NullDisk final : public Disk {
public:
    std::unique_ptr<Channel> attach(Engine& engine) override { return std::make_unique<NullChannel>(engine); }

    Geometry measure() override {
        const std::lock_guard lock(mutex_);
        return {.size = size_, .discard_zeroes = true};
    }

    void grow(uint64_t size) override {
        const std::lock_guard lock(mutex_);
        size_ = std::max(size_, size);
    }

    void sync() override {}

private:
    std::mutex mutex_;
    uint64_t size_ = 0;
};

}  // namespace

OpenedDisk open_null(uint64_t size) {
    OpenedDisk opened{.disk = std::make_unique<NullDisk>(),
                      .fingerprint = {.description = "a null disk"},
                      .access = "none"};
    opened.disk->grow(size);
    opened.geometry = opened.disk->measure();
    return opened;
}

}  // namespace nvmeofd::storage
