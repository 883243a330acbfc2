#include "serve/http.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/strand.hpp>
#include <boost/beast/core/bind_handler.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "base/cores.hpp"
#include "base/fail.hpp"
#include "json.hpp"

namespace ferrule::serve {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using asio::ip::tcp;
using Strand = asio::strand<asio::io_context::executor_type>;
using Socket = asio::basic_stream_socket<tcp, Strand>;

constexpr const char* json_length_header = "Inference-Header-Content-Length";
constexpr std::size_t read_size = 1 << 16;
constexpr std::uint32_t most_header_bytes = 1 << 14;
/// The requests and responses in memory may together be this many of the largest bodies.
constexpr std::uint64_t most_held_bodies = 8;

/// It leaves descriptors with which to refuse the connections beyond it.
std::size_t connection_limit() {
  constexpr rlim_t most = 4096;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, 2 * most));
  setrlimit(RLIMIT_NOFILE, &files);
  return std::min(most, files.rlim_cur / 2);
}

class Connection;

/// What the connections share.
struct Shared {
  HttpOptions options;
  std::size_t most_connections = connection_limit();
  std::atomic<std::uint64_t> held_bytes = 0;
  std::atomic<bool> is_stopping = false;
  std::mutex mutex;
  std::condition_variable closed;
  std::list<std::weak_ptr<Connection>> connections;
};

/// A connection's place in the list, and its share of the memory.
class Ticket {
 public:
  explicit Ticket(Shared& shared) : shared_(shared) {
    const std::scoped_lock lock(shared_.mutex);
    place_ = shared_.connections.emplace(shared_.connections.end());
  }
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket() {
    hold(0);
    const std::scoped_lock lock(shared_.mutex);
    shared_.connections.erase(place_);
    shared_.closed.notify_all();
  }

  /// False if there are too many.
  bool enrol(const std::shared_ptr<Connection>& connection) {
    const std::scoped_lock lock(shared_.mutex);
    *place_ = connection;
    return shared_.connections.size() <= shared_.most_connections;
  }
  /// False if all together now hold too much.
  bool hold(std::uint64_t bytes) {
    const std::uint64_t total = shared_.held_bytes += bytes - std::exchange(bytes_, bytes);
    return total <= most_held_bodies * shared_.options.most_body_bytes;
  }

 private:
  Shared& shared_;
  std::list<std::weak_ptr<Connection>>::iterator place_;
  std::uint64_t bytes_ = 0;
};

// NOLINTBEGIN(misc-no-recursion): each step only schedules the next.

