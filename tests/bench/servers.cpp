#include "tests/bench/servers.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <csignal>
#include <sstream>

#include "base/files.h"
#include "tests/bench/instruments.h"
#include "tests/system/support/usage.h"

namespace allocprof::test {
namespace {

Args on_server_core(const Args& command) { return on_core(usable_cores().back()) + command; }
Args on_client_core(const Args& command) { return on_core(usable_cores().front()) + command; }

void await_start(const Child& server, const std::function<bool()>& answers) {
  if (!eventually([&] { return !server.running() || answers(); }) || !server.running())
    throw std::runtime_error("the server did not start: " + server.errors());
}

template <typename Address>
Fd connect_when_up(const Child& server, int family, const Address& address) {
  Fd connection;
  await_start(server, [&] {
    connection.reset(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    return connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  });
  const timeval limit{.tv_sec = std::chrono::duration_cast<std::chrono::seconds>(patience()).count()};
  setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  return connection;
}

// Sends a request, and reads the reply up to the text that ends it.
std::string round_trip(const Fd& connection, const std::string& request, const std::string& ending) {
  if (!write_all(connection.get(), request)) throw std::runtime_error("the server takes no request");
  std::string reply;
  while (!reply.ends_with(ending)) {
    std::array<char, 4096> bytes{};
    const ssize_t size = read(connection.get(), bytes.data(), bytes.size());
    if (size <= 0) throw std::runtime_error("the server's reply broke off: " + reply);
    reply.append(bytes.data(), size);
  }
  return reply;
}

sockaddr_in free_loopback_address() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  const Fd holder(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(holder.get(), generic, size) != 0 || getsockname(holder.get(), generic, &size) != 0)
    throw std::runtime_error("loopback has no free port");
  return address;
}

class Nginx : public Server {
 public:
  Nginx() {
    write_file(folder_ / "index.html", std::string(600, 'x'));
    write_file(folder_ / "nginx.conf", fmt::format(kConfig, ntohs(address_.sin_port)));
    process_ = std::make_unique<Child>(
        on_server_core({"/usr/sbin/nginx", "-e", "stderr", "-p", folder_.path(), "-c", "nginx.conf"}));
    connection_ = connect_when_up(*process_, AF_INET, address_);
  }

  double requests() override {
    const std::string reply =
        round_trip(connection_, "GET /status HTTP/1.1\r\nHost: localhost\r\n\r\n", " \n");
    const std::string heading = "accepts handled requests";
    std::istringstream counts(reply.substr(reply.find(heading) + heading.size()));
    double accepted = 0, handled = 0, served = 0;
    if (!(counts >> accepted >> handled >> served)) throw std::runtime_error("nginx answered " + reply);
    return served;
  }

 private:
  // Paths are relative to the folder. The temporary ones would otherwise be under /var/lib/nginx.
  static constexpr const char* kConfig = R"(
    daemon off; pid nginx.pid; worker_processes 1; events {{}}
    http {{
      access_log off; keepalive_requests 1000000000;
      client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
      server {{ listen 127.0.0.1:{}; root .; location = /status {{ stub_status; }} }}
    }})";

  Args load_command() const override {
    return {"wrk", "-t1", "-c32", "-d1h",
            fmt::format("http://127.0.0.1:{}/index.html", ntohs(address_.sin_port))};
  }

