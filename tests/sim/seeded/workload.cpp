// What the hosts of a seeded run send.

#include <algorithm>

#include "nvmf/spec/status.hpp"
#include "nvmf/target/limits.hpp"
#include "tests/sim/seeded/scenario.hpp"

namespace nvmeofd::sim {
namespace {

using Kind = Operation::Kind;

/// Most commands fall on these, so that they meet.
constexpr uint64_t hot_blocks = 24;

std::vector<Extent> runs_in(const std::vector<uint64_t>& blocks) {
    std::vector<Extent> runs;
    for (const uint64_t block : blocks) {
        if (!runs.empty() && runs.back().end() == block) {
            ++runs.back().count;
        } else {
            runs.push_back({block, 1});
        }
    }
    return runs;
}

/// The same blocks as several ranges, the last first.
std::vector<Extent> split(Dice& dice, Extent whole) {
    std::vector<Extent> ranges;
    while (whole.count > 0) {
        const auto count = static_cast<uint32_t>(dice.between(1, whole.count));
        whole.count -= count;
        ranges.push_back({whole.end(), count});
    }
    return ranges;
}

}  // namespace

void Scenario::submit_some() {
    Path* path = ready_path();
    for (uint64_t left = dice_.between(1, dice_.any_of({2, 6, 16})); path && left > 0; --left) {
        submit_any(*path, dice_.pick(models_));
        if (dice_.one_in(2)) path = ready_path();
    }
}

/// At times more than one host's share of a poller's buffers.
void Scenario::submit_large() {
    Path* path = ready_path();
    ModelNamespace& model = models_[0];
    const uint32_t most = target::limits::transfer_bytes / model.block_size;
    for (uint64_t left = dice_.any_of({1, 2, 10}); path && left > 0; --left) {
        const auto count = static_cast<uint32_t>(dice_.one_in(2) ? most : dice_.between(most / 8, most));
        submit_operation(
            *path, model,
            {.kind = dice_.any_of({Kind::read, Kind::read, Kind::read, Kind::write, Kind::verify}),
             .blocks = {dice_.below(model.blocks() - count + 1), count}});
    }
}

Extent Scenario::choose_blocks(const ModelNamespace& model) {
    const uint64_t region = dice_.one_in(6) ? model.blocks() : hot_blocks;
    const uint64_t longest = dice_.any_of<uint64_t>({1, 1, 8, 8, 8, 16, 160 * KiB / model.block_size});
    const auto count = static_cast<uint32_t>(dice_.between(1, std::min(region, longest)));
    return {dice_.below(region - count + 1), count};
}

std::vector<Tag> Scenario::choose_expectation(const ModelNamespace& model, Extent blocks) {
    std::vector<Tag> tags;
    for (uint64_t block = blocks.first; block < blocks.end(); ++block) tags.push_back(model.current(block));
    if (dice_.one_in(4)) dice_.pick(tags) ^= 1;
    return tags;
}

void Scenario::submit_any(Path& path, ModelNamespace& model) {
    if (dice_.one_in(12)) return submit_compare_and_write(path, model);
    if (dice_.one_in(16)) return submit_copy(path, model);
    Operation operation{.kind = dice_.one_in(4) ? dice_.any_of({Kind::verify, Kind::compare, Kind::flush,
                                                                Kind::write_zeroes, Kind::deallocate})
                                                : dice_.any_of({Kind::read, Kind::write})};
    if (operation.kind != Kind::flush) operation.blocks = choose_blocks(model);
    if (operation.kind == Kind::compare) operation.expected = choose_expectation(model, operation.blocks);
    if (operation.kind == Kind::write || operation.kind == Kind::write_zeroes)
        operation.durable = dice_.one_in(5);
    submit_operation(path, model, std::move(operation));
}

void Scenario::submit_copy(Path& path, ModelNamespace& model) {
    Operation copy{.kind = Kind::copy};
    for (uint64_t left = dice_.between(1, 4); left > 0; --left) {
        const Extent source = choose_blocks(model);
        for (uint64_t block = source.first; block < source.end(); ++block) copy.sources.push_back(block);
    }
    copy.sources.resize(std::min<size_t>(copy.sources.size(), model.blocks() / 2));
    const auto count = static_cast<uint32_t>(copy.sources.size());
    copy.blocks = {dice_.below(std::min(2 * hot_blocks, model.blocks() - count)), count};
    copy.durable = dice_.one_in(4);
    // What a copy onto its own source leaves is not defined.
    if (std::ranges::none_of(copy.sources, [&](uint64_t block) { return copy.blocks.contains(block); })) {
        submit_operation(path, model, std::move(copy));
    }
}

void Scenario::submit_compare_and_write(Path& path, ModelNamespace& model) {
    Operation wanted{.kind = Kind::compare, .blocks = {dice_.below(4), 1}, .fused = true};
    wanted.expected = choose_expectation(model, wanted.blocks);
    Operation& compare = begin(path, model, wanted);
    wanted.kind = Kind::write;
    Operation& write = begin(path, model, wanted);

    // One of them may fail for the other's sake only if that one has failed for its own.
    const auto earlier = std::make_shared<std::optional<spec::Status>>();
    const auto judged = [this, earlier](AnswerHandler handler) -> AnswerHandler {
        return [this, earlier, handler = std::move(handler)](Answer answer) {
            const bool other_did_too = std::exchange(*earlier, answer.status()) == spec::status::fused_failed;
            if (answer.status() == spec::status::fused_failed && other_did_too) {
                journal_.problem("two fused commands each failed for the other's sake");
            }
            handler(std::move(answer));
        };
    };
    const AnswerHandler compared = judged(close_reason(model, compare));
    const AnswerHandler written = judged(close_reason(model, write));
    Order first = order_for(model, compare);
    Order second = order_for(model, write);
    host::Queue& queue = path.controller->io(dice_.below(path.controller->io_queue_count()));
    try {
        submit_fused(world_, queue, std::move(first), std::move(second), compared, written);
    } catch (const Error&) {
        compared({});
        written({});
    }
}

Operation& Scenario::begin(const Path& path, ModelNamespace& model, Operation wanted) {
    wanted.host = path.host;
    wanted.port = path.port;
    wanted.association_may_end = [this, &path, since = path.last_failure] { return may_end(path, since); };
    wanted.ends_association = {&unwelcome_.at(path.host), &listener_removed_[path.port],
                               &path.disconnected()};
    Operation& operation = model.begin(std::move(wanted));
    if (World::tracing()) journal_.note("namespace {}: {}", model.nsid, operation.describe());
    return operation;
}

void Scenario::submit_operation(Path& path, ModelNamespace& model, Operation wanted) {
    Operation& operation = begin(path, model, std::move(wanted));
    const size_t queue = dice_.below(path.controller->io_queue_count());
    Order order = order_for(model, operation);
    if (const auto id = send(path.controller->io(queue), std::move(order), close_reason(model, operation))) {
        path.recent = {queue + 1, *id};
    }
}

Order Scenario::order_for(const ModelNamespace& model, const Operation& operation) {
    const Extent blocks = operation.blocks;
    Order made;
    switch (operation.kind) {
    case Kind::read: made = order::read(model.nsid, blocks, model.block_size); break;
    case Kind::verify: made = order::verify(model.nsid, blocks); break;
    case Kind::compare:
        made = order::compare(model.nsid, blocks.first, model.render(operation.expected), model.block_size);
        break;
    case Kind::flush: made = order::flush(model.nsid); break;
    case Kind::write: {
        std::vector<Tag> tags(blocks.count);
        for (uint32_t index = 0; index < blocks.count; ++index)
            tags[index] = operation.tag_for(blocks.first + index);
        made = order::write(model.nsid, blocks.first, model.render(tags), model.block_size);
        break;
    }
    case Kind::write_zeroes:
        made = order::write_zeroes(model.nsid, blocks);
        if (dice_.one_in(2)) made.command.cdw12 |= spec::deallocate;
        break;
    case Kind::deallocate:
        made = order::deallocate(model.nsid, split(dice_, blocks));
        if (dice_.one_in(2)) made.data.resize(4 * KiB);  // as Linux does
        break;
    case Kind::copy: made = order::copy(model.nsid, runs_in(operation.sources), blocks.first); break;
    }
    return with_any_carriage(operation.durable ? order::durable(std::move(made)) : std::move(made));
}

Order Scenario::with_any_carriage(Order order, bool on_io_queue) {
    const bool fits =
        on_io_queue && order.command.sends_data() && !order.data.empty() &&
        order.data.size() <= spec::traits_of(world_options_.transports.front()).in_capsule_bytes;
    order.carriage = fits && !dice_.one_in(3) ? Carriage::in_capsule
                                              : dice_.any_of({Carriage::keyed, Carriage::keyed_invalidate});
    return order;
}

/// Counts a command as outstanding until its handler runs, which it must do once.
AnswerHandler Scenario::once(AnswerHandler handler) {
    ++outstanding_;
    return [this, handler = std::move(handler), ended = std::make_shared<bool>()](Answer answer) {
        if (std::exchange(*ended, true)) return journal_.problem("a command ended twice");
        --outstanding_;
        handler(std::move(answer));
    };
}

AnswerHandler Scenario::close_reason(ModelNamespace& model, Operation& operation) {
    return once([&model, &operation](const Answer& answer) { model.end(operation, answer); });
}

/// A host whose own registration fails has a command that is lost before it leaves.
std::optional<uint16_t> Scenario::send(host::Queue& queue, Order order, const AnswerHandler& done) {
    try {
        return submit(world_, queue, std::move(order), done);
    } catch (const Error&) {
        done({});
        return std::nullopt;
    }
}

/// For commands that the volumes do not model.
void Scenario::send_control(host::Queue& queue, Order order, AnswerHandler done) {
    const uint8_t opcode = order.command.opcode;
    send(queue, std::move(order), once([this, opcode, done = std::move(done)](Answer answer) {
             const spec::Status code = spec::status::code_of(answer.status());
             const bool temporary = code >> NVME_SCT_SHIFT == NVME_SCT_PATH || code == NVME_SC_INTERNAL;
             journal_.fingerprint.add(code);
             journal_.note("opcode {:#x}: {}", opcode, spec::status::describe(answer.status()));
             if (answer.answered && temporary && (answer.status() & spec::status::do_not_retry)) {
                 journal_.problem("promise 6: opcode {:#x} got {} with Do Not Retry", opcode,
                                  spec::status::describe(code));
             }
             if (!answer.data.empty() && holds_a_block(answer.data)) {
                 journal_.problem("promise 2: opcode {:#x} brought bytes that were left in a buffer", opcode);
             }
             if (done) done(std::move(answer));
         }));
}

void Scenario::ask_admin() {
    Path* path = ready_path();
    if (!path) return;
    const ModelNamespace& model = dice_.pick(models_);
    const uint32_t nsid = model.nsid;
    if (dice_.one_in(3)) {
        return send_control(path->controller->io(0), with_any_carriage(order::report_reservations(nsid)));
    }
    // Identify would tell the host that a namespace has gone.
    if (!model.being_replaced && dice_.one_in(3)) {
        Order question =
            order::identify(dice_.any_of({NVME_IDENTIFY_CNS_NS, NVME_IDENTIFY_CNS_NS_DESC_LIST}), nsid);
        ++identifying_;
        return send_control(path->controller->admin(), with_any_carriage(std::move(question), false),
                            [this](const Answer&) { --identifying_; });
    }
    Order question =
        order::get_log(dice_.any_of({NVME_LOG_LID_ERROR, NVME_LOG_LID_SMART, NVME_LOG_LID_CHANGED_NS,
                                     NVME_LOG_LID_ANA, NVME_LOG_LID_RESERVATION}),
                       4 * KiB, 0, NVME_NSID_ALL);
    send_control(path->controller->admin(), with_any_carriage(std::move(question), false));
}

void Scenario::discover() {
    if (std::exchange(discovering_, true)) return;
    host::ControllerOptions options = dice_.pick(paths_).controller->options();
    options.route.source = {};  // a referral leads to the other network
    options.timeout = std::chrono::seconds(10);
    options.reconnects = 0;
    discovery_.emplace(world_.hosts(), std::move(options),
                       host::Discovery::Events{.done = [this](const std::vector<host::DiscoveryLog>& logs) {
                           discovering_ = false;
                           if (!logs.at(0).entries.empty()) journal_.count("discovery logs");
                           if (logs.size() > 1 && !logs[1].failure) journal_.count("referrals followed");
                       }});
}

/// The id may be another command's by the time the Abort arrives.
void Scenario::abort_recent() {
    Path* path = ready_path();
    if (path && dice_.one_in(2)) {
        // Few commands wait by chance, so this makes one wait at the write gate.
        ModelNamespace& model = dice_.pick(models_);
        const Operation write{.kind = Kind::write, .blocks = choose_blocks(model)};
        model.disk.stall_next(storage::Operation::write);
        later([&model] { return model.disk.stall(false), true; });
        submit_operation(*path, model, write);
        submit_operation(*path, model, write);
        world_.step(dice_.below(400));
    }
    if (!path || !path->controller->ready() || !path->recent) return;
    for (ModelNamespace& model : models_) model.obstacles.aborting.at(path->host).begin_spell(journal_);
    // One that is lost can reach only commands of its own controller, and those were sent before.
    send_control(path->controller->admin(), order::abort(path->recent->first, path->recent->second),
                 [this, host = path->host](const Answer&) {
                     for (ModelNamespace& model : models_)
                         model.obstacles.aborting.at(host).end_spell(journal_);
                 });
}

}  // namespace nvmeofd::sim
