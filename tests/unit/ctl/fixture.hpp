#pragma once

#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "core/file_descriptor.hpp"
#include "core/scratch_folder.hpp"
#include "ctl/client.hpp"
#include "ctl/run.hpp"

namespace nvmeofd::ctl {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

/// A test with a folder of its own.
class InFolder : public testing::Test {
protected:
    std::string put(const std::string& name, const std::string& text) {
        std::filesystem::create_directories((folder / name).parent_path());
        std::ofstream(folder / name) << text << '\n';
        return folder / name;
    }

    static std::string source_file(const std::string& name) {
        std::ostringstream text;
        text << std::ifstream(NVMEOFD_SOURCE_DIR "/" + name).rdbuf();
        return text.str();
    }

    const ScratchFolder scratch{testing::TempDir(), "ctl"};
    const std::filesystem::path folder = scratch.path();
};

/// Runs nvmeofctl against a stand-in for the daemon, which gives prepared replies.
class Nvmeofctl : public InFolder {
protected:
    static std::string success(const Json& result) {
        return Json{{"ok", true}, {"result", result}}.dump() + '\n';
    }

    /// A JSON example from the protocol's documentation: the first one after `heading`.
    static Json documented(const std::string& heading) {
        const std::string page = source_file("docs/control-protocol.md");
        const size_t start = page.find("```json\n", page.find("### `" + heading + "`")) + 8;
        return Json::parse(page.substr(start, page.find("```", start) - start));
    }

    FileDescriptor listen_on_socket() const {
        sockaddr_un address{.sun_family = AF_UNIX};
        socket_path.copy(address.sun_path, sizeof address.sun_path - 1);
        std::filesystem::remove(socket_path);
        FileDescriptor listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
        EXPECT_EQ(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
        EXPECT_EQ(listen(listener.get(), 1), 0);
        return listener;
    }

    int run_alone(std::vector<std::string> arguments) {
        arguments.insert(arguments.begin(), {"--socket", socket_path});
        std::ostringstream output;
        std::ostringstream errors;
        const int status = run(arguments, {output, errors});
        out = output.str();
        err = errors.str();
        return status;
    }

    /// The last reply is repeated for as long as requests come.
    int run_with(const std::vector<std::string>& replies, const std::vector<std::string>& arguments) {
        requests.clear();
        const FileDescriptor listener = listen_on_socket();
        const std::jthread daemon([&] {
            while (const FileDescriptor client{accept(listener.get(), nullptr, nullptr)}) {
                std::string line;
                for (char byte = 0; read(client.get(), &byte, 1) == 1 && byte != '\n';) line += byte;
                const std::string& reply = replies[std::min(requests.size(), replies.size() - 1)];
                requests.push_back(nlohmann::json::parse(line));
                send(client.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
            }
        });
        const int status = run_alone(arguments);
        shutdown(listener.get(), SHUT_RDWR);
        return status;
    }

    int run_on(const Json& result, const std::vector<std::string>& arguments) {
        return run_with({success(result)}, arguments);
    }

    const std::string socket_path = folder / "control.sock";
    std::vector<nlohmann::json> requests;
    std::string out;
    std::string err;
};

}  // namespace nvmeofd::ctl
