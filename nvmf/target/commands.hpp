#pragma once

#include "nvmf/target/namespace.hpp"
#include "nvmf/target/reservations.hpp"
#include "nvmf/target/routine.hpp"

/// The command handlers. Each sees to it that its request finishes.
namespace nvmeofd::target {

Routine connect(Request& request);

void execute_io(Request& request);
void execute_fused(Request& compare, Request& write);

void change_reservation(Request& request);
void report_reservations(Request& request);

void identify(Request& request);
void get_log_page(Request& request);

/// The Commands Supported and Effects entry of an opcode; 0 if there is no such command.
uint32_t io_command_effects(uint8_t opcode);
uint32_t admin_command_effects(uint8_t opcode);

/// Changes a namespace's record: on stable media first, then in force. `edit` runs when no other change
/// is under way, and may decline with a status.
struct RecordEdit {
    Status status = status::success;
    std::vector<ReservationNotice> notices;
    bool drain = false;  ///< answer only when the writes that began before it have ended
    bool flush = false;  ///< and are on stable media
};
Routine edit_record(Request& request, uint32_t payload_bytes, RecordEdit (*edit)(Request&, NamespaceRecord&));

}  // namespace nvmeofd::target
