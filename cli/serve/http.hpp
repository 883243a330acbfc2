// An HTTP/1.1 server with bounds on everything that a client controls. Only http.cpp sees the library behind it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace ferrule::serve {

struct Request {
  /// HEAD arrives as GET.
  std::string method;
  /// Still percent-encoded, and without its query.
  std::string path;
  /// The header Inference-Header-Content-Length.
  std::optional<std::string> json_length;
  std::string body;
};

struct Response {
  int status = 200;
  std::string body;
  const char* content_type = "application/json";
  /// For Inference-Header-Content-Length, where tensors follow the JSON.
  std::optional<std::size_t> json_length;
};

/// A body of `{"error": cause}`.
Response error_response(int status, std::string_view cause);

/// Any thread may call it, once. Its argument runs on one of the server's threads.
using Reply = std::function<void(std::function<Response()>)>;

struct HttpOptions {
  std::string host;
  int port = 0;
  std::uint64_t most_body_bytes = 0;
  /// For each of waiting for a header, reading a body, and writing a response.
  std::chrono::milliseconds timeout{};
  /// Several threads call these at once.
  std::function<void(const Request&, const Reply&)> handle;
  std::function<void(int status)> count;
};

/// Serves on threads of its own for as long as it lives.
class HttpServer {
 public:
  explicit HttpServer(HttpOptions options);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  /// Stops accepting, and waits until every request that has begun is answered.
  ~HttpServer();

  /// Such as `http://127.0.0.1:8000`.
  std::string url() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace ferrule::serve
