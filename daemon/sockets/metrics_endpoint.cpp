#include "daemon/sockets/metrics_endpoint.hpp"

#include "daemon/sockets/limited_acceptor.hpp"

#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <deque>
#include <list>

namespace nvmeofd::sockets {
namespace {

namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;

constexpr size_t max_metrics_clients = 256;
constexpr size_t most_silent_connections = 128;
constexpr size_t most_responses = 16;
constexpr uint32_t longest_http_request = 8 * KiB;
constexpr std::chrono::seconds request_timeout(5);
constexpr std::chrono::seconds response_timeout(30);

class Scrape;

/// The state that all connections to the metrics port share. A connection is in at most one list.
struct Scrapes {
    std::list<Scrape*> silent;  ///< those without a whole request yet, oldest first
    std::deque<std::shared_ptr<Scrape>> queued;
    size_t responding = 0;  ///< each holds a whole page in memory
};

/// One request and its response.
class Scrape : public std::enable_shared_from_this<Scrape> {
public:
    Scrape(Session<Tcp> session, MetricsEndpoint::Render render, std::shared_ptr<Scrapes> all)
        : session_(std::move(session)), render_(std::move(render)), all_(std::move(all)) {}
    ~Scrape() { all_->silent.remove(this); }

    void start() {
        // Close the oldest silent connection, so that idle connections cannot lock a scraper out.
        all_->silent.push_back(this);
        if (all_->silent.size() > most_silent_connections) {
            error_code ignored;
            all_->silent.front()->session_.socket().close(ignored);
            all_->silent.pop_front();
        }
        session_.set_deadline(request_timeout);
        parser_.header_limit(longest_http_request);
        http::async_read(session_.socket(), input_, parser_,
                         [self = shared_from_this()](error_code error, size_t) { self->received(error); });
    }

private:
    void received(error_code error) {
        all_->silent.remove(this);
        session_.set_deadline(response_timeout);
        if (error) return respond(http::status::bad_request, "Bad request.\n");
        const auto target = parser_.get().target();
        if (target.substr(0, target.find('?')) != "/metrics")
            return respond(http::status::not_found, "Try /metrics.\n");
        if (parser_.get().method() != http::verb::get) {
            response_.set(http::field::allow, "GET");
            return respond(http::status::method_not_allowed, "");
        }
        all_->queued.push_back(shared_from_this());
        render_next();
    }

    void render_next() {
        if (all_->queued.empty() || all_->responding == most_responses) return;
        ++all_->responding;
        const std::shared_ptr<Scrape> next = std::move(all_->queued.front());
        all_->queued.pop_front();
        render_([next](std::string page) { next->respond(http::status::ok, std::move(page)); });
    }

    void responded() {
        if (response_.result() != http::status::ok) return;
        --all_->responding;
        render_next();
    }

    void respond(http::status status, std::string body) {
        response_.result(status);
        response_.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
        response_.keep_alive(false);
        response_.body() = std::move(body);
        response_.prepare_payload();
        http::async_write(session_.socket(), response_,
                          [self = shared_from_this()](error_code, size_t) { self->responded(); });
    }

    Session<Tcp> session_;
    const MetricsEndpoint::Render render_;
    const std::shared_ptr<Scrapes> all_;
    boost::beast::flat_buffer input_{2 * longest_http_request};
    http::request_parser<http::empty_body> parser_;
    http::response<http::string_body> response_;
};

}  // namespace

struct MetricsEndpoint::Listener {
    explicit Listener(std::shared_ptr<LimitedAcceptor<Tcp>> opened) : acceptor(std::move(opened)) {
        acceptor->accept();
    }
    ~Listener() { acceptor->close(); }

    std::shared_ptr<LimitedAcceptor<Tcp>> acceptor;
};

MetricsEndpoint::MetricsEndpoint(EventLoop& loop, Render render) : loop_(loop), render_(std::move(render)) {}
MetricsEndpoint::~MetricsEndpoint() = default;

void MetricsEndpoint::listen(const std::optional<Endpoint>& endpoint) {
    if (std::exchange(endpoint_, endpoint) != endpoint) listener_.reset();
    retry();
}

void MetricsEndpoint::retry() {
    if (listener_ || !endpoint_) return;
    const auto on_accept = [render = render_, all = std::make_shared<Scrapes>()](Session<Tcp> session) {
        std::make_shared<Scrape>(std::move(session), render, all)->start();
    };
    try {
        Tcp::acceptor acceptor(loop_.context(),
                               {asio::ip::make_address(endpoint_->address), endpoint_->port});
        listener_ = std::make_unique<Listener>(std::make_shared<LimitedAcceptor<Tcp>>(
            loop_, std::move(acceptor), max_metrics_clients, on_accept));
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
