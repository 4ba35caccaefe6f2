#include "daemon/sockets/metrics_endpoint.hpp"

#include "daemon/sockets/doorway.hpp"

#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

namespace nvmeofd::sockets {
namespace {

namespace http = boost::beast::http;
using Tcp = boost::asio::ip::tcp;

constexpr size_t most_scrapes = 16;
constexpr uint32_t longest_http_request = 8 * KiB;
constexpr std::chrono::seconds request_patience(5);
constexpr std::chrono::seconds response_patience(30);

/// One request and its response.
class Scrape : public std::enable_shared_from_this<Scrape> {
public:
    Scrape(Visitor<Tcp> visitor, MetricsEndpoint::Render render)
        : visitor_(std::move(visitor)), render_(std::move(render)) {}

    void start() {
        visitor_.set_deadline(request_patience);
        parser_.header_limit(longest_http_request);
        http::async_read(
            visitor_.socket(), input_, parser_,
            [self = shared_from_this()](boost::system::error_code error, size_t) { self->received(error); });
    }

private:
    void received(boost::system::error_code error) {
        visitor_.set_deadline(response_patience);
        if (error) return respond(http::status::bad_request, "Bad request.\n");
        const auto target = parser_.get().target();
        if (target.substr(0, target.find('?')) != "/metrics")
            return respond(http::status::not_found, "Try /metrics.\n");
        if (parser_.get().method() != http::verb::get) {
            response_.set(http::field::allow, "GET");
            return respond(http::status::method_not_allowed, "");
        }
        render_([self = shared_from_this()](std::string page) {
            self->respond(http::status::ok, std::move(page));
        });
    }

    void respond(http::status status, std::string body) {
        response_.result(status);
        response_.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
        response_.keep_alive(false);
        response_.body() = std::move(body);
        response_.prepare_payload();
        http::async_write(visitor_.socket(), response_,
                          [self = shared_from_this()](boost::system::error_code, size_t) {});
    }

    Visitor<Tcp> visitor_;
    const MetricsEndpoint::Render render_;
    boost::beast::flat_buffer input_{2 * longest_http_request};
    http::request_parser<http::empty_body> parser_;
    http::response<http::string_body> response_;
};

}  // namespace

struct MetricsEndpoint::Listener {
    explicit Listener(std::shared_ptr<Doorway<Tcp>> opened) : doorway(std::move(opened)) {
        doorway->accept();
    }
    ~Listener() { doorway->close(); }

    std::shared_ptr<Doorway<Tcp>> doorway;
};

MetricsEndpoint::MetricsEndpoint(EventLoop& loop, Render render) : loop_(loop), render_(std::move(render)) {}
MetricsEndpoint::~MetricsEndpoint() = default;

void MetricsEndpoint::listen(const std::optional<config::Endpoint>& endpoint) {
    if (std::exchange(endpoint_, endpoint) != endpoint) listener_.reset();
    retry();
}

void MetricsEndpoint::retry() {
    if (listener_ || !endpoint_) return;
    const auto welcome = [render = render_](Visitor<Tcp> visitor) {
        std::make_shared<Scrape>(std::move(visitor), render)->start();
    };
    try {
        Tcp::acceptor acceptor(loop_.context(),
                               {boost::asio::ip::make_address(endpoint_->address), endpoint_->port});
        listener_ = std::make_unique<Listener>(
            std::make_shared<Doorway<Tcp>>(loop_, std::move(acceptor), most_scrapes, welcome));
        problem_.clear();
        log::info("serving metrics at http://{}/metrics", endpoint_->text());
    } catch (const boost::system::system_error& error) {
        const std::string problem =
            fmt::format("cannot serve metrics on {} yet: {}; free that port, or change \"metrics\"",
                        endpoint_->text(), error.code().message());
        if (std::exchange(problem_, problem) != problem) log::warning("{}", problem);
    }
}

}  // namespace nvmeofd::sockets
