#pragma once

#include <list>

#include "tests/sim/harness/client.hpp"
#include "tests/sim/seeded/record_history.hpp"

namespace nvmeofd::sim {

/// Names a block's contents. Every block that is written gets one of its own; 0 is zeroes.
using Tag = uint64_t;

/// One I/O command, from its submission on.
struct Operation {
    enum class Kind { read, verify, compare, flush, write, write_zeroes, deallocate, copy };

    Kind kind = Kind::read;
    unsigned host = 0;
    target::PortId port = 0;
    Extent blocks{0, 0};
    bool durable = false;
    bool fused = false;
    std::vector<uint64_t> sources;  ///< of a copy: one for each of `blocks`
    std::vector<Tag> expected;      ///< by a compare, and by the write that is fused with it

    std::function<bool()> association_may_end;
    std::array<const Condition*, 3> ends_association{};  ///< by the administrator's word
    Tick submitted = 0;
    uint64_t disk_failures_before = 0;
    ModelDisk::Serial acknowledged_before = 0;

    /// At this time it had not reached the disk, so the target still had to check its access.
    Tick seen_waiting = 0;
    bool may_have_reached_disk = false;

    /// Its connection ended first. It is given up once the target has seen all that was sent.
    bool lost = false;
    std::optional<Tick> given_up;

    bool modifies() const { return kind >= Kind::write; }
    Tag tag_for(uint64_t block) const { return submitted << 24 | block; }
    std::string describe() const;
};

/// The model of one namespace. It sees each change that reaches the disk, and each command's
/// beginning and end, and holds them against the promises about data.
class ModelNamespace {
public:
    ModelNamespace(Journal& journal, ModelDisk& disk, uint32_t nsid, uint32_t block_size);
    ModelNamespace(const ModelNamespace&) = delete;
    ModelNamespace& operator=(const ModelNamespace&) = delete;

    uint64_t blocks() const { return history_.size(); }
    Tag current(uint64_t block) const { return history_[block].empty() ? 0 : history_[block].back().tag; }
    Bytes render(const std::vector<Tag>& tags) const;

    /// The reference lasts until end().
    Operation& begin(Operation operation);
    void end(Operation& operation, const Answer& answer);

    /// For whenever the target has nothing left to do.
    void note_rest();

    ModelDisk& disk;
    const uint32_t nsid;
    const uint32_t block_size;
    const std::shared_ptr<ModelStore> store = std::make_shared<ModelStore>();
    target::NamespaceSettings settings;
    Obstacles obstacles;
    RecordHistory records;
    bool being_replaced = false;

private:
    struct Writer {
        const Operation* operation;
        std::string objection;  ///< to any of its blocks landing now
    };

    struct Version {
        Tag tag;
        Tick landed;
        Tick submitted;  ///< the earliest among the commands that can have written it
        ModelDisk::Serial serial;
    };

    bool can_submit(const Operation& operation, const ModelDisk::Submission& submission) const;
    void check_landing(uint64_t offset, uint64_t length, ModelDisk::Serial serial);
    bool is_probe(const Extent& blocks, const std::vector<Writer>& writers) const;
    void check_block(uint64_t block, const std::vector<Writer>& writers, ModelDisk::Serial serial);
    bool can_write(const Operation& operation, uint64_t block, Tag tag) const;
    const char* objection_to(const Writer& writer, uint64_t block) const;

    /// Whether the block, at some time since then, had contents that satisfy `test`.
    template <class Test>
    bool held_since(uint64_t block, Tick then, Test test) const;
    bool held_since(uint64_t block, Tick then, Tag tag) const;

    // statuses.cpp
    std::string objection_to_landing(const Operation& operation);
    void check_status(const Operation& operation, spec::Status status);

    void check_data(const Operation& operation, const Answer& answer);
    void check_comparison(const Operation& operation, bool matched);
    void check_written(const Operation& operation);

    Journal& journal_;
    std::vector<std::vector<Version>> history_;
    std::list<Operation> unanswered_;
    ModelDisk::Serial acknowledged_ = 0;
};

/// Whether any host's block is in `bytes`, which are meant to hold something else.
bool holds_a_block(std::span<const std::byte> bytes);

}  // namespace nvmeofd::sim
