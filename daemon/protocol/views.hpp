#pragma once

#include "daemon/control/service.hpp"
#include "rpc/framing.hpp"

/// The results of commands, as JSON.
namespace nvmeofd::protocol {

using rpc::Arguments;
using rpc::Json;

Json status_view(const control::Service& service, const control::Observation& seen);
Json health_view(const control::Service& service, const control::Observation& seen);
Json connections_view(const control::Service& service, const control::Observation& seen);
Json statistics_view(const control::Service& service, const control::Observation& seen);

Json reload_view(const control::ReloadResult& result);
Json outcome_view(const control::Outcome& outcome, bool dry_run);
Json edit_view(const control::EditResult& result);
Json export_view(const control::Exports& exports, const control::EditResult& result);
Json volume_view(const control::Exports& exports, const config::Subsystem& subsystem);
Json disk_view(bool changed, const disks::BackingDisk& disk);

}  // namespace nvmeofd::protocol