/// Reads a request, waits for its answer, writes that, and starts again. It lives while a step is pending.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Shared& shared, Socket socket) : ticket_(shared), shared_(shared), stream_(std::move(socket)) {}

  void start() {
    beast::error_code ignored;
    stream_.socket().set_option(tcp::no_delay(true), ignored);
    const bool has_room = ticket_.enrol(shared_from_this());
    post([has_room](Connection& self) {
      has_room ? self.read_header() : self.refuse(503, "the server has too many connections; try again");
    });
  }

  void close_if_idle() {
    post([](Connection& self) {
      beast::error_code ignored;
      const bool has_begun = self.buffer_.size() > 0 || self.stream_.socket().available(ignored) > 0;
      if (self.is_lingering_ || (self.parser_ && !self.parser_->got_some() && !has_begun)) self.stream_.close();
    });
  }

 private:
  using Step = void (Connection::*)(beast::error_code, std::size_t);
  auto then(Step step) { return beast::bind_front_handler(step, shared_from_this()); }

  void post(std::function<void(Connection&)> work) {
    asio::post(stream_.get_executor(), [self = shared_from_this(), work = std::move(work)] { work(*self); });
  }

  void read_header() {
    parser_.emplace();
    parser_->header_limit(most_header_bytes);
    parser_->body_limit(shared_.options.most_body_bytes);
    stream_.expires_after(shared_.options.timeout);
    http::async_read_some(stream_, buffer_, *parser_, then(&Connection::on_header));
  }

  void on_header(beast::error_code error, std::size_t /*bytes*/) {
    if (error) return on_fault(error);
    const auto& header = parser_->get();
    if (const auto encoding = header[http::field::content_encoding]; !encoding.empty() && encoding != "identity")
      return refuse(415, "the body is compressed; send it as it is");
    stream_.expires_after(shared_.options.timeout);
    parser_->eager(true);
    buffer_.reserve(std::min<std::uint64_t>(parser_->content_length().value_or(0), read_size));
    if (parser_->is_done() || !beast::iequals(header[http::field::expect], "100-continue")) return on_body({}, 0);
    static constexpr std::string_view go_on = "HTTP/1.1 100 Continue\r\n\r\n";
    asio::async_write(stream_, asio::buffer(go_on.data(), go_on.size()), then(&Connection::on_body));
  }

  /// Bytes count as they arrive, so that a client cannot take the room of others by promising a large body.
  void on_body(beast::error_code error, std::size_t /*bytes*/) {
    if (error) return on_fault(error);
    const std::size_t size = parser_->get().body().size();
    if (!ticket_.hold(size) && size > 0) return refuse(503, "the server holds too many large requests; try again");
    if (!parser_->is_done()) return http::async_read_some(stream_, buffer_, *parser_, then(&Connection::on_body));
    hand_over(parser_->release());
  }

  void hand_over(http::request<http::string_body> message) {
    parser_.reset();
    keeps_alive_ = message.keep_alive() && message.version() >= 11;
    is_head_ = message.method() == http::verb::head;
    const auto target = message.target();
    Request request{.method = is_head_ ? "GET" : std::string(message.method_string()),
                    .path = std::string(target.substr(0, target.find('?'))),
                    .body = std::move(message.body())};
    if (message.count(json_length_header) > 0) request.json_length = std::string(message[json_length_header]);
    shared_.options.handle(request, [connection = shared_from_this()](std::function<Response()> make) {
      connection->post([make = std::move(make)](Connection& self) { self.write(make()); });
    });
  }

  /// A client that has gone, or is too slow, gets no answer.
  void on_fault(beast::error_code error) {
    if (error == http::error::body_limit) {
      return refuse(413, join("the body is larger than the server's limit of ",
                              format_bytes(shared_.options.most_body_bytes), ", which --max-body sets"));
    }
    const bool is_malformed = error.category() == make_error_code(http::error::bad_method).category();
    if (is_malformed && error != http::error::end_of_stream)
      refuse(400, "the request is not valid HTTP: " + error.message());
  }

  void refuse(int status, std::string_view cause) {
    parser_.reset();
    keeps_alive_ = is_head_ = false;
    write(error_response(status, cause));
  }

  void write(Response response) {
    shared_.options.count(response.status);
    ticket_.hold(response.body.size());
    auto& message = response_.emplace(static_cast<http::status>(response.status), 11, std::move(response.body));
    message.set(http::field::content_type, response.content_type);
    if (response.json_length) message.set(json_length_header, std::to_string(*response.json_length));
    if (response.status == 503) message.set(http::field::retry_after, "1");
    message.keep_alive(keeps_alive_ && !shared_.is_stopping);
    message.prepare_payload();
    if (is_head_) message.body().clear();
    stream_.expires_after(shared_.options.timeout);
    http::async_write(stream_, message, then(&Connection::on_written));
  }

  void on_written(beast::error_code error, std::size_t /*bytes*/) {
    const bool goes_on = response_->keep_alive();
    response_.reset();
    ticket_.hold(0);
    if (error) return;
    if (goes_on) return read_header();
    // Closing with input unread would reset the connection, and the client might never see the answer.
    stream_.socket().shutdown(tcp::socket::shutdown_send, error);
    is_lingering_ = true;
    stream_.expires_after(std::min<std::chrono::milliseconds>(shared_.options.timeout, std::chrono::seconds(5)));
    discard(error, 0);
  }

  void discard(beast::error_code error, std::size_t /*bytes*/) {
    buffer_.clear();
    if (!error) stream_.async_read_some(buffer_.prepare(read_size), then(&Connection::discard));
  }

  /// First, so that the server waits until all else is destroyed.
  Ticket ticket_;
  Shared& shared_;
  beast::basic_stream<tcp, Strand> stream_;
  beast::flat_buffer buffer_{2 * read_size};
  /// Present while a request is being read.
  std::optional<http::request_parser<http::string_body>> parser_;
  std::optional<http::response<http::string_body>> response_;
  bool keeps_alive_ = false;
  bool is_head_ = false;
  bool is_lingering_ = false;
};

}  // namespace