  sockaddr_in address_ = free_loopback_address();
  Fd connection_;
};

// PostgreSQL's own statistics lag by a second, so the load counts its requests in a sequence.
class Postgres : public Server {
 public:
  Postgres(int clients, const std::string& script) : clients_(clients) {
    // PostgreSQL refuses to run as root.
    const Launch unprivileged{.directory = folder_.path(), .user = kNobody};
    if (chown(folder_.path().c_str(), kNobody, kNobody) != 0)
      throw std::runtime_error("cannot give away a folder");
    output_of({tool("initdb"), "--no-sync", "--auth=trust", "--username=bench", "data"}, unprivileged);
    process_ = std::make_unique<Child>(
        on_server_core({tool("postgres"), "-D", "data", "-k", folder_.path(), "-p", kPort,
                        "--listen_addresses=", "--fsync=off", "--autovacuum=off", "--jit=off"}),
        unprivileged);
    await_start(*process_, [&] { return process_->errors().find("ready to accept") != std::string::npos; });
    output_of(client("pgbench", {"--initialize", "--quiet"}));
    output_of(client("psql", {"--no-psqlrc", "--command", "CREATE UNLOGGED SEQUENCE requests"}));
    write_file(folder_ / "load.sql", script);
    session_ = std::make_unique<Child>(
        client("psql", {"--no-psqlrc", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"}));
  }

  // SIGTERM would wait for the running query.
  ~Postgres() override {
    if (process_) process_->signal(SIGQUIT);
  }

  double requests() override {
    session_->write_line("SELECT last_value FROM requests;");
    return std::stod(session_->read_line());
  }

 private:
  // It only names the socket's file. It is given so that PGPORT has no say.
  static constexpr const char* kPort = "5432";

  static std::string tool(const std::string& name) { return kPostgresFolder + name; }

  Args client(const std::string& name, const Args& flags) const {
    return Args{tool(name), "-h", folder_.path(), "-p", kPort, "-U", "bench"} + flags + Args{"postgres"};
  }

  Args load_command() const override {
    return client("pgbench",
                  {"--no-vacuum", "--time=3600", "-c", std::to_string(clients_), "-f", folder_ / "load.sql"});
  }

  int clients_;
  std::unique_ptr<Child> session_;
};

}  // namespace

std::vector<pid_t> Server::processes() const {
  std::vector<pid_t> pids{process_->pid()};
  std::istringstream children(contents(fmt::format("/proc/{0}/task/{0}/children", id())));
  for (pid_t child = 0; children >> child;) pids.push_back(child);
  return pids;
}

double Server::milliseconds_used() const {
  double sum = 0;
  for (const pid_t pid : processes()) sum += processor_milliseconds(pid);
  return sum;
}

void Server::start_load() {
  // Asking counts as a request too, so only a rise that asking cannot explain shows the load.
  double explained = requests() + 100;
  load_ = std::make_unique<Child>(on_client_core(load_command()));
  if (!eventually([&] { return !load_->running() || requests() > ++explained; }) || !load_->running())
    throw std::runtime_error("the load did not start: " + load_->errors());
}

std::unique_ptr<Server> start_nginx() { return std::make_unique<Nginx>(); }

std::unique_ptr<Server> start_postgres(int clients) {
  return std::make_unique<Postgres>(
      clients,
      "\\set aid random(1, 100000)\n"
      "SELECT abalance, nextval('requests') FROM pgbench_accounts WHERE aid = :aid;\n");
}

std::unique_ptr<Server> start_postgres_with_heavy_query() {
  return std::make_unique<Postgres>(1,
                                    "SELECT sum(length(upper(n::text || 'x')) * n::numeric), "
                                    "count(nextval('requests')) FILTER (WHERE n % 1000 = 0) "
                                    "FROM (SELECT generate_series(1, 1000000) AS n) AS numbers;\n");
}

Redis::Redis() {
  const std::string path = folder_ / "socket";
  process_ =
      std::make_unique<Child>(on_server_core({"redis-server", "--port", "0", "--unixsocket", path, "--save",
                                              "", "--dir", folder_.path(), "--logfile", "/dev/stderr"}));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  connection_ = connect_when_up(*process_, AF_UNIX, address);
}

void Redis::fill() const {
  output_of(on_client_core(benchmark({"-n", "1000000", "-r", "1000000000", "-d", "200", "-P", "16"})));
}

void Redis::fill_to_a_limit() const {
  output_of({"redis-cli", "-s", folder_ / "socket", "config", "set", "maxmemory", "40mb", "maxmemory-policy",
             "allkeys-lru"});
  add_keys(100'000);
}

void Redis::add_keys(int count) const {
  output_of(on_client_core(
      benchmark({"-n", std::to_string(count), "-r", "1000000000", "-d", "800", "-c", "5", "-P", "10"})));
}

Args Redis::load_command() const { return benchmark({"-n", "2000000000", "-r", "10000", "-d", "100"}); }

// With --csv it prints no progress, which would fill the pipe that nobody reads.
Args Redis::benchmark(const Args& flags) const {
  return Args{"redis-benchmark", "-s", folder_ / "socket", "--csv", "-t", "set"} + flags;
}

double Redis::info(const std::string& section, const std::string& field) {
  const std::string reply = round_trip(connection_, "INFO " + section + "\r\n", "\r\n\r\n");
  const size_t at = reply.find("\n" + field + ":");
  if (at == std::string::npos) throw std::runtime_error("Redis answered " + reply);
  return std::stod(reply.substr(at + field.size() + 2));
}

}  // namespace allocprof::test
