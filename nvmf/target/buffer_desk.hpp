#pragma once

#include "core/fifo.hpp"
#include "nvmf/target/request.hpp"

namespace nvmeofd::target {

/// The bytes that all the accounts of one disk, or of one host, have borrowed.
struct Debt {
    size_t bytes = 0;
};

/// Whom buffers are lent to: one host's commands on one namespace, or a queue's other commands.
struct Account
    : boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
    Account(size_t allowance, Debt& disk, Debt& host) : limit(allowance), disk(disk), host(host) {}

    size_t held = 0;
    size_t limit;  ///< the allowance and what is borrowed
    size_t borrowed = 0;
    Debt& disk;
    Debt& host;
    WaitList waiting;
};

/// Shares a pool so that a stuck disk or a silent host cannot take what the others need.
///
/// Every account has a small allowance, which keeps it moving whatever its disk's or its host's other
/// commands do. Beyond that it borrows, but only while as much is left as its disk and its host
/// already owe, and twice what it owes itself. Waiting accounts are served in turn.
class BufferDesk {
public:
    BufferDesk(BufferPool& pool, Fifo<storage::Io>& fetches)
        : pool_(pool), fetches_(fetches), lendable_(pool.cap() / 4 * 3) {}

    /// Sets the request's buffer, for a command that returns data.
    [[gnu::always_inline]] Progress take(Request& request, uint32_t bytes) {
        Account& account = *request.account;
        if (!account.is_linked() && !short_of_memory_ && try_take(request, account, bytes)) [[likely]] {
            return at_once;
        }
        wait(request, bytes);
        return later;
    }

    /// For a command that brings data: its wait ends when the transport has filled the buffer.
    [[gnu::always_inline]] void fetch(Request& request, uint32_t bytes) {
        if (take(request, bytes)) start_fetch(request, bytes);
    }

    [[gnu::always_inline]] void give_back(Request& request) {
        Account& account = *request.account;
        account.held -= request.buffer->bytes;
        pool_.give_back(*std::exchange(request.buffer, nullptr));
        if (account.borrowed && account.held + loan_bytes <= account.limit) repay(account);
    }

    /// Returns whether any request went on.
    bool serve() { return !hungry_.empty() && serve_in_turn(); }

private:
    static constexpr size_t loan_bytes = BufferPool::slab_bytes;

    [[gnu::always_inline]] bool try_take(Request& request, Account& account, uint32_t bytes) {
        if (account.held + bytes > account.limit && !borrow(account, bytes)) return false;
        Buffer* const buffer = pool_.take(bytes);
        if (!buffer) [[unlikely]] {
            note_shortage(account);
            return false;
        }
        account.held += buffer->bytes;
        request.buffer = buffer;
        return true;
    }

    void start_fetch(Request& request, uint32_t bytes) {
        request.transfer = bytes;
        fetches_.push(request);
    }

    bool borrow(Account& account, uint32_t bytes);
    void repay(Account& account);
    void note_shortage(Account& account);
    void wait(Request& request, uint32_t bytes);
    bool serve_first_of(Account& account);
    bool serve_in_turn();

    BufferPool& pool_;
    Fifo<storage::Io>& fetches_;
    size_t lendable_;
    bool short_of_memory_ = false;  ///< so that newcomers do not take what a waiter is next for
    boost::intrusive::list<Account, boost::intrusive::constant_time_size<false>> hungry_;
};

}  // namespace nvmeofd::target
