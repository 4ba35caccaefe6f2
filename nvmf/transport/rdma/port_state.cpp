#include "nvmf/transport/rdma/port_state.hpp"

#include <fmt/format.h>

#include <fstream>

namespace nvmeofd::transport {
namespace {

constexpr std::chrono::seconds port_query_period{2};
constexpr std::chrono::milliseconds port_answer_period{100};

std::string port_state_file(const rdma::Device& device, int port) {
    const char* const folder = device.context()->device->ibdev_path;
    return *folder ? fmt::format("{}/ports/{}/state", folder, port) : "";
}

bool reads_as_down(const std::string& state_file) {
    std::ifstream file(state_file);
    int state = 0;  // as in "4: ACTIVE"
    return file >> state && state != IBV_PORT_ACTIVE;
}

}  // namespace

PortState::PortState(Poller& poller, Workers& workers, const rdma::Device& device, int port,
                     std::function<void()> changed)
    : workers_(workers),
      port_(port),
      file_(port_state_file(device, port)),
      changed_(std::move(changed)),
      down_(reads_as_down(file_)),
      asking_(poller, [this] { ask(); }) {
    if (!device.driver().port_events && !file_.empty()) asking_.start(port_query_period);
}

void PortState::take(const rdma::DeviceEvent& event) {
    if (event.port != port_) return;
    if (event.type == IBV_EVENT_PORT_ACTIVE) set(false);
    if (event.type == IBV_EVENT_PORT_ERR) set(true);
}

void PortState::set(bool down) {
    if (std::exchange(down_, down) != down) changed_();
}

void PortState::ask() {
    if (!answer_) {
        answer_ = std::make_shared<std::atomic<Answer>>(Answer::pending);
        workers_.run(
            [answer = answer_, file = file_] { *answer = reads_as_down(file) ? Answer::down : Answer::up; });
    }
    const Answer answer = *answer_;
    if (answer == Answer::pending) return asking_.start(port_answer_period);
    answer_.reset();
    asking_.start(port_query_period);
    set(answer == Answer::down);
}

}  // namespace nvmeofd::transport
