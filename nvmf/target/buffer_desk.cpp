#include "nvmf/target/buffer_desk.hpp"

#include "nvmf/target/attachment.hpp"

namespace nvmeofd::target {

bool BufferDesk::borrow(Account& account, uint32_t bytes) {
    while (account.held + bytes > account.limit) {
        const size_t owed = std::max({2 * account.borrowed, account.disk.bytes, account.host.bytes});
        if (owed + loan_bytes > lendable_) return false;
        lendable_ -= loan_bytes;
        account.limit += loan_bytes;
        account.borrowed += loan_bytes;
        account.disk.bytes += loan_bytes;
        account.host.bytes += loan_bytes;
    }
    return true;
}

void BufferDesk::repay(Account& account) {
    while (account.borrowed && account.held + loan_bytes <= account.limit) {
        lendable_ += loan_bytes;
        account.limit -= loan_bytes;
        account.borrowed -= loan_bytes;
        account.disk.bytes -= loan_bytes;
        account.host.bytes -= loan_bytes;
    }
}

void BufferDesk::note_shortage(Account& account) {
    short_of_memory_ = true;
    repay(account);
}

void BufferDesk::wait(Request& request, uint32_t bytes) {
    request.wanted = bytes;
    if (request.lane) ++request.lane->activity.buffer_waits;
    request.account->waiting.push_back(request);
    if (!request.account->is_linked()) hungry_.push_back(*request.account);
}

bool BufferDesk::serve_first_of(Account& account) {
    if (account.waiting.empty()) return false;
    Request& request = account.waiting.front();
    const auto bytes = static_cast<uint32_t>(request.wanted);
    if (!try_take(request, account, bytes)) return false;
    account.waiting.pop_front();
    if (request.command.sends_data()) {
        start_fetch(request, bytes);
    } else {
        proceed(request);
    }
    return true;
}

bool BufferDesk::serve_in_turn() {
    short_of_memory_ = false;
    bool any = false;

    // An account that is served goes to the back. One that is not keeps its place for the next turn.
    decltype(hungry_) passed_over;
    while (!hungry_.empty()) {
        Account& account = hungry_.front();
        const bool served = serve_first_of(account);
        any |= served;
        account.unlink();
        if (!account.waiting.empty()) (served ? hungry_ : passed_over).push_back(account);
    }
    hungry_.swap(passed_over);
    return any;
}

}  // namespace nvmeofd::target
