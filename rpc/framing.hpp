#pragma once

#include "rpc/arguments.hpp"

/// Replies of docs/control-protocol.md, which the daemon and the volume service both speak. Each is one line,
/// without the newline.
namespace nvmeofd::rpc {

std::string result_reply(Json result);
std::string error_reply(const Refusal& refusal);

/// Throws the reply's Refusal, or Error if it is not a reply.
Json result_of(std::string_view reply);

/// The members that describe a change, as every dry run has them.
Json forecast(bool changed, const std::string& effect, std::vector<std::string> warnings = {});

template <class T>
Json or_null(const T& value) {
    return value == T{} ? Json() : Json(value);
}

template <class T>
Json or_null(const std::optional<T>& value) {
    return value ? Json(*value) : Json();
}

template <class Range, class View>
Json list_of(const Range& range, View view) {
    Json list = Json::array();
    for (const auto& entry : range) list.push_back(view(entry));
    return list;
}

}  // namespace nvmeofd::rpc
