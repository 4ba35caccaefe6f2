#pragma once

#include <csi.grpc.pb.h>

#include "config/volume_name.hpp"
#include "rpc/claims.hpp"
#include "rpc/framing.hpp"

/// What all of the driver's calls share.
namespace nvmeofd::csi {

namespace v1 = ::csi::v1;
using config::VolumeName;
using rpc::Json;
using rpc::Refusal;
using Context = grpc::ServerContext;
using Strings = google::protobuf::Map<std::string, std::string>;

/// Runs a call, and turns what it throws into the status that CSI names for it. The log gets the call's name
/// and `subject`, and never the request, which holds secrets.
grpc::Status answer(std::string_view call, const std::string& subject, const std::function<void()>& steps);

/// Throws `bad_request` if it is empty.
const std::string& required(const std::string& value, std::string_view field);

/// An id is a VolumeName. Nothing for one that the driver cannot have made.
std::optional<VolumeName> name_in(const std::string& id, bool is_snapshot);

/// Throws `not_found` instead.
VolumeName require_name(const std::string& id, bool is_snapshot);

/// The caller's name if it is plain and short, and otherwise a digest of it. So every id fits CSI's 128
/// bytes.
std::string plain_name_for(const std::string& name);

std::optional<std::string> value_in(const Strings& strings, const std::string& key);

}  // namespace nvmeofd::csi
