#include "rpc/framing.hpp"

namespace nvmeofd::rpc {
namespace {

/// A host's name need not be UTF-8.
std::string to_line(const Json& reply) {
    return reply.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string result_reply(Json result) {
    Json reply{{"ok", true}};
    reply["result"] = std::move(result);
    return to_line(reply);
}

std::string error_reply(const Refusal& refusal) {
    const Json error{
        {"code", refusal.kind_name()}, {"message", refusal.what()}, {"details", refusal.details()}};
    return to_line({{"ok", false}, {"error", error}});
}

Json result_of(std::string_view reply) {
    try {
        Json parsed = Json::parse(reply);
        if (parsed.at("ok").get<bool>()) return std::move(parsed.at("result"));
        const Json& error = parsed.at("error");
        throw Refusal(Refusal::kind_named(error.at("code").get<std::string>()), error.at("message"),
                      error.at("details"));
    } catch (const Json::exception&) {
        throw Error("the reply is not one of nvmeofd's");
    }
}

Json forecast(bool changed, const std::string& effect, std::vector<std::string> warnings) {
    return {{"changed", changed},
            {"dry_run", true},
            {"effects", std::vector<std::string>(changed, effect)},
            {"warnings", std::move(warnings)},
            {"problems", Json::array()}};
}

}  // namespace nvmeofd::rpc
