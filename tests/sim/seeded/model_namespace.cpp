#include "tests/sim/seeded/model_namespace.hpp"

#include <algorithm>

#include "nvmf/spec/status.hpp"

namespace nvmeofd::sim {
namespace {

/// A written block is this, over and over.
struct Stamp {
    uint64_t magic;
    Tag tag;
};
constexpr uint64_t stamp_magic = 0x6b636f6c42646f4d;

std::optional<Tag> tag_in(std::span<const std::byte> block) {
    Stamp stamp{};
    std::memcpy(&stamp, block.data(), sizeof stamp);
    const bool repeats =
        std::memcmp(block.data(), block.data() + sizeof stamp, block.size() - sizeof stamp) == 0;
    return repeats && stamp.magic == (stamp.tag ? stamp_magic : 0) ? std::optional(stamp.tag) : std::nullopt;
}

std::string describe(std::optional<Tag> tag) {
    if (!tag) return "garbage";
    return *tag ? fmt::format("what #{} wrote to block {}", *tag >> 24, *tag & 0xff'ffff) : "zeroes";
}

}  // namespace

bool holds_a_block(std::span<const std::byte> bytes) {
    return memmem(bytes.data(), bytes.size(), &stamp_magic, sizeof stamp_magic) != nullptr;
}

std::string Operation::describe() const {
    constexpr std::array names{"read",  "verify",       "compare",    "flush",
                               "write", "write zeroes", "deallocate", "copy"};
    return fmt::format("#{} ({}{}{} of blocks {}+{} by host {} on port {})", submitted, durable ? "FUA " : "",
                       fused ? "fused " : "", names.at(static_cast<size_t>(kind)), blocks.first, blocks.count,
                       host, port);
}

ModelNamespace::ModelNamespace(Journal& journal, ModelDisk& model, uint32_t number, uint32_t block_bytes)
    : disk(model),
      nsid(number),
      block_size(block_bytes),
      records(journal, *store, obstacles),
      journal_(journal),
      history_(disk.geometry.size / block_size) {
    disk.on_change = [this](uint64_t offset, uint64_t length, ModelDisk::Serial serial) {
        check_landing(offset, length, serial);
    };
}

Bytes ModelNamespace::render(const std::vector<Tag>& tags) const {
    Bytes bytes(tags.size() * block_size);
    std::byte* block = bytes.data();
    for (const Tag tag : tags) {
        const Stamp stamp{tag ? stamp_magic : 0, tag};
        std::memcpy(block, &stamp, sizeof stamp);
        for (size_t done = sizeof stamp; done < block_size; done *= 2) std::memcpy(block + done, block, done);
        block += block_size;
    }
    return bytes;
}

Operation& ModelNamespace::begin(Operation operation) {
    operation.seen_waiting = operation.submitted = journal_.tick();
    operation.disk_failures_before = disk.failures();
    operation.acknowledged_before = acknowledged_;
    return unanswered_.emplace_back(std::move(operation));
}

void ModelNamespace::end(Operation& operation, const Answer& answer) {
    records.catch_up();
    journal_.fingerprint.add(operation.submitted << 16 | answer.status());
    journal_.note("#{} {}", operation.submitted,
                  answer.answered ? spec::status::describe(answer.status()) : "is lost");
    if (operation.kind == Operation::Kind::read && !answer.data.empty()) check_data(operation, answer);
    if (answer.answered) check_status(operation, answer.status());
    if (operation.kind == Operation::Kind::compare &&
        (answer.ok() || answer.status() == spec::status::compare_failed)) {
        check_comparison(operation, answer.ok());
    }
    if (answer.ok() && operation.modifies()) check_written(operation);
    if (answer.ok() && operation.kind == Operation::Kind::flush &&
        disk.flushed_through() < operation.acknowledged_before) {
        journal_.problem("promise 1: {} succeeded while an earlier write is only in the cache",
                         operation.describe());
    }
    // A command that is lost may still reach the disk, at any time.
    operation.lost = !answer.answered;
    journal_.count(operation.lost ? "commands lost" : answer.ok() ? "commands succeeded" : "commands failed");
    if (operation.lost && operation.modifies()) return;
    unanswered_.remove_if([&](const Operation& each) { return &each == &operation; });
}

void ModelNamespace::note_rest() {
    records.confirm_all();
    if (disk.flush_failed_since_opening() && !obstacles.flush_failed.certain())
        obstacles.flush_failed.set(journal_, true);

    const Tick now = journal_.tick();
    const std::vector<ModelDisk::Submission> submissions = disk.take_submissions();
    for (Operation& operation : unanswered_) {
        if (operation.lost && !operation.given_up) operation.given_up = now;
        for (const ModelDisk::Submission& submission : submissions)
            operation.may_have_reached_disk |= can_submit(operation, submission);
        if (!operation.may_have_reached_disk) operation.seen_waiting = now;
    }
}

/// A disk is not told whose operation it has, so one that fits several commands counts for each.
bool ModelNamespace::can_submit(const Operation& operation, const ModelDisk::Submission& submission) const {
    using storage::Operation::flush, storage::Operation::read, storage::Operation::write;
    const uint64_t block = submission.offset / block_size;
    if (operation.kind == Operation::Kind::flush) return submission.operation == flush;
    if (!operation.modifies()) return submission.operation == read && block == operation.blocks.first;
    if (operation.kind == Operation::Kind::write)
        return submission.operation == write && block == operation.blocks.first;
    return submission.operation != read && submission.operation != flush && operation.blocks.contains(block);
}

template <class Test>
bool ModelNamespace::held_since(uint64_t block, Tick then, Test test) const {
    for (auto version = history_[block].rbegin(); version != history_[block].rend(); ++version) {
        if (test(version->tag)) return true;
        if (version->landed < then) return false;
    }
    return test(Tag{0});
}

bool ModelNamespace::held_since(uint64_t block, Tick then, Tag tag) const {
    return held_since(block, then, [&](Tag held) { return held == tag; });
}

bool ModelNamespace::can_write(const Operation& operation, uint64_t block, Tag tag) const {
    if (!operation.blocks.contains(block)) return false;
    if (operation.kind == Operation::Kind::write) return tag == operation.tag_for(block);
    if (operation.kind != Operation::Kind::copy) return tag == 0;
    return held_since(operation.sources[block - operation.blocks.first], operation.submitted, tag);
}

const char* ModelNamespace::objection_to(const Writer& writer, uint64_t block) const {
    const Operation& operation = *writer.operation;
    if (!writer.objection.empty()) return writer.objection.c_str();
    if (operation.given_up && !history_[block].empty() &&
        history_[block].back().submitted > *operation.given_up) {
        return "promise 3: its host had given it up, and it landed over a newer write";
    }
    if (operation.fused && current(block) != operation.expected.at(block - operation.blocks.first)) {
        return "it landed on something else than its compare expected";
    }
    return nullptr;
}

void ModelNamespace::check_landing(uint64_t offset, uint64_t length, ModelDisk::Serial serial) {
    const Extent blocks{offset / block_size, static_cast<uint32_t>(length / block_size)};
    journal_.note("disk {} changes blocks {}+{}", nsid, blocks.first, blocks.count);
    if (offset % block_size || length % block_size) return journal_.problem("a part of a block was written");
    records.catch_up();
    std::vector<Writer> writers;
    for (const Operation& operation : unanswered_) {
        if (operation.modifies() && operation.blocks.overlaps(blocks))
            writers.push_back({&operation, objection_to_landing(operation)});
    }
    if (is_probe(blocks, writers)) return journal_.count("blocks that a probe wrote back");
    for (uint64_t block = blocks.first; block < blocks.end(); ++block) check_block(block, writers, serial);
}

/// A Write that waits for a reserve buffer first writes its first block back, unchanged. It needs the same
/// access for that as for its own data.
bool ModelNamespace::is_probe(const Extent& blocks, const std::vector<Writer>& writers) const {
    const std::optional<Tag> tag = tag_in(disk.contents().subspan(blocks.first * block_size, block_size));
    if (blocks.count != 1 || tag != current(blocks.first)) return false;
    const auto wrote_it = [&](const Writer& writer) {
        return can_write(*writer.operation, blocks.first, *tag);
    };
    const auto may_probe = [&](const Writer& writer) {
        return writer.operation->kind == Operation::Kind::write &&
               writer.operation->blocks.first == blocks.first && writer.objection.empty();
    };
    return std::ranges::none_of(writers, wrote_it) && std::ranges::any_of(writers, may_probe);
}

/// Zeroes and copies do not say who wrote them, so it is enough that one command had the right to.
void ModelNamespace::check_block(uint64_t block, const std::vector<Writer>& writers,
                                 ModelDisk::Serial serial) {
    const std::optional<Tag> tag = tag_in(disk.contents().subspan(block * block_size, block_size));
    const Operation* author = nullptr;
    const Writer* suspect = nullptr;
    for (const Writer& writer : writers) {
        if (!tag || !can_write(*writer.operation, block, *tag)) continue;
        if (!objection_to(writer, block)) {
            author = writer.operation;  // the oldest
            break;
        }
        suspect = &writer;
    }
    if (!author && suspect) {
        journal_.problem("{}: {}", suspect->operation->describe(), objection_to(*suspect, block));
    } else if (!author) {
        journal_.problem("promise 2: block {} of disk {} got {}, which no unanswered command has for it",
                         block, nsid, describe(tag));
    } else if (author->given_up && author->kind == Operation::Kind::write && block == author->blocks.first) {
        journal_.count("writes that landed after being given up");
    }
    history_[block].push_back({tag.value_or(0), journal_.tick(), author ? author->submitted : 0, serial});
}

void ModelNamespace::check_data(const Operation& operation, const Answer& answer) {
    for (uint32_t index = 0; index < operation.blocks.count; ++index) {
        const auto bytes = std::span(answer.data).subspan(size_t{index} * block_size, block_size);
        const std::optional<Tag> tag = tag_in(bytes);
        if (tag && held_since(operation.blocks.first + index, operation.submitted, *tag)) continue;
        if (!answer.ok() && !holds_a_block(bytes)) continue;
        return journal_.problem("promise 2: {} brought {} for block {}, which holds {}", operation.describe(),
                                describe(tag), operation.blocks.first + index,
                                describe(current(operation.blocks.first + index)));
    }
}

void ModelNamespace::check_comparison(const Operation& operation, bool matched) {
    bool can_match = true;
    bool can_differ = false;
    for (uint32_t index = 0; index < operation.blocks.count; ++index) {
        const uint64_t block = operation.blocks.first + index;
        const Tag expected = operation.expected[index];
        can_match &= held_since(block, operation.submitted, expected);
        can_differ |= held_since(block, operation.submitted, [&](Tag held) { return held != expected; });
    }
    journal_.count(matched ? "compares that matched" : "compares that differed");
    if (!(matched ? can_match : can_differ))
        journal_.problem("{} gave the wrong verdict", operation.describe());
}

void ModelNamespace::check_written(const Operation& operation) {
    if (operation.kind == Operation::Kind::deallocate && !disk.geometry.discard_zeroes)
        return;  // only a hint
    if (operation.fused) journal_.count("fused writes");
    for (uint64_t block = operation.blocks.first; block < operation.blocks.end(); ++block) {
        const auto own = std::ranges::find_if(history_[block], [&](const Version& version) {
            return version.landed > operation.submitted && can_write(operation, block, version.tag);
        });
        if (own == history_[block].end()) {
            return journal_.problem("promise 1: {} succeeded before the disk had block {}",
                                    operation.describe(), block);
        }
        if (operation.durable && !disk.holds_for_good(block * block_size, own->serial)) {
            return journal_.problem("promise 1: {} succeeded while it is only in the cache",
                                    operation.describe());
        }
        if (!operation.durable) acknowledged_ = std::max(acknowledged_, own->serial);
    }
}

}  // namespace nvmeofd::sim
