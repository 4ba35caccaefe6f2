#include "tests/bench/direct_rings/sequence.hpp"

#include <fmt/format.h>

#include <numeric>

#include "tests/support/take_completion.hpp"

namespace nvmeofd::rdma {
namespace {

using bench::soft_connectx::card;
namespace limits = bench::soft_connectx::limits;

/// At one address for both providers, since addresses are in the entries.
std::array<uint8_t, 256> memory;

constexpr uint32_t longest_piece = 80;

std::byte* page_of(uint32_t number) {
    return card().registers + size_t{number} * limits::page_bytes;
}

}  // namespace

Sequence::Sequence(Provider provider, Receives receives, uint64_t seed)
    : endpoint_(provider, receives != Receives::own), dice_(seed) {
    std::iota(memory.begin(), memory.end(), 0);
    for (size_t index = 0; index < pairs_.size(); ++index)
        pairs_[index].card = card().find_queue_pair(endpoint_.queue_pairs[index]->number());
    pairs_[0].card->receives().reorders = receives == Receives::shared_out_of_order;
}

Transcript Sequence::run(unsigned steps) {
    for (unsigned step = 0; step < steps; ++step) {
        const size_t index = dice_.below(pairs_.size());
        switch (dice_.below(10)) {
        case 0:
        case 1: post_sends(index); break;
        case 2: post_receives(index); break;
        case 3:
        case 4: complete_send(pairs_[index]); break;
        case 5:
        case 6: complete_receive(index); break;
        case 7:
        case 8: poll(); break;
        default: dice_.one_in(2) ? arm() : raise_event();
        }
    }
    return std::move(transcript_);
}

void Sequence::note(std::string_view what, const void* data, size_t bytes) {
    transcript_.emplace_back(what).append(": ").append(static_cast<const char*>(data), bytes);
}

ibv_sge Sequence::piece(uint32_t least_bytes) {
    const auto bytes =
        static_cast<uint32_t>(dice_.one_in(8) ? least_bytes : dice_.between(1U, longest_piece));
    return {reinterpret_cast<uintptr_t>(&memory[dice_.below(memory.size() - longest_piece)]), bytes,
            static_cast<uint32_t>(dice_.next()) | 1U << 31};
}

// Posting

Sequence::Sent Sequence::add_send(auto& batch, uint16_t counter) {
    const WorkId id = dice_.one_in(2) ? ++last_id_ : unsignalled;
    const ibv_sge local = piece(0);
    const RemoteBuffer remote{dice_.next(), static_cast<uint32_t>(dice_.next())};
    const Invalidate key = dice_.one_in(2) ? Invalidate(remote.key) : std::nullopt;
    const uint8_t send_opcode = key ? MLX5_OPCODE_SEND_INVAL : MLX5_OPCODE_SEND;
    Sent sent{counter, send_opcode, id != unsignalled, local.length};
    switch (dice_.below(4)) {
    case 0:
        batch.write(id, local, remote);
        sent.opcode = MLX5_OPCODE_RDMA_WRITE;
        break;
    case 1:
        batch.read(id, local, remote);
        sent.opcode = MLX5_OPCODE_RDMA_READ;
        break;
    case 2: batch.send(id, local, key); break;
    default:
        sent.bytes %= mlx5::SendRing::most_inline_bytes + 1;
        batch.send_inline(id, {reinterpret_cast<const std::byte*>(local.addr), sent.bytes}, key);
    }
    return sent;
}

void Sequence::post_sends(size_t index) {
    Pair& pair = pairs_[index];
    const size_t room = Endpoint::sends - pair.sent.size() - pair.unpolled_sends;
    if (room == 0) return;
    const size_t count = dice_.one_in(3) ? 1 : 1 + dice_.below(room);
    const uint16_t first = pair.counter;
    const int error = endpoint_.post(index, [&](auto& batch) {
        for (size_t added = 0; added < count; ++added) pair.sent.push_back(add_send(batch, pair.counter++));
    });
    NVMEOFD_ASSERT(error == 0);
    for (uint16_t counter = first; counter != pair.counter; ++counter) {
        note("send entry", pair.card->send_ring + size_t{counter} % pair.card->send_blocks * MLX5_SEND_WQE_BB,
             MLX5_SEND_WQE_BB);
    }
    note("send record", pair.card->send_record, sizeof(uint32_t));
    note_send_registers(pair);
}

/// Which register of the page a thread domain gets, and which half comes first, depends on earlier ones.
void Sequence::note_send_registers(const Pair& pair) {
    constexpr size_t half_bytes = limits::blue_flame_bytes / 2;
    for (size_t offset = limits::page_bytes / 2; offset < limits::page_bytes; offset += half_bytes) {
        const std::span half(page_of(pair.card->doorbell_page) + offset, half_bytes);
        if (std::ranges::count(half, std::byte{}) == half_bytes) continue;
        if (!first_half_) first_half_ = offset;
        note(fmt::format("doorbell {}", (offset ^ *first_half_) / half_bytes), half.data(),
             size_t{2} * MLX5_SEND_WQE_BB);
        std::ranges::fill(half, std::byte{});
    }
}

void Sequence::post_receives(size_t index) {
    uint32_t& posted = receive_counts(index).receives;
    if (posted == Endpoint::receives) return;
    std::deque<ReceiveRequest> requests;
    for (size_t left = 1 + dice_.below(Endpoint::receives - posted); left; --left, ++posted) {
        const ibv_sge first = piece(1);
        const ibv_sge second = piece(0);
        ReceiveRequest& added = requests.emplace_back(*endpoint_.device, ++last_id_, first, second);
        receive_ids_.insert(last_id_);
        if (requests.size() > 1) requests[requests.size() - 2].header.next = &added.header;
    }
    ReceiveQueue& own = *endpoint_.queue_pairs[index];
    NVMEOFD_ASSERT(
        (endpoint_.shared_receives ? *endpoint_.shared_receives : own).post_receives(requests[0]).ok());
    note("receive record", pairs_[index].card->receives().record, sizeof(uint32_t));
}

// Completing

void Sequence::complete(const Pair& pair, uint8_t opcode, uint16_t counter, uint32_t bytes,
                        uint8_t send_opcode, bool scatters) {
    mlx5_cqe64 entry{};
    entry.srqn_uidx = htobe32(pair.card->user_index);
    entry.byte_cnt = htobe32(bytes);
    entry.sop_drop_qpn = htobe32(send_opcode << 24 | pair.card->number);
    entry.wqe_counter = htobe16(counter);
    if (opcode == MLX5_CQE_REQ_ERR || opcode == MLX5_CQE_RESP_ERR) {
        // The syndromes end at 0x22, and some numbers below that have no meaning.
        reinterpret_cast<uint8_t*>(&entry)[offsetof(mlx5_err_cqe, syndrome)] = dice_.below(0x28);
        scatters = false;
    }
    std::vector<std::byte> data(scatters && bytes <= card_completions().scatter_limit() ? bytes : 0);
    std::ranges::generate(data, [this] { return std::byte(dice_.next()); });
    card_completions().push(entry, opcode, data);
}

/// A request has a completion if it is signalled or fails. That frees the unsignalled ones before it.
void Sequence::complete_send(Pair& pair) {
    const bool fails = dice_.one_in(4);
    const auto last = fails ? pair.sent.begin() : std::ranges::find(pair.sent, true, &Sent::signalled);
    if (last == pair.sent.end()) return;

    // libmlx5 44 takes a READ's data from the wrong place in a completion of 128 bytes. 64 takes it as we do.
    const bool scatters = last->opcode == MLX5_OPCODE_RDMA_READ && card_completions().stride == 64;
    complete(pair, fails ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ, last->counter, last->bytes, last->opcode,
             scatters && !dice_.one_in(4));
    pair.unpolled_sends += last + 1 - pair.sent.begin();
    pair.sent.erase(pair.sent.begin(), last + 1);
}

/// The card reads an entry only now, so this is when it has to be right. It stops at the list's end.
void Sequence::complete_receive(size_t index) {
    CardReceives& queue = pairs_[index].card->receives();
    if (!queue.posted()) return;
    const auto [counter, segments] = queue.take();
    ++receives_;
    contiguous_receives_ += counter == (std::exchange(last_receive_, counter) + 1U) % queue.entries;

    // After completions out of order, the releases of libmlx5 differ in which free entry they take.
    transcript_.push_back(queue.reorders ? "receive entry" : fmt::format("receive entry {}", counter));
    uint32_t room = 0;
    for (const mlx5_wqe_data_seg& segment : segments) {
        note("receive segment", &segment, sizeof segment);
        if (be32toh(segment.lkey) == MLX5_INVALID_LKEY) break;
        room += be32toh(segment.byte_count);
    }
    const uint8_t opcode = dice_.any_of({MLX5_CQE_RESP_SEND, MLX5_CQE_RESP_SEND, MLX5_CQE_RESP_SEND_INV,
                                         MLX5_CQE_RESP_SEND_IMM, MLX5_CQE_RESP_WR_IMM, MLX5_CQE_RESP_ERR});
    const auto bytes = static_cast<uint32_t>(dice_.below(longest_piece));

    // libmlx5 reads past a shared entry if the data in a completion is longer than the receive.
    complete(pairs_[index], opcode, counter, bytes, 0, !dice_.one_in(4) && (bytes <= room || !queue.shared));
    ++receive_counts(index).unpolled_receives;
}

void Sequence::poll() {
    const auto take = [this](const auto& completion) {
        const size_t index = completion.queue_pair() - pairs_[0].card->number;
        const FinishedWork work = take_completion(completion, *endpoint_.queue_pairs.at(index));
        const bool has_length = work.status == IBV_WC_SUCCESS && receive_ids_.erase(work.id);
        transcript_.push_back(fmt::format("completion {} of {}, status {}, {} bytes", work.id, index,
                                          static_cast<int>(work.status),
                                          has_length ? completion.bytes() : 0));
    };
    const int count = visit(*endpoint_.completion_queue, [&](auto& queue) { return queue.poll(take); });
    transcript_.push_back(fmt::format("polled {}", count));
    note("consumer record", card_completions().record, sizeof(uint32_t));
    if (count) note("memory", memory.data(), memory.size());
    for (Pair& pair : pairs_) {
        pair.unpolled_sends = 0;
        pair.receives -= std::exchange(pair.unpolled_receives, 0);
    }
}

void Sequence::skip_completions(uint32_t count) {
    Pair& pair = pairs_[0];
    NVMEOFD_ASSERT(endpoint_.post(0, [&](auto& batch) { batch.write(1, {}, {}); }) == 0);
    note_send_registers(pair);
    const auto take = [&](const auto& completion) { take_completion(completion, *endpoint_.queue_pairs[0]); };
    while (count) {
        for (uint32_t room = Endpoint::completions; room && count; --room, --count)
            complete(pair, MLX5_CQE_REQ, pair.counter, 0, MLX5_OPCODE_RDMA_WRITE, false);
        visit(*endpoint_.completion_queue, [&](auto& queue) { return queue.poll(take); });
    }
    ++pair.counter;
}

// Sleeping

/// The doorbell ends with the queue's number, which is never reused here.
void Sequence::arm() {
    NVMEOFD_ASSERT(endpoint_.completion_queue->arm());
    auto* const doorbell =
        reinterpret_cast<uint32_t*>(page_of(card_completions().doorbell_page) + MLX5_CQ_DOORBELL);
    note("arm record", card_completions().record + 1, sizeof(uint32_t));
    note("arm doorbell", doorbell, sizeof(uint32_t));
    transcript_.push_back(fmt::format("arm number off by {}",
                                      be32toh(doorbell[1]) - endpoint_.completion_queue->get()->handle));
    std::fill_n(doorbell, 2, 0);
}

void Sequence::raise_event() {
    ++card_completions().events;
    card_completions().channel->raise(card_completions().user_handle);
    NVMEOFD_ASSERT(endpoint_.channel->consume_event() == endpoint_.completion_queue->get());
}

}  // namespace nvmeofd::rdma
