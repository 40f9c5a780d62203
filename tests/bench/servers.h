// Debian's nginx, Redis and PostgreSQL, each with its usual load generator, for the suites that measure what
// profiling costs real software. A server lives in a temporary folder, listens on a Unix socket or on
// loopback, and runs on the last core; its load runs on the first.
#pragma once

#include <functional>
#include <memory>

#include "tests/system/support/child.h"

namespace allocprof::test {

constexpr const char* kPostgresFolder = "/usr/lib/postgresql/15/bin/";

class Server {
 public:
  virtual ~Server() = default;

  // The process that a user would name: the master, where there are workers.
  std::string id() const { return process_->id(); }
  // That process and its children.
  std::vector<pid_t> processes() const;
  // Their processor time so far.
  double milliseconds_used() const;

  // Returns once the load flows. It runs until the server is destroyed.
  void start_load();
  // The requests served so far, by the server's own count. Asking is itself one round trip to the server.
  virtual double requests() = 0;

 protected:
  virtual Args load_command() const = 0;

  // Members are destroyed from the last, so the load ends first and the folder goes last.
  TempDir folder_;
  std::unique_ptr<Child> process_;
  std::unique_ptr<Child> load_;
};

using ServerFactory = std::function<std::unique_ptr<Server>()>;

// One worker, which serves a small file to 32 connections of wrk.
std::unique_ptr<Server> start_nginx();

// pgbench's select-only transaction, from so many clients.
std::unique_ptr<Server> start_postgres(int clients);
// One client that repeats a query over a million rows. Each thousand rows count as a request.
std::unique_ptr<Server> start_postgres_with_heavy_query();

// Its load is redis-benchmark's 50 clients, which overwrite 10,000 keys.
class Redis : public Server {
 public:
  Redis();

  double requests() override { return info("stats", "total_commands_processed"); }
  double used_memory() { return info("memory", "used_memory"); }
  // Adds about 300 MB in a million keys, as fast as the server takes them.
  void fill() const;
  // Sets maxmemory to 40 MB, with LRU eviction, and adds more than that.
  void fill_to_a_limit() const;
  // New ones, of 800 bytes each.
  void add_keys(int count) const;

 private:
  Args load_command() const override;
  Args benchmark(const Args& flags) const;
  double info(const std::string& section, const std::string& field);

  Fd connection_;
};

}  // namespace allocprof::test