class HttpServer::Listener {
 public:
  explicit Listener(HttpOptions options) : shared_{std::move(options)} {
    listen();
    accept();
    const int count = std::clamp(allowed_cores() / 2, 2, 8);
    for (int i = 0; i < count; ++i) threads_.emplace_back([this] { work(); });
  }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  ~Listener() {
    shared_.is_stopping = true;
    // Requests that are on their way get a moment to arrive.
    constexpr std::chrono::milliseconds moment(200);
    std::this_thread::sleep_for(moment);
    asio::post(acceptor_.get_executor(), [this] { acceptor_.close(); });
    for (bool is_done = false; !is_done;) {
      std::unique_lock lock(shared_.mutex);
      is_done = shared_.closed.wait_for(lock, moment, [&] { return shared_.connections.empty(); });
      const auto open = shared_.connections;
      lock.unlock();
      for (const std::weak_ptr<Connection>& one : open) {
        if (const std::shared_ptr<Connection> connection = one.lock()) connection->close_if_idle();
      }
    }
    work_.reset();
  }

  std::string url() const {
    const std::string host = endpoint_.address().to_string();
    return join("http://", endpoint_.address().is_v6() ? join("[", host, "]") : host, ":", endpoint_.port());
  }

 private:
  void listen() {
    const std::string& host = shared_.options.host;
    beast::error_code error;
    const asio::ip::address address = asio::ip::make_address(host == "localhost" ? "127.0.0.1" : host, error);
    if (error) {
      fail(ErrorCode::invalid_argument, join(quote(host), " is not an address"),
           "give --host one of this machine's, such as 127.0.0.1, or 0.0.0.0 for all");
    }
    endpoint_ = {address, static_cast<std::uint16_t>(shared_.options.port)};
    acceptor_.open(endpoint_.protocol(), error);
    if (!error) acceptor_.set_option(asio::socket_base::reuse_address(true), error);
    if (!error) acceptor_.bind(endpoint_, error);
    if (!error) acceptor_.listen(asio::socket_base::max_listen_connections, error);
    if (error) {
      fail(ErrorCode::invalid_argument, join("cannot listen on ", url(), ": ", error.message()),
           "choose another --port or --host");
    }
    endpoint_ = acceptor_.local_endpoint();
  }

  void accept() {
    if (!acceptor_.is_open()) return accepting_.reset();
    acceptor_.async_accept(asio::make_strand(context_), [this](beast::error_code error, Socket socket) {
      if (error) {
        // Descriptors have run out, most likely, and trying again at once would spin.
        pause_.expires_after(std::chrono::milliseconds(20));
        return pause_.async_wait([this](beast::error_code /*error*/) { accept(); });
      }
      asio::post(acceptor_.get_executor(), [this] { accept(); });
      std::make_shared<Connection>(shared_, std::move(socket))->start();
    });
  }

  void work() {
    for (;;) {
      try {
        context_.run();
        return;
      } catch (const std::exception&) {
        // Memory ran out. The step that threw has dropped its connection, and the others go on.
        shared_.options.count(500);
      }
    }
  }

  Shared shared_;
  asio::io_context context_;
  asio::executor_work_guard<asio::io_context::executor_type> work_{context_.get_executor()};
  tcp::acceptor acceptor_{asio::make_strand(context_)};
  asio::steady_timer pause_{acceptor_.get_executor()};
  tcp::endpoint endpoint_;
  /// While more connections may come, the list is not empty.
  std::optional<Ticket> accepting_{std::in_place, shared_};
  std::vector<std::jthread> threads_;
};

// NOLINTEND(misc-no-recursion)

Response error_response(int status, std::string_view cause) {
  return {.status = status, .body = cli::Json::object({{"error", cause}}).text()};
}

HttpServer::HttpServer(HttpOptions options) : listener_(std::make_unique<Listener>(std::move(options))) {}
HttpServer::~HttpServer() = default;
std::string HttpServer::url() const { return listener_->url(); }

}  // namespace ferrule::serve
