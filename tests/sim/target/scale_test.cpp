#include <malloc.h>
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>

#include "core/storage/open.hpp"
#include "nvmf/host/host.hpp"
#include "tests/sim/target/rig.hpp"

// Growth is judged by what the target allocates, which is the same in every run, and never by time.
namespace {

struct Allocations {
    int64_t count = 0;
    int64_t bytes = 0;
    int64_t kept_bytes = 0;
    int64_t most_under_a_lock = 0;  ///< bytes, between one locking and its unlocking
    std::set<const void*> locks;
};

thread_local Allocations* meter = nullptr;
[[maybe_unused]] thread_local int locks_held = 0;
[[maybe_unused]] thread_local int64_t bytes_under_lock = 0;

}  // namespace

#ifdef NVMEOFD_COUNT_ALLOCATIONS
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the names are the linker's
extern "C" int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
extern "C" int __real_pthread_mutex_unlock(pthread_mutex_t* mutex);

extern "C" int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
    if (locks_held++ == 0) bytes_under_lock = 0;
    if (Allocations* const paused = std::exchange(meter, nullptr)) {
        paused->locks.insert(mutex);
        meter = paused;
    }
    return __real_pthread_mutex_lock(mutex);
}

extern "C" int __wrap_pthread_mutex_unlock(pthread_mutex_t* mutex) {
    locks_held = std::max(locks_held - 1, 0);
    return __real_pthread_mutex_unlock(mutex);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

[[gnu::noinline]] void* operator new(size_t bytes) {
    void* const memory = std::malloc(bytes ? bytes : 1);
    if (!memory) throw std::bad_alloc();
    if (meter) {
        ++meter->count;
        meter->bytes += static_cast<int64_t>(bytes);
        meter->kept_bytes += static_cast<int64_t>(malloc_usable_size(memory));
        if (locks_held) bytes_under_lock += static_cast<int64_t>(bytes);
        meter->most_under_a_lock = std::max(meter->most_under_a_lock, locks_held ? bytes_under_lock : 0);
    }
    return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
    if (meter) meter->kept_bytes -= static_cast<int64_t>(malloc_usable_size(memory));
    std::free(memory);
}

[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
    operator delete(memory);
}
#endif

namespace nvmeofd::sim {
namespace {

/// Subsystems with null disks, and for each a host's controller with nine I/O queues.
class Installation {
public:
    Installation(size_t subsystems, size_t namespaces) : world_(options()) {
        const target::SubsystemSettings pattern = world_.subsystem();
        world_.settings.subsystems.assign(subsystems, pattern);
        for (size_t index = 0; index < subsystems; ++index) {
            world_.settings.subsystems[index].nqn += std::to_string(10'000 + index);
        }
        for (size_t index = 0; index < namespaces; ++index) add_namespace(index % subsystems);
    }

    /// What the target allocates in each phase of its life.
    std::map<std::string, Allocations> run() {
        enter("start-up");
        apply();
        enter("connecting");
        connect();
        enter("I/O");
        use_every_queue();
        enter("SMART");
        in_batches([this](host::Controller& controller) {
            ask(controller.admin(), order::get_log(NVME_LOG_LID_SMART, 512));
        });
        enter("reload");
        add_namespace(0);
        apply();
        enter("discovery");
        discover();
        enter("disconnecting");
        in_batches([](host::Controller& controller) { controller.close(); });
        EXPECT_EQ(unanswered_, 0);
        EXPECT_TRUE(world_.target().controllers().empty());
        return costs_;
    }

    /// The phase "change" allows a host on one subsystem. "I/O before" and "I/O after" use every queue.
    std::map<std::string, Allocations> run_one_change() {
        target::SubsystemSettings& changing = world_.subsystem();
        changing.allow_any_host = false;
        changing.hosts[host_nqn(0)];
        enter("start-up");
        apply();
        connect();
        use_every_queue();
        host::Controller discovery(world_.hosts(), for_discovery(1));
        discovery.connect();
        settle();
        enter("I/O before");
        use_every_queue();

        changing.hosts[host_nqn(2)];
        const target::Update update{.changed = {changing}};
        enter("change");
        meter = phase_;
        world_.target().apply(update);
        settle();
        enter("I/O after");
        use_every_queue();
        EXPECT_EQ(unanswered_, 0);
        return costs_;
    }

    size_t pinned_bytes = 0;

private:
    static constexpr uint16_t io_queues = 9;

    static WorldOptions options() {
        WorldOptions options;
        options.transport.max_connections = 16384;
        return options;
    }

    void enter(const std::string& phase) { phase_ = &costs_[phase]; }

    void add_namespace(size_t subsystem) {
        auto& namespaces = world_.settings.subsystems[subsystem].namespaces;
        namespaces.push_back({.nsid = static_cast<uint32_t>(namespaces.size() + 1),
                              .identity = world_.random().make<target::Identity>(),
                              .geometry = {.size = GiB},
                              .disk = storage::open_null(GiB).disk});
    }

    void apply() {
        const target::Update update = world_.take_update();
        meter = phase_;
        world_.target().apply(update);
        meter = nullptr;
        world_.start_listening();
        settle();
    }

    /// In rounds, as one turn of the hosts looks at all their queues. Only the target's turns are metered.
    void settle() {
        for (bool worked = true; worked;) {
            meter = nullptr;
            worked = world_.hosts().poller().turn();
            worked |= world_.fabric().settle();
            meter = phase_;
            for (Loop* loop :
                 {&world_.listener_loop(), &world_.admin_loop(), &world_.io_loop(0), &world_.io_loop(1)}) {
                while (loop->step()) worked = true;
            }
        }
        meter = nullptr;
    }

    /// A step of the fabric looks at every busy queue pair, so only so many controllers work at once.
    void in_batches(const std::function<void(host::Controller&)>& start, size_t batch = 20) {
        for (size_t index = 0; index < controllers_.size(); ++index) {
            start(controllers_[index]);
            if ((index + 1) % batch == 0) settle();
        }
        settle();
    }

    void ask(host::Queue& queue, Order order, const AnswerHandler& look = {}) {
        ++unanswered_;
        submit(world_, queue, std::move(order), [this, look](const Answer& answer) {
            unanswered_ -= answer.ok();
            if (look) look(answer);
        });
    }

    void connect() {
        for (const target::SubsystemSettings& subsystem : world_.settings.subsystems) {
            host::ControllerOptions options = with_queues(controllers_.size() % most_hosts, io_queues, 4);
            options.subsystem_nqn = subsystem.nqn;
            controllers_.emplace_back(world_.hosts(), options);
        }
        in_batches([](host::Controller& controller) { controller.connect(); }, 100);
        const transport::Report report = world_.report();
        EXPECT_EQ(report.connections.size(), controllers_.size() * (1 + io_queues));
        for (const transport::BufferUsage& usage : report.buffers) pinned_bytes += usage.allocated;
    }

    void use_every_queue() {
        auto subsystem = world_.settings.subsystems.begin();
        in_batches([&](host::Controller& controller) {
            const size_t namespaces = subsystem++->namespaces.size();
            for (size_t queue = 0; queue < io_queues; ++queue) {
                ask(controller.io(queue), write_of(1, {}, 1 + queue % namespaces));
                ask(controller.io(queue), read_of({}, 1 + queue % namespaces));
            }
        });
    }

    /// In pieces of 4 KiB, as nvme-cli does. Each subsystem has an entry for each of two listeners.
    void discover() {
        host::Controller discovery(world_.hosts(), for_discovery(0));
        discovery.connect();
        settle();
        size_t offers = 0;
        for (size_t offset = KiB; offset < (2 + 2 * controllers_.size()) * KiB; offset += 4 * KiB) {
            ask(discovery.admin(), order::get_log(NVME_LOG_LID_DISCOVER, 4 * KiB, offset),
                [&](const Answer& piece) {
                    for (size_t at = 0; at < 4 * KiB; at += KiB)
                        offers += piece.as<uint8_t>(at + 2) == NVME_NQN_NVME;
                });
        }
        settle();
        EXPECT_EQ(offers, 2 * controllers_.size());
    }

    World world_;
    std::deque<host::Controller> controllers_;
    std::map<std::string, Allocations> costs_;
    Allocations* phase_ = nullptr;
    size_t unanswered_ = 0;
};

struct Measurement {
    std::map<std::string, Allocations> phases;
    int64_t memory = 0;  ///< held while every queue is connected
};

Measurement measure(size_t subsystems, size_t namespaces) {
    Installation installation(subsystems, namespaces);
    Measurement result{installation.run(), static_cast<int64_t>(installation.pinned_bytes)};
    for (const char* phase : {"start-up", "connecting", "I/O"})
        result.memory += result.phases[phase].kept_bytes;
    return result;
}

TEST(scale, TenTimesAsMuchCostsAtMostTenTimesAsMuch) {
#ifndef NVMEOFD_COUNT_ALLOCATIONS
    GTEST_SKIP() << "a sanitizer owns the allocator, so allocations cannot be counted";
#endif
    constexpr double most_growth = 12;  // vectors double their room, so ten is not exact
    const Measurement tenth = measure(100, 410);
    const Measurement whole = measure(1000, 4096);
    for (const auto& [name, cost] : whole.phases) {
        const Allocations& before = tenth.phases.at(name);
        std::printf("%-14s %7ld -> %7ld allocations, %9ld -> %9ld bytes, %9ld -> %9ld kept\n", name.c_str(),
                    before.count, cost.count, before.bytes, cost.bytes, before.kept_bytes, cost.kept_bytes);
        EXPECT_GT(before.count, 0) << name;
        EXPECT_LE(cost.count, most_growth * before.count) << name;
        EXPECT_LE(cost.bytes, most_growth * before.bytes) << name;
    }
    EXPECT_LE(whole.memory, 10 * tenth.memory);
    EXPECT_LE(whole.phases.at("start-up").kept_bytes, int64_t{4096} * 2048)
        << "2 KiB for an unused namespace";
}

// A queue that has lost its routes takes its subsystem's lock at its next command.
TEST(scale, AChangeDisturbsNoOtherSubsystem) {
#ifndef NVMEOFD_COUNT_ALLOCATIONS
    GTEST_SKIP() << "a sanitizer owns the allocator, so allocations cannot be counted";
#endif
    const auto few = Installation(10, 10).run_one_change();
    const auto many = Installation(100, 100).run_one_change();
    EXPECT_GT(few.at("change").count, 0);
    EXPECT_LE(many.at("change").count, few.at("change").count + 10);  // a mailbox may have to grow
    EXPECT_LE(many.at("change").bytes, few.at("change").bytes + 1024);
    EXPECT_GT(many.at("start-up").locks.size(), 100);  // so locks are seen
    EXPECT_EQ(many.at("change").locks.size(), few.at("change").locks.size());

    // Overlapping writes always take their gate's lock. Only a lost route takes a subsystem's.
    const auto new_locks = [](const std::map<std::string, Allocations>& phases) {
        return std::ranges::count_if(phases.at("I/O after").locks, [&](const void* lock) {
            return !phases.at("I/O before").locks.contains(lock);
        });
    };
    EXPECT_GT(new_locks(few), 0);
    EXPECT_EQ(new_locks(many), new_locks(few));
}

TEST(scale, NoLockIsHeldWhileSomethingIsMadeForEveryNamespace) {
#ifndef NVMEOFD_COUNT_ALLOCATIONS
    GTEST_SKIP() << "a sanitizer owns the allocator, so allocations cannot be counted";
#endif
    const Measurement few = measure(1, 10);
    const Measurement many = measure(1, 4000);
    for (const auto& [name, cost] : many.phases)
        EXPECT_LE(cost.most_under_a_lock, few.phases.at(name).most_under_a_lock + 1024) << name;
    EXPECT_GT(many.phases.at("I/O").most_under_a_lock, 0);  // so locks are seen
}

}  // namespace
}  // namespace nvmeofd::sim
