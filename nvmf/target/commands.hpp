#pragma once

#include "nvmf/target/command_task.hpp"
#include "nvmf/target/namespace.hpp"
#include "nvmf/target/reservations/reservations.hpp"

/// The command handlers. Each ensures that its request is eventually finished.
namespace nvmeofd::target {

struct Route;

CommandTask connect(Request& request);

void execute_io(Request& request);
void execute_fused(Request& compare, Request& write);

void change_reservation(Request& request, const Route& route);
void report_reservations(Request& request, const Route& route);

void identify(Request& request);
void get_log_page(Request& request);

/// The Commands Supported and Effects entry of an opcode; 0 if there is no such command.
uint32_t io_command_effects(uint8_t opcode);
uint32_t admin_command_effects(uint8_t opcode);

/// What an `edit` function returns to edit_record(), which saves the namespace's record and then applies it.
/// `edit` runs when no other change is in progress, and may refuse with a status.
struct RecordEdit {
    Status status = status::success;
    std::vector<ReservationNotice> notices;
    bool drain = false;  ///< answer only when the writes that began before it have ended
    bool flush = false;  ///< and are on stable media
};
using Editor = RecordEdit (*)(Request&, NamespaceRecord&);
CommandTask edit_record(Request& request, uint32_t payload_bytes, Editor edit);

}  // namespace nvmeofd::target
